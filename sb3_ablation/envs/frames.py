"""The RL Zoo's `frame_stack`, for one environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class StackFrames(gym.ObservationWrapper):
    """As SB3's VecFrameStack: the latest observations along their channels, with zeros before an episode's first."""

    def __init__(self, env: gym.Env, count: int) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, spaces.Box):
            raise ValueError(f"frame_stack needs Box observations, not {space}")
        has_channels_first = space.dtype == np.uint8 and len(space.shape) == 3 and np.argmin(space.shape) == 0
        self._axis, self._count = 0 if has_channels_first else -1, count
        low, high = (np.concatenate([bound] * count, self._axis) for bound in (space.low, space.high))
        self.observation_space = spaces.Box(low, high, dtype=space.dtype)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        space = self.env.observation_space
        self._frames = [np.zeros(space.shape or (), space.dtype)] * self._count
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> np.ndarray:
        self._frames = [*self._frames[1:], np.array(observation)]
        return np.concatenate(self._frames, self._axis)
