description: Five later tricks, each added alone to the study's full DQN.
extends: default
sweep: {}
variants:
  DQN: {}
  double: {bootstrap: double}
  dueling: {policy: DuelingPolicy, policy_kwargs: {net_arch: [128]}}
  prioritised: {sampling: prioritized}
  3-step: {n_steps: 3}
  Polyak: {target_update_interval: 1, tau: 0.01}
