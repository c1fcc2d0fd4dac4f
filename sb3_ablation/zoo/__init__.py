"""The SB3 RL Zoo: its DQN settings, its published scores, and the import of its logs."""
