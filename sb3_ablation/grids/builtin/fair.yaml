description: Replay and the target network at equal steps, with each variant's learning rate tuned.
extends: default
env:
  - {id: CartPole-v1, steps: 20_000, analysis: {threshold: 100, margin: 50}}
  - {id: Acrobot-v1, steps: 40_000, gamma: 0.99}    # with the study's 0.8, the goal is too far to see
seeds: 60
sweep:
  replay: [on, off]
  target_update_interval: [100, 1]    # C; 1 is no target network
tune:
  over:
    learning_rate: [3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2]
  seeds: 30
validation: {episodes: 3}
