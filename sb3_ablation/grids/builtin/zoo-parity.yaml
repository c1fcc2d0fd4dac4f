description: The RL Zoo's CartPole settings on AblationDQN and on unmodified SB3.
extends: zoo
variants: {}
sweep:
  engine: [sb3, auto]
