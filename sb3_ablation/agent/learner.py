"""Binds a model to the kernels while it is in use, and binds it again when a user's code has changed it."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch

from sb3_ablation.agent import binding
from sb3_ablation.agent.architecture import read_architecture
from sb3_ablation.agent.compiled.cache import load_kernels
from sb3_ablation.agent.compiled.layout import JOURNAL_LENGTH, Lender, check_layout
from sb3_ablation.agent.compiled.records import AGENT
from sb3_ablation.agent.compiled_network import CompiledNetwork
from sb3_ablation.agent.counters import ATTRIBUTES, Counters
from sb3_ablation.agent.known_code import NotCompilable
from sb3_ablation.agent.loans import viewed_elsewhere
from sb3_ablation.agent.own_rules import OwnRule, bind_rules
from sb3_ablation.agent.refusals import refuse_what_cannot_be_honoured
from sb3_ablation.agent.routes import (
    as_line,
    has_own_logger,
    has_plain_buffer,
    schedule_parts,
    why_model_needs_torch,
)
from sb3_ablation.agent.snapshots import Snapshot, Watched
from sb3_ablation.agent.switched import SwitchedDQN
from sb3_ablation.agent.torch_network import TorchNetwork
from sb3_ablation.errors import InputError

# What training itself moves, or reads afresh each time.
_MOVING = frozenset({*ATTRIBUTES.values(), "_last_obs", "_last_original_obs", "training_path"})


class Exposure(IntEnum):
    """Which of the user's code runs while the model trains."""

    NONE = 0
    ENVIRONMENT = 1  # it is not handed the model, but may know it
    CALLBACKS = 2  # or methods and schedules of the user's own


def _trained_tensors(model: SwitchedDQN) -> list[torch.Tensor]:
    parameters = list(model.policy.parameters())
    state = [value for each in model.policy.optimizer.state.values() for value in each.values()]
    return [each for each in (*parameters, *state, *(each.grad for each in parameters)) if torch.is_tensor(each)]


