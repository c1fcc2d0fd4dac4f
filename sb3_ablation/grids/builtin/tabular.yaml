description: Tabular Q-learning on FrozenLake without slipping, at three step sizes.
env: FrozenLake-v1
env_kwargs: {is_slippery: false}
seeds: 10
steps: 40_000
agent:
  policy: TabularPolicy
  replay: off
  bootstrap: online
  optimizer: sgd            # with mse and no clipping, this is the textbook update
  loss: mse
  max_grad_norm: off
  gamma: 0.9
  learning_starts: 0
  exploration_fraction: 1.0
  exploration_final_eps: 0.5
sweep:
  learning_rate: [0.01, 0.1, 1.0]
validation:
  epsilon: 0
  states: {start: 0}        # the goal is six steps away, so its true value is 0.9^5 = 0.59
analysis:
  reward_range: [0, 1]
  score_range: [0, 1]
  threshold: 0.7
