from typing import Any

from gymnasium import spaces

from .linear import LinearPolicy


class TabularPolicy(LinearPolicy):
    """One number per state and action: a linear map, with no intercept, of SB3's one-hot states."""

    def __init__(self, observation_space: spaces.Space, *args: Any, **kwargs: Any) -> None:
        if not isinstance(observation_space, spaces.Discrete):
            raise ValueError(f"TabularPolicy needs Discrete observations, not {observation_space}")
        super().__init__(observation_space, *args, **{"bias": False, "initial_weight": 0.0, **kwargs})
