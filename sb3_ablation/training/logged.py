"""Keep what a user's callbacks and agent log through SB3's logger."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.logger import KVWriter, Logger

from sb3_ablation.agent.callbacks import NEVER, PausingCallback

_NOT_THE_USERS = (
    "validation/", "time/", "rollout/ep_", "rollout/exploration_rate", "rollout/success_rate", "train/learning_rate",
    "train/n_updates",
)  # fmt: skip
# Columns that `export` adds.
_TAKEN = ("env", "variant", "seed", "validation_epsilon", "chosen", "q_error", "training")


class LoggedValues(PausingCallback, KVWriter):
    """It hears each dump, and as the last callback it looks at what the others have recorded."""

    only_reads = True

    def __init__(self) -> None:
        super().__init__()
        self._values: dict[str, dict[int, float]] = defaultdict(dict)

    def as_logger(self) -> Logger:
        return Logger(None, [self])

    def write(self, key_values: Mapping[str, Any], key_excluded: Any = None, step: int = 0) -> None:
        for name, value in key_values.items():
            is_number = isinstance(value, Real) or (
                isinstance(value, np.ndarray | np.generic | torch.Tensor) and math.prod(value.shape) == 1
            )
            if is_number and name != "train/loss" and not name.startswith(_NOT_THE_USERS):
                self._values[name][self.model.num_timesteps] = float(value if isinstance(value, Real) else value.item())

    def close(self) -> None:
        pass

    def next_pause(self) -> tuple[int, int]:
        return NEVER, NEVER

    def on_pause(self, step: int) -> None:
        self.write(self.logger.name_to_value)

    def _on_training_end(self) -> None:
        self.write(self.logger.name_to_value)

    def add_to(self, rows: list[dict[str, float]]) -> None:
        """Each validation gets the latest value of each name; NaN before the first."""
        for name, by_step in self._values.items():
            steps, values = list(by_step), [math.nan, *by_step.values()]
            column = f"logged/{name}" if name in (*rows[0], *_TAKEN) or name.startswith("q_") else name
            for row in rows:
                row[column] = values[bisect_right(steps, row["step"])]
