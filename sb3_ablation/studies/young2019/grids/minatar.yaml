description: Young and Tian's ablation of replay and the target network on MinAtar, at a fifth of its length.
env: [MinAtar/Asterix-v0, MinAtar/Breakout-v0, MinAtar/Freeway-v0, MinAtar/Seaquest-v0, MinAtar/SpaceInvaders-v0]
seeds: 5            # the paper has 30
steps: 1_000_000    # and 5,000,000
agent:
  policy: MinAtarPolicy
  optimizer: rmsprop
  policy_kwargs:
    optimizer_kwargs: {alpha: 0.95, eps: 0.01, centered: true}
  learning_rate: 2.5e-4
  max_grad_norm: off
  buffer_size: 100_000
  train_freq: 1
  target_update_interval: 1000
  learning_starts: 5000
  exploration_delay_steps: 5000
  exploration_steps: 100_000
  exploration_final_eps: 0.1
variants:
  replay: {}
  no replay: {replay: off, learning_starts: 0, exploration_delay_steps: 0}    # with no buffer to fill, no warm-up
sweep:
  bootstrap: [target, online]    # online is no target network
validation: {episodes: 3, final_episodes: 5}
analysis: {score: training_return, training_episodes: 100}
