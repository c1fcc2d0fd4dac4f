"""SB3's DQN with a switch for each of its tricks."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Self

import torch
from pydantic import Field
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_ablation.agent.callbacks import NEVER, ProgressBar
from sb3_ablation.agent.compiled.td import OwnRuleFailed
from sb3_ablation.agent.drivers.exposure import exposure_of
from sb3_ablation.agent.drivers.session import Session
from sb3_ablation.agent.learner import Exposure, Learner
from sb3_ablation.agent.own_rules import RuleError, own_rules_of
from sb3_ablation.agent.refusals import refuse_what_cannot_be_honoured
from sb3_ablation.agent.routes import TrainingPath, why_torch
from sb3_ablation.agent.switched import SwitchedDQN
from sb3_ablation.errors import InputError
from sb3_ablation.parsing import Count, Model


class _Budget(Model):
    total_timesteps: Annotated[float, Field(ge=0)] | None
    total_episodes: Count | None


class AblationDQN(SwitchedDQN):
    """Takes all of DQN's arguments, and the fields of `settings.Switches` as keywords; docs/agent.md has the list.

    With no switch it is SB3's algorithm. After `learn`, `training_path` says which driver and network ran.
    """

    def __init__(self, policy: str | type[DQNPolicy], env: GymEnv | str | None, *args: Any, **kwargs: Any) -> None:
        self._learner: Learner | None = None
        self.training_path: TrainingPath | None = None
        self._device_is_auto = kwargs.get("device", "auto") == "auto"
        self._env_cannot_know_model = False  # a trial says so, and is spared a look for changes at every step
        super().__init__(policy, env, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_learner": None}  # a copy must not train through the original's addresses

    def _setup_model(self) -> None:
        # The kernels on a CPU outrun torch on a GPU, so "auto" takes a GPU only for what they cannot run, or is large.
        chosen_device = self.device
        if self._device_is_auto:
            self.device = torch.device("cpu")
        super()._setup_model()
        if self.device != chosen_device and why_torch(self, beside_gpu=True):
            assert self.replay_buffer is not None
            self.device = self.replay_buffer.device = chosen_device
            super()._setup_model()
        refuse_what_cannot_be_honoured(self)
        own_rules_of(self)

    def _excluded_save_params(self) -> list[str]:
        # training_path is a class of this package, and plain DQN.load must not need the package.
        own = ["_learner", "_device_is_auto", "_env_cannot_know_model", "training_path"]
        return [*super()._excluded_save_params(), *own]

    @contextmanager
    def bound(self, exposure: Exposure = Exposure.NONE, batch_size: int | None = None) -> Iterator[Learner]:
        """The model's Learner: the one that is training it, or else one for the length of the block."""
        if self._learner is not None:
            self._learner.notice_changes()
            yield self._learner
            return
        self._learner = learner = Learner(self, exposure)
        try:
            learner.bind(batch_size)
            yield learner
        except OwnRuleFailed:
            for rule in learner.own_rules:
                rule.raise_its_error(learner.address)
            raise RuleError(
                "A compiled bootstrap or loss has raised, though the same batch passes in Python."
            ) from None
        finally:
            self._learner = None
            learner.close()

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Make `gradient_steps` updates from the replay buffer."""
        if self.replay_buffer is None or self.replay_buffer.size() == 0:
            raise InputError("train: the replay buffer is empty.")
        if batch_size < 1:
            raise InputError(f"train: batch_size should be at least 1 (got {batch_size}).")
        with self.bound(batch_size=batch_size) as learner:
            learner.train(gradient_steps, batch_size)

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
        with self.bound(exposure_of(self, callback, self._env_cannot_know_model)) as learner:
            learner.start_schedules()
            callback.on_training_start(dict(locals()), globals())
            if steps:
                Session(learner, callback, log_interval).run()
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
