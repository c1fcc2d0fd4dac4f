description: The steps of Janisch's 2016 tutorial, from online Q-learning to the full DQN.
env: CartPole-v1
seeds: 10
steps: 200_000
agent:
  policy_kwargs: {net_arch: [64]}
  optimizer: rmsprop
  learning_rate: 2.5e-4
  gamma: 0.99
  buffer_size: 100_000
  batch_size: 64
  train_freq: 1
  learning_starts: 0
  max_grad_norm: off
  exploration_decay: exponential    # 0.01 + 0.99 exp(-step / 1000)
  exploration_steps: 1000
  exploration_final_eps: 0.01
variants:
  online Q-learning: {replay: off, bootstrap: online, loss: mse}
  basic agent: {bootstrap: online, loss: mse}
  full DQN:
    target_update_interval: 1000
    learning_starts: 100_000        # a random policy fills the buffer first,
    exploration_delay_steps: 100_000
    steps: 300_000                  # so this budget has as many updates as the others
validation:
  every: 5000
  episodes: 3
  epsilon: 0.01
  states:
    upright: [0, 0, 0, 0]
    falling: [0, 0, 0.2, 2]
