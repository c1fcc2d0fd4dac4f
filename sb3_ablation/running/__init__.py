"""Running a whole grid. Tuning is the one loop from training to scores and back, so this lies above both."""
