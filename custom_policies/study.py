from typing import Any

from stable_baselines3.dqn.policies import DQNPolicy


class StudyPolicy(DQNPolicy):
    """The network of Lang et al. (2019): one hidden layer of 128 ReLU units, initialised as torch does."""

    def __init__(self, *args: Any, net_arch: list[int] | None = None, **kwargs: Any) -> None:
        kwargs["net_arch"] = [128] if net_arch is None else net_arch
        super().__init__(*args, **kwargs)
