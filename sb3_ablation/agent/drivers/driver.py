"""What every driver has: it steps the environment, for the kernels' `proceed`, which says what comes next."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sb3_ablation.agent.callbacks import monitored_episodes
from sb3_ablation.agent.compiled.records import TRANSITION
from sb3_ablation.agent.counters import bytes_of, packing
from sb3_ablation.agent.learner import Learner
from sb3_ablation.agent.snapshots import Watched

write_transition = packing(TRANSITION, "action", "reward", "ended", "timed_out").pack_into


# One step of every environment: the actions, and what a VecEnv returns for them.
Step = tuple[np.ndarray, Any, np.ndarray, np.ndarray, list[dict[str, Any]]]


class Listener(NamedTuple):
    """What a driver tells its session."""

    # It shows a step to the user's code and has it stored. It returns whether the driver may go on.
    on_step: Callable[[Step], bool]
    sees_every_step: bool
    on_episodes: Callable[[int, list[int], list[float], list[int]], None]
    episodes_until_log: Callable[[], int]


class Driver:
    collects = True  # whether the kernels choose each action and store each transition

    def __init__(self, learner: Learner, listener: Listener) -> None:
        self.learner, self.model, self.listener = learner, learner.model, listener
        assert self.model.env is not None
        self.env = self.model.env
        self._transition = bytes_of(learner.records, "transition")
        self._action = self._transition[:8].cast("q")
        self.watched: list[Watched] = []  # after a change to which the driver must be made anew
        self.ended: tuple[list[dict[str, Any]], Any] = [], []  # the infos and dones of the latest step, if it ended one

    def proceed(self) -> int:
        """Train until a stage that is the session's to do, and return it."""
        raise NotImplementedError

    def hand_over(self, step: Step) -> None:
        """Have a step stored as the callbacks left it."""
        raise NotImplementedError

    def end_episodes(self) -> None:
        infos, dones = self.ended
        self.listener.on_episodes(sum(dones), *monitored_episodes(infos, dones, self.model.num_timesteps))
