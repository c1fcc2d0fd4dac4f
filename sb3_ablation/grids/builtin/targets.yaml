description: Can a softer TD target, or periodic resets, do a target network's work? Probes say why.
extends: default
steps: 12_500
seeds: 30
sweep: {}
agent: {target_update_interval: 1}
variants:
  no target network: {}
  target network: {target_update_interval: 100}
  mellowmax:
    bootstrap: mellowmax
    tune: {over: {bootstrap_kwargs.omega: {low: 0.5, high: 50, log: true}}}
  expected SARSA: {bootstrap: expected_sarsa}
  resets:
    callbacks:
      - sb3_ablation:ResetLayers: {every: 2500, keep: 0.8}
tune:
  over:
    learning_rate: {low: 1e-4, high: 1e-2, log: true}
  candidates: 7
validation:
  every: 250
  probes: [dormant, rank, grad_norm, churn, action_gap]
