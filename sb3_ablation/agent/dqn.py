"""SB3's DQN with a switch for each of its tricks."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from stable_baselines3 import DQN
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, TrainFreq, TrainFrequencyUnit
from stable_baselines3.dqn.policies import DQNPolicy

import custom_policies
from sb3_ablation.agent.architecture import OPTIMIZERS
from sb3_ablation.agent.callbacks import NEVER, ProgressBar
from sb3_ablation.agent.drivers.session import Session
from sb3_ablation.agent.drivers.training import drive
from sb3_ablation.agent.learner import Learner
from sb3_ablation.agent.path import TrainingPath, why_torch
from sb3_ablation.agent.purposes import Purpose
from sb3_ablation.agent.refusals import check_spaces, objections
from sb3_ablation.envs import counterexample as counterexample  # registers itself
from sb3_ablation.envs.names import import_name
from sb3_ablation.errors import InputError, suggestion
from sb3_ablation.settings import WITHOUT_REPLAY, Algorithm, Count, Model, Switches

# Attributes that a Learner copies. A callback may change them in mid-run, as it may in SB3.
_WATCHED = frozenset({*Algorithm.model_fields, "train_freq", "lr_schedule", "exploration_schedule", "replay_buffer"})


class _Budget(Model):
    total_timesteps: Annotated[float, Field(ge=0)] | None
    total_episodes: Count | None


class AblationDQN(DQN):
    """Takes all of DQN's arguments, and the fields of `settings.Switches` as keywords; docs/agent.md has the list.

    With no switch it is SB3's algorithm. After `learn`, `training_path` says which driver and network ran.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        **DQN.policy_aliases,
        **{name: getattr(custom_policies, name) for name in custom_policies.__all__},
    }

    def __init__(self, policy: str | type[DQNPolicy], env: GymEnv | str | None, *args: Any, **kwargs: Any) -> None:
        switches = Switches.parse({name: kwargs.pop(name) for name in Switches.model_fields if name in kwargs})
        self._learner: Learner | None = None
        vars(self).update(switches)
        self.training_path: TrainingPath | None = None
        self._total_episodes: int | None = None
        self._updates_due = 0
        self._optimizer_at_start = switches.optimizer
        self._device_is_auto = kwargs.get("device", "auto") == "auto"
        self._settings_with_replay: dict[str, Any] = {}
        if env is not None:
            env = maybe_make_env(env, kwargs.get("verbose", 0))
            check_spaces(env.observation_space, env.action_space)
        super().__init__(policy, env, *args, **kwargs)  # type: ignore[arg-type]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _WATCHED:
            self._mark_stale()
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_learner": None}  # a copy must not train through the original's addresses

    if TYPE_CHECKING:  # each switch is an attribute

        def __getattr__(self, name: str) -> Any: ...

    def _get_policy_from_name(self, policy_name: str) -> type[BasePolicy]:
        return self.policy_aliases.get(policy_name) or find_policy(policy_name)

    def _setup_model(self) -> None:
        # `load` skips the constructor's work and then calls this, so whatever a switch implies belongs here.
        self._apply_replay_switch()
        self._convert_train_freq()
        self._check_settings()
        if self.optimizer != "adam":
            chosen = OPTIMIZERS[self.optimizer]
            if self.policy_kwargs.get("optimizer_class", chosen) is not chosen:
                raise InputError("optimizer: contradicts optimizer_class in policy_kwargs. Give one of them.")
            self.policy_kwargs = {**self.policy_kwargs, "optimizer_class": chosen}
        # The kernels on a CPU outrun torch on a GPU, so "auto" takes a GPU only for what they cannot run.
        chosen_device = self.device
        if self._device_is_auto:
            self.device = torch.device("cpu")
        super()._setup_model()
        if self.device != chosen_device and why_torch(self):
            assert self.replay_buffer is not None
            self.device = self.replay_buffer.device = chosen_device
            super()._setup_model()

    def _apply_replay_switch(self) -> None:
        """Override the buffer, batch and frequency; or restore them, if a model is loaded with replay back on."""
        online = {**WITHOUT_REPLAY, "train_freq": TrainFreq(1, TrainFrequencyUnit.STEP)}
        if self.replay:
            kept, self._settings_with_replay = self._settings_with_replay, {}
            vars(self).update({name: value for name, value in kept.items() if getattr(self, name) == online[name]})
        else:
            self._settings_with_replay = self._settings_with_replay or {name: getattr(self, name) for name in online}
            vars(self).update(online)

    def _check_settings(self) -> None:
        """Refuse what cannot be honoured. It runs before each use, because attributes can be changed."""
        settings = Algorithm.parse({name: getattr(self, name) for name in Algorithm.model_fields})
        vars(self).update(settings, max_grad_norm=settings.max_grad_norm or math.inf)
        for objection in objections(self):
            raise InputError(objection)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        # With no seed, draw from numpy's global generator, so that SB3's set_random_seed still fixes the run.
        entropy = np.random.randint(2**31) if seed is None else seed
        self._streams = np.random.SeedSequence([entropy, Purpose.TRAINING]).generate_state(2, np.uint64)
        self._mark_stale()

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        # torch keeps the caller's optimiser tensors, so two models would otherwise update each other's moments.
        for state in self.policy.optimizer.state.values():
            state.update({key: value.clone() for key, value in state.items() if hasattr(value, "clone")})
        self._mark_stale()

    def _mark_stale(self) -> None:
        if self._learner is not None:
            self._learner.stale = True

    def _excluded_save_params(self) -> list[str]:
        # training_path is a class of this package, and plain DQN.load must not need the package.
        return [
            *super()._excluded_save_params(),
            "_learner",
            "_streams",
            "_updates_due",
            "_device_is_auto",
            "training_path",
        ]

    @contextmanager
    def bound(self, batch_size: int | None = None) -> Iterator[Learner]:
        """The model's Learner: the one that is training it, or else one for the length of the block."""
        if self._learner is not None:
            yield self._learner
            return
        self._learner = learner = Learner(self, batch_size)
        try:
            yield learner
        finally:
            self._learner = None
            learner.network.release()

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Make `gradient_steps` updates from the replay buffer."""
        if self.replay_buffer is None or self.replay_buffer.size() == 0:
            raise InputError("train: the replay buffer is empty.")
        with self.bound(batch_size) as learner:
            learner.use_batch_size(batch_size or self.batch_size)
            pending, learner.clock["updates_due"] = learner.clock["updates_due"], gradient_steps
            learner.network.train()
            learner.clock["updates_due"] = pending
            learner.publish()

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str = "DQN",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        *,
        total_episodes: int | None = None,
    ) -> Self:
        """Train for `total_timesteps`, as SB3 does, or until the last step of `total_episodes` has been trained on."""
        if (total_timesteps is None) == (total_episodes is None):
            raise InputError("learn: give exactly one of total_timesteps and total_episodes.")
        budget = _Budget.parse({"total_timesteps": total_timesteps, "total_episodes": total_episodes})
        self._total_episodes = budget.total_episodes
        if self._total_episodes is not None and not reset_num_timesteps:
            self._total_episodes += self._episode_num
        steps = NEVER if budget.total_timesteps is None else math.ceil(min(budget.total_timesteps, NEVER))
        total_timesteps, callback = self._setup_learn(steps, callback, reset_num_timesteps, tb_log_name)
        if progress_bar:
            callback = self._init_callback([callback, ProgressBar()])
        if reset_num_timesteps or self.replay_buffer is None or self.replay_buffer.size() == 0:
            self._updates_due = 0
        with self.bound() as learner:
            learner.publish()
            callback.on_training_start(dict(locals()), globals())
            if steps:
                drive(Session(learner, callback, log_interval))
            callback.on_training_end()
        return self

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if self._custom_logger or self.verbose or self.tensorboard_log is not None:
            return super()._setup_learn(*args, **kwargs)
        # SB3's silent logger would leave an empty folder in the temp directory at each call.
        self.set_logger(Logger(None, []))
        try:
            return super()._setup_learn(*args, **kwargs)
        finally:
            self._custom_logger = False


def find_policy(name: str) -> type[BasePolicy]:
    if ":" in name:
        return import_name(name)
    if name not in AblationDQN.policy_aliases:
        hint = suggestion(name, AblationDQN.policy_aliases) or " Write your own as module:Class."
        raise InputError(f"policy: {name} is unknown.{hint}")
    return AblationDQN.policy_aliases[name]
