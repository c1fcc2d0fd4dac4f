description: Replay and the target network, on and off, in a few seconds.
extends: default
sweep:
  replay: [on, off]
  target_update_interval: [1, 100]
