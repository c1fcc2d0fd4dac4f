"""The callback that measures a DQN while it learns."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3 import DQN

from sb3_ablation.agent.callbacks import NEVER, PausingCallback, budget_of
from sb3_ablation.agent.matching import copy_drawn_task, refuse_own_vector_wrappers, wrapped_like
from sb3_ablation.agent.playing import Player, Tape
from sb3_ablation.agent.probes import STATES, Probes
from sb3_ablation.agent.randomness import Purpose, private_randomness
from sb3_ablation.agent.wrapper_state import Mirror, State
from sb3_ablation.envs import minatar_games
from sb3_ablation.envs.spaces import as_observation
from sb3_ablation.envs.wrapping import TaskRewards, copies_in
from sb3_ablation.errors import InputError
from sb3_ablation.settings import ValidationSettings, validation_interval


def weights_of(model: DQN) -> dict[str, np.ndarray]:
    """A copy of the online network's parameters and buffers."""
    return {name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in model.q_net.state_dict().items()}


class ValidationCallback(PausingCallback):
    """Plays episodes before training, at regular points and at the end. It works on a stock SB3 DQN too.

    Nothing is stored or learned, and the random numbers are its own, so training is the same with or without it.

    :param env: an id, an environment that is not the training one, or a function that makes one.
    :param every: the distance between validations; a twentieth of the budget if None.
    :param unit: the unit of `every`; the budget's if None.
    :param states: observations by name. The largest Q-value of each is logged as `q_<name>`.
    :param probes: names of probes, or functions of the model and a batch of observations.

    `history` has a row per validation, and `training_episodes` a (last step, return, length) per episode.
    `best_weights` and `final_weights` fit `model.q_net`; the best has the highest return, and the earliest wins a tie.
    """

    model: DQN
    follows_replay = True

    def __init__(
        self,
        env: str | gym.Env | Callable[[], gym.Env],
        every: int | None = None,
        episodes: int = 1,
        epsilon: float = 0.05,
        unit: Literal["episodes", "steps"] | None = None,
        states: Mapping[str, Any] | None = None,
        probes: Sequence[str | Callable[..., float]] = (),
    ) -> None:
        super().__init__()
        self.settings = ValidationSettings.parse(
            {"every": every, "episodes": episodes, "epsilon": epsilon, "probes": probes}
        )
        self.probes, self._probe_states = Probes(self.settings.probes), None
        self.only_reads = not self.probes.own
        if unit not in ("episodes", "steps", None):
            raise InputError(f"unit: should be 'episodes' or 'steps' (got {unit!r}).")
        self._make = partial(gym.make, env) if isinstance(env, str) else env if callable(env) else None
        with (
            private_randomness(None if self._make is None else 0),
            minatar_games.making(env if isinstance(env, str) else ""),
        ):
            self.env: Any = env if self._make is None else self._make()
        self._is_bare = isinstance(env, str)
        self.is_built_like_training = False  # a trial says so, and all of its wrappers' attributes are then copied
        if not isinstance(self.env, gym.Env):
            raise InputError(f"env: validation needs one Gymnasium environment, not a {type(self.env).__name__}.")
        self._asked_unit = unit
        self._states = {name: as_observation(self.env, name, state) for name, state in (states or {}).items()}
        self.tape = Tape()
        self.history: list[dict[str, float]] = []
        self.training_episodes: list[tuple[int, float, int]] = []
        self.best: dict[str, float] | None = None
        self.best_weights: dict[str, np.ndarray] = {}
        self.final_weights: dict[str, np.ndarray] = {}
        self.best_wrapper_state: State = []
        self.final_wrapper_state: State = []
        self._episode_starts: dict[TaskRewards, int] = {}  # the step, for each training environment with wrappers

    def _follow_training_env(self) -> None:
        """Give validation the task that training has, and the state of its wrappers."""
        copies, self._followed = copies_in(self.training_env), self.training_env
        if any(each.unwrapped is self.env.unwrapped for each in copies):
            raise InputError(
                "env: validation needs an environment of its own, or it would cut training episodes short."
            )
        if not copies and any(self.training_env.env_is_wrapped(NormalizeObservation)):
            raise InputError("env: validation cannot read NormalizeObservation in another process. Use VecNormalize.")
        if copies and self._is_bare:
            self.env = wrapped_like(copies[0], self.env, self.model)
        self._player = Player(self.model, self.env, self.tape)
        if copies and not self.is_built_like_training:
            copy_drawn_task(copies[0].unwrapped, self.env.unwrapped, self._make)
        self._mirror = Mirror(copies[0], self.env, self.is_built_like_training) if copies else None
        tasks, step = list(filter(None, map(TaskRewards.inside, copies))), self.model.num_timesteps
        self._episode_starts = {task: min(self._episode_starts.get(task, step), step) for task in tasks}
        for task in tasks:
            task.finished.clear()

    def _wrapper_state(self) -> State:
        return [] if self._mirror is None else self._mirror.state()

    def _on_training_start(self) -> None:
        refuse_own_vector_wrappers(self.model)
        self.probes.check(self.model)
        self._follow_training_env()
        budget_unit, budget = budget_of(self.model)
        self._unit = self._asked_unit or budget_unit
        if self.settings.every is None and self._unit != budget_unit:
            raise InputError(f"every: give it, since the budget is not in {self._unit}.")
        self._every = validation_interval(self.settings.every, budget)
        self._seed = np.random.SeedSequence().entropy if self.model.seed is None else self.model.seed
        self._due = 0
        step = self.model.num_timesteps
        if self._has_validated(step):  # training continues from the last validation
            self._due = (self._position(step) // self._every + 1) * self._every
        self.on_pause(step)

    def _has_validated(self, step: int) -> bool:
        return bool(self.history) and self.history[-1]["step"] == step

    def _position(self, step: int) -> int:
        return self.model._episode_num if self._unit == "episodes" else step

    def next_pause(self) -> tuple[int, int]:
        return (NEVER, self._due) if self._unit == "episodes" else (self._due, NEVER)

    def on_pause(self, step: int) -> None:
        if self._position(step) >= self._due:
            self._due = (self._position(step) // self._every + 1) * self._every
            self._validate(step)

    def on_episodes(self, last_steps: list[int], returns: list[float], lengths: list[int]) -> None:
        if self.training_env is not self._followed:
            self._follow_training_env()
        if not self._episode_starts:
            self.training_episodes += zip(last_steps, returns, lengths, strict=True)
        step = self.model.num_timesteps
        for task, start in self._episode_starts.items():
            if task.finished:  # a wrapper may have reset it more than once
                self.training_episodes.append((step, round(task.finished[0], 6), (step - start) // self.model.n_envs))
                task.finished.clear()
                self._episode_starts[task] = step

    def _on_training_end(self) -> None:
        step = self.model.num_timesteps
        # SB3 finishes its rollout past a step budget. A second point so close would count twice in the final return.
        if not self._has_validated(step) and self.history[-1]["step"] < self.model._total_timesteps:
            self._validate(step)
        self.final_weights, self.final_wrapper_state = weights_of(self.model), self._wrapper_state()

    def _probe(self) -> dict[str, float]:
        seed = int(self._seed) % 2**31  # type: ignore[arg-type]
        if self._probe_states is None or self._player.wrapper_state:  # the same states, as the wrappers now show them
            self._probe_states = self._player.random_states(STATES, seed)
        if self.tape.script is not None:
            return {}
        with self._player.bound() as learner:
            may_draw = self.probes.own or learner is None or learner.compiled is None
        with private_randomness(seed if may_draw else None):
            return self.probes.measure(self.model, self._probe_states)

    def _validate(self, step: int) -> None:
        # Keyed by position, so that a validation gives the same numbers however many came before it.
        key = [self._seed, Purpose.VALIDATION, self._position(step)]
        self._player.wrapper_state = self._wrapper_state()
        measured = self._player.measure(self.settings.episodes, self.settings.epsilon, key)  # type: ignore[arg-type]
        if self._states:
            values = self._player.q_values(list(self._states.values())).max(axis=1)
            measured |= {f"q_{name}": float(value) for name, value in zip(self._states, values, strict=True)}
        if self.probes.names:
            measured |= self._probe()
        row = {"episode": self.model._episode_num, "step": step, "updates": self.model._n_updates, **measured}
        self.history.append(row)
        if self.best is None or row["return"] > self.best["return"]:
            self.best, self.best_weights = row, weights_of(self.model)
            self.best_wrapper_state = self._player.wrapper_state
        for name, value in measured.items():
            self.logger.record(f"validation/{name}", value)
        self.logger.dump(step)
