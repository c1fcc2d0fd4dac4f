"""Young and Tian (2019): replay and the target network on the five games of MinAtar."""
