"""The RL Baselines3 Zoo's published scores."""

from typing import NamedTuple

SOURCE = "RL Baselines3 Zoo, benchmark.md, commit 22e3ff2"


class Score(NamedTuple):
    """One training run, evaluated greedily. The deviation is over that run's evaluation episodes."""

    mean: float
    deviation: float
    measured_on: str


SCORES = {
    "CartPole-v1": Score(500.0, 0.0, "CartPole-v1"),
    "Acrobot-v1": Score(-76.6, 11.8, "Acrobot-v1"),
    "MountainCar-v0": Score(-100.8, 9.9, "MountainCar-v0"),
    "LunarLander-v3": Score(154.4, 79.2, "LunarLander-v2"),
}
