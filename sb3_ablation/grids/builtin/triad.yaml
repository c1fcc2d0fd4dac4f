description: Is the early peak of Q maximisation bias or representation? Targets, n-step returns and LayerNorm.
extends: default
agent:
  policy_kwargs: {net_arch: [128]}
variants:
  # With no lag, target, double and inverse_double are all `online`, so `mean`, which has no max, is the control.
  online: {bootstrap: online}
  mean C=1: {bootstrap: mean, target_update_interval: 1}
  target C=50: {bootstrap: target, target_update_interval: 50}
  double C=50: {bootstrap: double, target_update_interval: 50}
  inverse double C=50: {bootstrap: inverse_double, target_update_interval: 50}
  mean C=50: {bootstrap: mean, target_update_interval: 50}
sweep:
  n_steps: [1, 3]
  policy: [MlpPolicy, LayerNormPolicy]
