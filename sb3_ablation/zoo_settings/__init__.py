"""The RL Zoo's settings, which are read before a run."""
