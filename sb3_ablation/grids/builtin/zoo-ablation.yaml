description: The RL Zoo's tuned DQN without its target network, without replay, and without both, each tuned again.
extends: zoo
variants: {}
sweep:
  replay: [on, off]         # with replay off, C becomes the tuned target's lag in updates
  bootstrap: [target, online]
tune:
  over:
    learning_rate: [3e-5, 1e-4, 3e-4, 1e-3, 3e-3]
  seeds: 4
