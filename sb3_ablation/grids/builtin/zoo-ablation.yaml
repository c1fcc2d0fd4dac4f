description: The RL Zoo's tuned DQN without its target network, without replay, and without both.
extends: zoo
variants: {}
sweep:
  replay: [on, off]         # with replay off, C becomes the tuned target's lag in updates
  bootstrap: [target, online]
