"""AblationDQN, its parts and its callbacks."""
