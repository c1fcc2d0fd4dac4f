"""The logs of runs that the RL Zoo has made, turned into results."""
