description: Two states on which Q goes to infinity, and the same with each leg of the deadly triad removed.
env: Counterexample-v0
seeds: 1                    # nothing here is random
steps: 1200
agent:
  policy: LinearPolicy
  policy_kwargs: {bias: false, initial_weight: 1}
  replay: off
  bootstrap: online
  optimizer: sgd
  loss: mse
  max_grad_norm: off
  learning_rate: 0.1
  gamma: 0.99
  learning_starts: 0
variants:
  deadly triad: {}
  no approximation: {policy: TabularPolicy, env_kwargs: {discrete: true}}
  no bootstrapping: {gamma: 0}
  on-policy: {env_kwargs: {visit_both: true}}
validation: {every: 20}
analysis:
  reward_range: [0, 0]
  q_margin: 1               # Q starts at 1
