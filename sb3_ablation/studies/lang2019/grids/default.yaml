description: The 2019 study of replay and the target network on CartPole.
env: CartPole-v1
seeds: 10
episodes: 100
agent:
  policy: StudyPolicy
  learning_rate: 1e-3
  gamma: 0.8
  buffer_size: 10_000
  batch_size: 64
  learning_starts: 63       # the first update follows the 64th stored transition
  train_freq: 1
  max_grad_norm: off
  exploration_steps: 1000
  target_update_interval: 100   # the sweep overrides it; a grid that extends this one with another sweep gets it
sweep:
  replay: [on, off]
  target_update_interval: [1, 50, 100, 200, 500]    # C; 1 is no target network
validation: {every: 5, episodes: 1, epsilon: 0.05}
analysis:
  threshold: 100            # a run with a lower final return has not learned
  margin: 50                # a smaller difference in return counts as none
