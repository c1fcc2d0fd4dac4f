"""Binds a model's settings, counters, buffer and network to the compiled rules while it is in use."""

import struct
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_ablation.agent.compiled.cache import load_kernels
from sb3_ablation.agent.compiled.records import AGENT, CLOCK, RULE, Struct
from sb3_ablation.agent.compiled.replay import Sampling
from sb3_ablation.agent.compiled.td import Bootstrap, Loss
from sb3_ablation.agent.compiled_network import CompiledNetwork, scratch_matrix
from sb3_ablation.agent.path import as_line, has_plain_buffer, why_torch
from sb3_ablation.agent.torch_network import TorchNetwork
from sb3_ablation.errors import InputError
from sb3_ablation.settings import Algorithm, updates_per_target

if TYPE_CHECKING:
    from sb3_ablation.agent.dqn import AblationDQN

# Settings that the kernels hold as a number.
_CHOICES = {"bootstrap": Bootstrap, "loss": Loss, "sampling": Sampling}
# The model's attributes for the first fields of the CLOCK record, in their order.
_COUNTERS = (
    "num_timesteps",
    "_episode_num",
    "_n_updates",
    "_n_calls",
    "_updates_due",
    "_current_progress_remaining",
    "exploration_rate",
)
# Quicker than a record's own item().
_read_clock = struct.Struct("".join(CLOCK[name].char for name in CLOCK.names or ())).unpack_from
# The outputs that SB3's logger keeps each value from.
_NO_EXCLUSION = ("",)
_TRAINING_EXCLUSIONS = {
    "train/n_updates": ("tensorboard",),
    "train/loss": _NO_EXCLUSION,
    "train/learning_rate": _NO_EXCLUSION,
}