class Learner:
    """After a user's code has run, call `notice_changes`. `bindings` counts the times that it has been bound."""

    def __init__(self, model: SwitchedDQN, exposure: Exposure = Exposure.NONE) -> None:
        self.kernels, self.model, self.exposure = load_kernels(), model, exposure
        self.records = np.zeros(1, AGENT)
        self.agent, self.address, self.clock = self.records[0], self.records.ctypes.data, self.records[0]["clock"]
        self.counters = Counters(model, self.records)
        self.journal, self._first_batch_size = np.empty(JOURNAL_LENGTH, np.uint32), model.batch_size
        self.compiled: CompiledNetwork | None = None
        self.torch_reason, self.bindings = "", 0
        self.own_rules: list[OwnRule] = []
        self.clock["gradient_norm"] = np.nan
        self._settings: Snapshot | None = None
        self._also_watched: list[Watched] = []

    def bind(self, batch_size: int | None = None) -> None:
        model, agent, lend = self.model, self.agent, Lender()
        refuse_what_cannot_be_honoured(model)
        self.counters.read()
        self.counters.has_own_logger = has_own_logger(model)
        if self._needs_new_network():
            self._bind_network()
        agent["memory"] = agent["memo"] = 0
        lend(agent, journal=self.journal)
        binding.bind_rule(lend, agent, model, batch_size or model.batch_size)
        self.own_rules = bind_rules(lend, self.records, model)
        self.n_actions, self.batch_size = int(agent["rule"]["n_actions"]), int(agent["rule"]["batch_size"])
        self.batch = binding.bind_batch(lend, agent)
        self.network: CompiledNetwork | TorchNetwork = self.compiled or TorchNetwork(model, self.records, self.batch)
        if has_plain_buffer(model):
            binding.bind_memory(lend, agent["memory"], model, with_observations=self.compiled is not None)
        if self.compiled is not None:
            self.compiled.make_room(lend)
        self._lend, self.bindings = lend, self.bindings + 1
        check_layout(agent, None if self.compiled is None else self.compiled.layout)
        self.clock["learning_rate"] = model.lr_schedule(model._current_progress_remaining)
        if self.exposure:
            self._watch_settings()

    def _needs_new_network(self) -> bool:
        """A model that has moved to torch stays there until `learn` ends."""
        if self.compiled is None:
            return not self.torch_reason
        has_changed = self.exposure > Exposure.NONE and self.compiled.has_changed()
        return has_changed or self.compiled.policy is not self.model.policy or bool(why_model_needs_torch(self.model))

    def _bind_network(self) -> None:
        model = self.model
        if self.compiled is not None:
            self.compiled.loans.unguard()
        may_be_viewed = self.exposure == Exposure.CALLBACKS or self.compiled is not None
        viewed = viewed_elsewhere(_trained_tensors(model)) if may_be_viewed else set()
        architecture = None
        try:
            if reason := why_model_needs_torch(model):
                raise NotCompilable(reason)
            architecture = read_architecture(model.policy, self._first_batch_size)
            architecture.require_faster(self._first_batch_size)
            if viewed:
                raise NotCompilable("something else holds a view of the weights")
        except NotCompilable as reason:
            self.torch_reason, architecture = str(reason), None
        if self.compiled is not None:
            self.compiled.loans.end(but=viewed)
        self.agent["network"], self.compiled = 0, None
        if architecture is not None:
            self.compiled = CompiledNetwork(model.policy, architecture, self.records)
            if self.exposure == Exposure.CALLBACKS:
                self.compiled.show_gradients()
            if self.exposure:
                self.compiled.start_watching()

    def _watch_settings(self) -> None:
        model = self.model
        schedules = [*schedule_parts(model.lr_schedule), *schedule_parts(model.exploration_schedule)]
        watched: list[Watched] = [(vars(each), ()) for each in (model.action_space, *schedules)]
        watched.append((vars(model), _MOVING | (vars(model).keys() - model._library_attributes)))
        watched += [each for rule in self.own_rules for each in rule.watched]
        if "_logger" in vars(model) and not has_own_logger(model):
            watched.append((vars(model.logger), ()))
        if has_plain_buffer(model):
            watched.append((vars(model.replay_buffer), ("pos", "full")))
        self._settings = Snapshot([*watched, *self._also_watched])

    def also_watch(self, watched: list[Watched]) -> None:
        """Bind again when one of these changes."""
        if self.exposure:
            self._also_watched = watched
            self._watch_settings()

    def notice_changes(self, in_network: bool = True) -> None:
        if self._settings is None:
            return
        network = self.compiled
        if self._settings.has_changed() or (
            network and (in_network or network.loans.touched) and network.has_changed()
        ):
            self.bind()
        elif self.counters.has_changed():
            must_prioritise = self.model.sampling == "prioritized" and self.counters.has_buffer_moved()
            (self.bind if must_prioritise else self.counters.read)()

    def refuse_missed_changes(self) -> None:
        """Too slow for every step, this finds a patched class, or an environment's change to the network."""
        if self.compiled is None or not self.exposure:
            return
        has_changed = self.compiled.has_changed()
        with self.compiled.loans.unguarded():
            reason, are_in_place = why_model_needs_torch(self.model), self.compiled.loans.are_in_place()
            try:
                has_changed |= (
                    read_architecture(self.model.policy, self._first_batch_size).forms() != self.compiled.forms
                )
            except NotCompilable as error:
                reason = reason or str(error)
        if reason or has_changed or not are_in_place:
            raise InputError(
                f"The model was changed while it trained, in a way that the compiled network did not follow: "
                f"{reason or 'a module, a tensor or the optimiser was replaced'}. Make the change before `learn`, or "
                'use engine="torch".'
            )

    def remember_target_values(self) -> None:
        if not self.agent["memo"]["version"] and binding.bind_memo(
            self._lend, self.agent, self.model.replay_buffer, self.exposure > Exposure.NONE
        ):
            check_layout(self.agent, None)

    def start_schedules(self) -> None:
        self.kernels.follow_schedules(self.address)
        self.counters.publish()
        self.follow_python_schedules()
        self.counters.publish()

    def follow_python_schedules(self) -> None:
        """The counters must have been published, since a schedule may read the model."""
        schedules = {"epsilon": self.model.exploration_schedule, "learning_rate": self.model.lr_schedule}
        progress = float(self.clock["progress_remaining"])
        values = {name: schedule(progress) for name, schedule in schedules.items() if as_line(schedule) is None}
        self.notice_changes()
        for name, value in values.items():
            self.clock[name] = value

    def train(self, updates: int, batch_size: int) -> None:
        bound_size = self.batch_size
        if batch_size != bound_size:
            self.bind(batch_size)
        if updates > 0:
            self.network.train(updates)
        self.counters.publish()
        if self.compiled is not None and batch_size != bound_size:
            self.bind(bound_size)

    def gradient_norm(self) -> float:
        """Of the latest update, before clipping; NaN if there was none."""
        norm = float(self.clock["gradient_norm"])
        return self.network.unclipped_gradient_norm() if norm < 0 else norm

    def can_be_released(self) -> bool:
        """Not if a user's code keeps a view of the kernels' memory, which would be left behind."""
        self.notice_changes()  # which takes back the tensors that were touched
        if self.compiled is None or not self.exposure:
            return True
        with self.compiled.loans.unguarded():
            return not viewed_elsewhere(_trained_tensors(self.model))

    @contextmanager
    def released(self) -> Iterator[None]:
        """Inside, the model is a plain one, and anything of it may be read or replaced."""
        self.clock["gradient_norm"] = self.gradient_norm()
        self.close()
        self.compiled = None
        try:
            yield
        finally:
            self.bind()

    def close(self) -> None:
        if self.compiled is not None:
            self.compiled.loans.end()
