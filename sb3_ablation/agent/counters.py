"""The kernels count in their clock. This shows the counts on the model, and takes back a user's changes to them."""

import struct
from operator import itemgetter
from typing import Any

import numpy as np

from sb3_ablation.agent.compiled.layout import check_position
from sb3_ablation.agent.compiled.records import AGENT, CLOCK
from sb3_ablation.agent.switched import SwitchedDQN

# The model's attribute for each field of the clock.
ATTRIBUTES = {
    "steps": "num_timesteps",
    "episodes": "_episode_num",
    "updates": "_n_updates",
    "calls": "_n_calls",
    "updates_due": "_updates_due",
    "progress_remaining": "_current_progress_remaining",
    "epsilon": "exploration_rate",
}
_NAMES, _from_model = tuple(ATTRIBUTES.values()), itemgetter(*ATTRIBUTES.values())
_NO_EXCLUSION = ("",)  # the outputs that SB3's logger keeps a value from
_EXCLUSIONS = {"train/learning_rate": _NO_EXCLUSION, "train/n_updates": ("tensorboard",), "train/loss": _NO_EXCLUSION}


def packing(record: Any, *names: str) -> struct.Struct:
    """Reads or writes neighbouring fields of a record several times as fast as numpy does."""
    layout = struct.Struct("".join(record[name].char for name in names))
    assert record.names[: len(names)] == names
    return layout


def bytes_of(records: np.ndarray, part: str) -> memoryview:
    return records.view(np.uint8)[AGENT.fields[part][1] :].data  # type: ignore[index]


_from_clock = packing(CLOCK, *ATTRIBUTES, "learning_rate", "loss", "position", "full").unpack_from


class Counters:
    """With a per-step callback its methods run at every step, so they work on dictionaries directly."""

    def __init__(self, model: SwitchedDQN, records: np.ndarray) -> None:
        self._attributes, self._clock, self._bytes = vars(model), records[0]["clock"], bytes_of(records, "clock")
        self.has_own_logger = False
        self.uncounted_steps = 0  # SB3's callbacks see a step counted before it is stored

    def read(self) -> None:
        self._shown = [*_from_model(self._attributes)]
        for field, value in zip(ATTRIBUTES, self._shown, strict=True):
            self._clock[field] = value
        self._clock["steps"] -= self.uncounted_steps
        self._buffer = self._attributes["replay_buffer"]
        self.read_buffer()

    def read_buffer(self) -> None:
        buffer = self._buffer
        self._buffer_shown = self._clock["position"], self._clock["full"] = buffer.pos, buffer.full
        check_position(buffer.pos, buffer.buffer_size)

    def has_changed(self) -> bool:
        return [*_from_model(self._attributes)] != self._shown or self.has_buffer_moved()

    def has_buffer_moved(self) -> bool:
        return (self._buffer.pos, self._buffer.full) != self._buffer_shown

    def show_step(self, steps: int) -> None:
        self.uncounted_steps = steps
        self._attributes["num_timesteps"] += steps
        self._shown[0] += steps

    def publish(self) -> None:
        """Bring the model, its buffer and its logger up to date."""
        attributes, counts, buffer = self._attributes, _from_clock(self._bytes), self._buffer
        updates_before, self._shown = self._shown[2], [*counts[:7]]
        attributes.update(zip(_NAMES, counts))  # noqa: B905  # a keyword would make the call slower
        buffer.pos, buffer.full = self._buffer_shown = counts[9:]
        if self.uncounted_steps:
            self.show_step(self.uncounted_steps)
        updates, epsilon, learning_rate, loss = counts[2], counts[6], counts[7], counts[8]
        if has_trained := updates != updates_before:
            attributes["policy"].optimizer.param_groups[0]["lr"] = learning_rate
        if (logger := attributes.get("_logger")) is None:
            return
        if self.has_own_logger:
            logger.record("rollout/exploration_rate", epsilon)
            for (name, excluded), value in zip(_EXCLUSIONS.items(), (learning_rate, updates, loss), strict=True):
                if has_trained:
                    logger.record(name, value, exclude=excluded)
            return
        values, exclusions = logger.name_to_value, logger.name_to_excluded
        values["rollout/exploration_rate"], exclusions["rollout/exploration_rate"] = epsilon, _NO_EXCLUSION
        if has_trained:
            values["train/learning_rate"], values["train/n_updates"], values["train/loss"] = (
                learning_rate,
                updates,
                loss,
            )
            exclusions.update(_EXCLUSIONS)
