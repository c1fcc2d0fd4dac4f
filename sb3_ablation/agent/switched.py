"""A DQN that holds the switches: how it is built, checked, saved and loaded. `dqn.py` adds how it learns."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, TrainFreq, TrainFrequencyUnit
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_ablation.agent.architecture import OPTIMIZERS
from sb3_ablation.agent.policies import POLICIES, find_policy
from sb3_ablation.agent.randomness import Purpose, private_randomness
from sb3_ablation.envs import counterexample as counterexample  # registers itself
from sb3_ablation.envs import minatar_games
from sb3_ablation.envs.spaces import check_spaces
from sb3_ablation.envs.wrapping import copies_in
from sb3_ablation.errors import InputError
from sb3_ablation.switches import WITHOUT_REPLAY, Algorithm, Switches


class SwitchedDQN(DQN):
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = POLICIES

    def __init__(self, policy: str | type[DQNPolicy], env: GymEnv | str | None, *args: Any, **kwargs: Any) -> None:
        switches = Switches.parse({name: kwargs.pop(name) for name in Switches.model_fields if name in kwargs})
        vars(self).update(switches)
        self._total_episodes: int | None = None
        self._updates_due = 0
        self._optimizer_at_start = switches.optimizer
        self._settings_with_replay: dict[str, Any] = {}
        if isinstance(env, str):
            # A task that is drawn in the constructor follows the seed.
            with minatar_games.making(env), private_randomness(kwargs.get("seed")):
                env = maybe_make_env(env, kwargs.get("verbose", 0))
        if env is not None:
            check_spaces(env.observation_space, env.action_space)
        super().__init__(policy, env, *args, **kwargs)  # type: ignore[arg-type]

    if TYPE_CHECKING:  # each switch is an attribute

        def __getattr__(self, name: str) -> Any: ...

    def _get_policy_from_name(self, policy_name: str) -> type[BasePolicy]:
        return self.policy_aliases.get(policy_name) or find_policy(policy_name)

    def _setup_model(self) -> None:
        # `load` skips the constructor's work and then calls this, so whatever a switch implies belongs here.
        self._apply_replay_switch()
        self._convert_train_freq()
        self._check_settings()
        if self.n_steps > 1 and isinstance(self.observation_space, spaces.Dict) and self.replay_buffer_class is None:
            raise InputError("n_steps: SB3 has no n-step buffer for Dict observations.")
        self.policy_kwargs = self._with_optimizer(self.policy_kwargs)
        super()._setup_model()
        self._library_attributes = frozenset({*vars(self), "_logger"})

    def _with_optimizer(self, policy_kwargs: dict[str, Any]) -> dict[str, Any]:
        if self.optimizer == "adam":
            return policy_kwargs
        chosen = OPTIMIZERS[self.optimizer]
        if policy_kwargs.get("optimizer_class", chosen) is not chosen:
            raise InputError("optimizer: contradicts optimizer_class in policy_kwargs. Give one of them.")
        return {**policy_kwargs, "optimizer_class": chosen}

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
        """It runs before each use, because attributes can be changed."""
        settings = Algorithm.parse({name: getattr(self, name) for name in Algorithm.model_fields})
        checked = {name: value for name, value in settings if not isinstance(value, dict)}  # a user may hold those
        vars(self).update(checked, max_grad_norm=settings.max_grad_norm or math.inf)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        for env in copies_in(self.env) if seed is not None and self.env is not None else ():
            minatar_games.forget_last_action(env)
        # With no seed, draw from numpy's global generator, so that SB3's set_random_seed still fixes the run.
        entropy = np.random.randint(2**31) if seed is None else seed
        self._streams = np.random.SeedSequence([entropy, Purpose.TRAINING]).generate_state(3, np.uint64)

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        # torch keeps the caller's optimiser tensors, so two models would otherwise update each other's moments.
        for state in self.policy.optimizer.state.values():
            state.update({key: value.clone() for key, value in state.items() if hasattr(value, "clone")})

    @classmethod
    def load(cls, *args: Any, policy_kwargs: dict[str, Any] | None = None, **kwargs: Any) -> Self:
        model = super().load(*args, **kwargs)
        # SB3 would compare them before `optimizer` has been added.
        if policy_kwargs is not None and model._with_optimizer(policy_kwargs) != model.policy_kwargs:
            raise InputError(f"policy_kwargs: the model was saved with {model.policy_kwargs}.")
        return model

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_streams", "_updates_due", "_library_attributes"]
