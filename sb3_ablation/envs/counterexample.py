"""The two-state example of Tsitsiklis and Van Roy, on which off-policy bootstrapping diverges."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counterexample(gym.Env):
    """Two states whose one feature is 1 and 2, one action and no reward. Every true value is 0.

    An episode is cut off after the step from the first state to the second, so only the first is ever updated.
    A linear Q with weight w then has the target 2 gamma w, and SGD multiplies w by 1 + rate (2 gamma - 1).

    :param visit_both: go on from the second state to the episode's end, so that it is updated too.
    :param discrete: give the state's index in place of its feature, for a tabular policy.
    """

    def __init__(self, visit_both: bool = False, discrete: bool = False) -> None:
        self._visit_both, self._discrete, self._state = visit_both, discrete, 0
        self.observation_space = spaces.Discrete(2) if discrete else spaces.Box(0, 2, (1,), np.float32)
        self.action_space = spaces.Discrete(1)

    def _observation(self) -> Any:
        return self._state if self._discrete else np.array([self._state + 1], np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        terminated, self._state = self._state == 1, 1
        return self._observation(), 0.0, terminated, not self._visit_both, {}


gym.register("Counterexample-v0", f"{__name__}:Counterexample", max_episode_steps=10)