class Learner:
    """The kernels count in `clock`, and `publish` copies the counts to the model.

    A change to the model's settings or parameters sets `stale`, and the driver then calls `rebind`.
    """

    def __init__(self, model: "AblationDQN", batch_size: int | None = None) -> None:
        self.kernels, self.model, self._batch_size = load_kernels(), model, batch_size
        self._bind()
        for index, name in enumerate(_COUNTERS):
            self.clock[index] = getattr(model, name)
        self._catch_up()

    def _bind(self) -> None:
        model = self.model
        model._check_settings()
        self.agent = Struct(AGENT)
        self.address, record = self.agent.address, self.agent.records[0]
        self.clock = record["clock"]
        self._clock_bytes = self.agent.records.view(np.uint8)[AGENT.fields["clock"][1] :].data  # type: ignore[index]
        self._buffer: Any = model.replay_buffer
        self._bind_rule(record["rule"])
        self.n_actions = int(record["rule"]["n_actions"])
        self.batch = batch = self._bind_batch(record["batch"], int(record["rule"]["batch_size"]), self.n_actions)
        self.agent.assign(record, exploration_stream=model._streams[:1], sampling_stream=model._streams[1:])
        self.network: CompiledNetwork | TorchNetwork
        self.network = (
            TorchNetwork(model, self.agent, batch) if why_torch(model) else CompiledNetwork(model.policy, self.agent)
        )
        if has_plain_buffer(model):
            self._bind_memory(record["memory"])
        self.has_python_schedules = as_line(model.lr_schedule) is None or as_line(model.exploration_schedule) is None
        self.stale, self._outline = False, self._take_outline()

    def _take_outline(self) -> tuple[Any, ...]:
        """What a callback can replace without setting an attribute of the model."""
        return self.network.outline(), id(self._buffer.rewards), as_line(self.model.exploration_schedule)

    def notice_changes(self) -> None:
        """Call this after a callback has run."""
        if self._buffer.pos != self._published_position:
            self.follow_buffer()
            self.stale = self.stale or self.model.sampling == "prioritized"
        if self._take_outline() != self._outline:
            self.stale = True

    def _catch_up(self) -> None:
        self.follow_buffer()
        self.kernels.follow_schedules(self.address)
        self.follow_python_schedules()

    def rebind(self) -> None:
        clock = self.clock
        self.network.release()
        self._bind()
        self.agent.records[0]["clock"] = clock
        self._catch_up()

    def use_batch_size(self, size: int) -> None:
        if size != self.agent.records[0]["rule"]["batch_size"] and not self.stale:
            if isinstance(self.network, CompiledNetwork):
                raise InputError("train: from a callback, set model.batch_size in place of passing another size.")
            self._batch_size = size
            self.rebind()

    def _bind_rule(self, rule: Any) -> None:
        model = self.model
        assert isinstance(model.train_freq, TrainFreq) and isinstance(model.action_space, spaces.Discrete)
        for name in Algorithm.model_fields.keys() & set(RULE.names or ()):
            value = getattr(model, name)
            rule[name] = _CHOICES[name][value.upper()] if name in _CHOICES else value
        self.agent.assign(
            rule,
            n_envs=model.n_envs,
            n_actions=model.action_space.n,
            batch_size=self._batch_size or model.batch_size,
            total_steps=model._total_timesteps,
            total_episodes=model._total_episodes or 0,
            train_every=model.train_freq.frequency,
            train_by_episode=model.train_freq.unit == TrainFrequencyUnit.EPISODE,
        )
        for name, schedule in {"epsilon": model.exploration_schedule, "learning_rate": model.lr_schedule}.items():
            start, end, span = as_line(schedule) or (0, 0, 0)
            self.agent.assign(rule[name], start=start, end=end, span=span)
        rule["epsilon"]["exponential"] = model.exploration_decay == "exponential"
        if model.exploration_steps is not None:
            steps, delay = model.exploration_steps, model.exploration_delay_steps
            self.agent.assign(rule["epsilon"], in_steps=True, span=steps, delay_steps=delay)

    def _bind_batch(self, record: Any, size: int, n_actions: int) -> dict[str, np.ndarray]:
        batch: dict[str, np.ndarray] = {name: np.zeros(size, np.int64) for name in ("rows", "last_rows", "actions")}
        batch |= {name: np.ones(size, np.float32) for name in ("returns", "discounts", "weights", "errors")}
        # One spare column, for a dueling network's value.
        batch |= {
            name: scratch_matrix(size, n_actions + 1) for name in ("q", "next_online_q", "next_target_q", "q_gradient")
        }
        self.agent.assign(record, masses=np.zeros(size), **batch)
        return batch

    def _bind_memory(self, memory: Any) -> None:
        buffer = self._buffer
        rows = buffer.buffer_size * buffer.n_envs
        kinds: dict[str, Any] = {"actions": np.int64, **dict.fromkeys(("rewards", "dones", "timeouts"), np.float32)}
        if isinstance(self.network, CompiledNetwork):  # which reads every observation as float32 anyway
            kinds |= dict.fromkeys(("observations", "next_observations"), np.float32)
        for name, kind in kinds.items():
            stored = getattr(buffer, name)
            if stored.dtype != kind or not stored.flags.c_contiguous:
                setattr(buffer, name, np.zeros(stored.shape, kind))
                getattr(buffer, name)[: buffer.size()] = stored[: buffer.size()]  # the rest takes no memory yet
            self.agent.assign(memory, **{name: getattr(buffer, name).reshape(rows, -1)})
        self.agent.assign(memory, capacity=buffer.buffer_size, keeps_timeouts=buffer.handle_timeout_termination)
        self.agent.assign(memory, reward_scale=1.0, reward_limit=np.inf)
        if self.model.sampling == "prioritized":
            self.agent.assign(memory, priorities=_priority_tree(buffer))

    def remember_target_values(self) -> None:
        """Turn on `target_memo`. From here on only `observe` may change the buffer or the target network."""
        model, record = self.model, self.agent.records[0]
        assert isinstance(model.train_freq, TrainFreq)
        updates = int(
            updates_per_target(model.target_update_interval, model.train_freq.frequency, model.gradient_steps)
        )
        if updates > 1 and model.batch_size > 1:
            # In a buffer much larger than what one target network gets to see, rows are seldom drawn twice.
            rows = min(self._buffer.buffer_size, 8 * updates * model.batch_size)
            arrays = {"stamps": np.zeros(rows, np.int64), "values": np.zeros((rows, self.n_actions), np.float32)}
            self.agent.assign(record["memo"], version=1, unseen_rows=np.zeros(model.batch_size, np.int64), **arrays)

    def follow_buffer(self) -> None:
        """Take note of what SB3's own code has stored."""
        self.clock["position"], self.clock["full"] = self._buffer.pos, self._buffer.full
        self._published_position = self._buffer.pos

    def follow_python_schedules(self) -> None:
        if not self.has_python_schedules:
            return
        self.publish()  # a schedule may read the model
        model, progress = self.model, float(self.clock["progress_remaining"])
        for name, schedule in (("epsilon", model.exploration_schedule), ("learning_rate", model.lr_schedule)):
            if as_line(schedule) is None:
                self.clock[name] = schedule(progress)

    def publish(self) -> None:
        """Bring the model, its buffer and its logger up to date, for a callback or the user to read."""
        # This runs at every step if a callback does. So it writes to the dictionaries of the model, whose
        # __setattr__ watches for changed settings, and of the logger.
        attributes, counts, buffer = vars(self.model), _read_clock(self._clock_bytes), self._buffer
        updates_before = attributes["_n_updates"]
        attributes.update(zip(_COUNTERS, counts))  # noqa: B905  # a keyword would make the call slower
        epsilon, learning_rate, loss, buffer.pos, buffer.full = counts[6:11]
        self._published_position = buffer.pos
        if (logger := attributes.get("_logger")) is None:
            return
        values = logger.name_to_value
        values["rollout/exploration_rate"] = epsilon
        if attributes["_n_updates"] != updates_before:
            values["train/n_updates"], values["train/loss"] = attributes["_n_updates"], loss
            values["train/learning_rate"] = attributes["policy"].optimizer.param_groups[0]["lr"] = learning_rate
            logger.name_to_excluded.update(_TRAINING_EXCLUSIONS)
        logger.name_to_excluded["rollout/exploration_rate"] = _NO_EXCLUSION


def _priority_tree(buffer: Any) -> np.ndarray:
    """The buffer's sum tree. It lives on the buffer, so that `save_replay_buffer` keeps it."""
    leaves = 1 << (buffer.buffer_size * buffer.n_envs - 1).bit_length()
    tree = vars(buffer).setdefault("priority_tree", np.zeros(2 * leaves))
    tree[0] = tree[0] or 1.0
    # Transitions may have been added or dropped behind the kernels' back.
    stored, priorities = buffer.size() * buffer.n_envs, tree[leaves:]
    priorities[:stored][priorities[:stored] == 0], priorities[stored:] = tree[0], 0
    while leaves := leaves // 2:
        tree[leaves : 2 * leaves] = tree[2 * leaves : 4 * leaves : 2] + tree[2 * leaves + 1 : 4 * leaves : 2]
    return tree
