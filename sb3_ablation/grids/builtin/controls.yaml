description: What in replay matters? Batch size and correlation apart, at an equal number of steps.
extends: default
steps: 12_500               # about what replay takes for the study's 100 episodes
agent:
  target_update_interval: 1
sweep:
  batch_size: [1, 64]
  sampling: [newest, uniform]   # the newest with batch 1 is online learning; uniform with batch 64 is full replay
validation: {every: 625}
