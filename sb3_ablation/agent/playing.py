"""Play episodes without learning, and measure their returns and Q-values."""

import copy
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import flatdim
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork

from sb3_ablation.agent import wrapper_state
from sb3_ablation.agent.classic_control import ClassicControl, recognise
from sb3_ablation.agent.compiled.cache import load_kernels
from sb3_ablation.agent.dqn import AblationDQN
from sb3_ablation.agent.known_code import NotCompilable, is_library_class, replaced_methods
from sb3_ablation.agent.learner import Learner
from sb3_ablation.agent.randomness import Purpose, private_randomness
from sb3_ablation.agent.routes import own_methods, samples_its_own_way
from sb3_ablation.agent.torch_network import as_the_model_sees_it, torch_q_values
from sb3_ablation.envs.minatar_games import forget_last_action
from sb3_ablation.envs.spaces import form_of
from sb3_ablation.envs.wrapping import TaskRewards, envs_within, with_time_limit
from sb3_ablation.errors import InputError

_STEPS_AT_ONCE = 1024
_MASKED = 1e4
Watch = Callable[[np.ndarray, int], bool]


class Episode(NamedTuple):
    q: np.ndarray  # (steps, actions), in each state where the agent acted
    actions: np.ndarray
    values: np.ndarray  # the Q of the action that the agent prefers, whether or not it explored
    rewards: np.ndarray  # in the agent's units, until the first step that it takes for an end
    earned: float  # the task's own return


@dataclass
class Tape:
    """The actions that were played in Python. Those of a `script` are played in place of the agent's own."""

    actions: array = field(default_factory=lambda: array("I"))
    script: Iterator[int] | None = None


def _start_q(episode: Episode) -> float:
    """The Q of the first action; of the preferred one if exploration took an action that a huge negative Q masks."""
    taken, preferred = episode.q[0, episode.actions[0]], episode.values[0]
    return preferred if float(taken) < -_MASKED * max(abs(float(preferred)), 1) else taken


def _chooses_its_own_way(model: DQN) -> bool:
    if not isinstance(model.policy, DQNPolicy) or not isinstance(model.policy.q_net, QNetwork):
        return True
    replaced = {
        *own_methods(model),
        *replaced_methods(model.policy, DQNPolicy),
        *replaced_methods(model.policy.q_net, QNetwork),
    }
    return not replaced.isdisjoint(["predict", "_predict"]) or samples_its_own_way(model.action_space)


class Player:
    """Plays a DQN, stock or ours, in an environment of its own. Each episode starts from `wrapper_state`."""

    def __init__(self, model: DQN, env: gym.Env, tape: Tape | None = None) -> None:
        for what in ("observation", "action"):
            ours, theirs = getattr(model, f"{what}_space"), getattr(env, f"{what}_space")
            if form_of(ours) != form_of(theirs):
                raise InputError(f"env: its {what}s are {theirs}, and the model's are {ours}.")
        self._model, self._kernels, self._tape = model, load_kernels(), tape or Tape()
        self._task, self._env = TaskRewards.inside(env), with_time_limit(env)
        self.wrapper_state: wrapper_state.State = []
        self._may_draw_task = not all(
            is_library_class(type(each)) for each in envs_within(env) if each is each.unwrapped
        )
        if self._may_draw_task:  # at its first or its seeded reset, of which training has one
            with private_randomness(model.seed or 0):
                self._env.reset(seed=model.seed)

    def _reset(self, seed: int) -> Any:
        forget_last_action(self._env)
        if not self._may_draw_task:
            return self._env.reset(seed=seed)[0]
        for each in envs_within(self._env):
            each.np_random = np.random.default_rng(seed)
        return self._env.reset()[0]

    def bound(self) -> Any:
        """Several calls inside this block share one binding of the network."""
        return self._model.bound() if isinstance(self._model, AblationDQN) else nullcontext()

    def _q_function(self, learner: Learner | None) -> Callable[[Any], np.ndarray]:
        return partial(torch_q_values, self._model) if learner is None else learner.network.q_values

    def q_values(self, observations: Sequence[Any]) -> np.ndarray:
        with self.bound() as learner, private_randomness(None if learner and learner.compiled else 0):
            return np.array(list(map(self._q_function(learner), observations)))

    def _compiled_env(self, learner: Learner | None) -> ClassicControl | None:
        if learner is not None and learner.compiled is not None and learner.model.engine == "auto":
            with suppress(NotCompilable):
                control = recognise(self._env)
                return control if control.monitor is None else None
        return None

    def play(self, count: int, epsilon: float, key: Sequence[int], watch: Watch | None = None) -> Iterator[Episode]:
        """Play `count` episodes whose randomness depends on `key` alone.

        `watch` sees each step's Q-values and action, and ends the episode by returning False.
        """
        with self.bound() as learner:
            is_plain = learner is not None and learner.compiled is not None and learner.agent["rule"]["collects"]
            by_predict = not is_plain and _chooses_its_own_way(self._model)
            control = None if watch or by_predict else self._compiled_env(learner)
            for words in np.random.SeedSequence(key).generate_state(2 * count, np.uint64).reshape(count, 2):
                seed, stream = int(words[0]), words[1:]
                if control is not None:
                    yield self._play_compiled(learner, control, seed, stream, epsilon)
                    continue
                with private_randomness(seed), self._model_in_this_env(seed) if by_predict else nullcontext():
                    episode = self._play(self._q_function(learner), by_predict, seed, stream, epsilon, watch)
                yield episode

    def _play_compiled(
        self, learner: Learner, control: ClassicControl, seed: int, stream: np.ndarray, epsilon: float
    ) -> Episode:
        assert learner.compiled is not None
        learner.compiled.next_observation[...] = control.core.reset(seed=seed % 2**31)[0]
        parts, left, terminated = [], control.max_steps, False
        while left > 0 and not terminated:
            size = min(left, _STEPS_AT_ONCE)
            arrays = np.empty((size, learner.n_actions), np.float32), np.empty(size, np.int64), np.empty(size)
            length, terminated = self._kernels.play(
                learner.address, control.task, control.state(), stream, epsilon, *arrays
            )
            parts.append([each[:length] for each in arrays])
            left -= length
        q, actions, rewards = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        return Episode(q, actions, q.max(axis=1), rewards, rewards.sum())

    @contextmanager
    def _model_in_this_env(self, seed: int) -> Iterator[None]:
        """A `predict` or a `sample` of the user's may look at the model's environment, for a mask of legal actions."""
        attributes, own_space = vars(self._model), self._env.action_space
        before = {name: attributes[name] for name in ("env", "action_space", "exploration_rate")}
        space = own_space if samples_its_own_way(own_space) else copy.copy(self._model.action_space)
        space.seed(seed % 2**31)
        attributes.update(env=DummyVecEnv([lambda: self._env]), action_space=space)
        try:
            yield
        finally:
            attributes.update(before)

    def _predict(self, observation: Any, explores: bool) -> np.int64:
        seen = as_the_model_sees_it(self._model, observation)
        batch = {key: np.array([part]) for key, part in seen.items()} if isinstance(seen, dict) else np.array([seen])
        vars(self._model)["exploration_rate"] = float(explores)
        return np.ravel(self._model.predict(batch, deterministic=not explores)[0])[0]

    def _play(
        self,
        q_values: Callable[[Any], np.ndarray],
        by_predict: bool,
        seed: int,
        stream: np.ndarray,
        epsilon: float,
        watch: Watch | None,
    ) -> Episode:
        env, task, steps, first_end = self._env, self._task, [], 0
        wrapper_state.restore(env, self.wrapper_state)
        observation = self._reset(seed % 2**31)
        while True:
            q = q_values(observation)
            preferred = self._predict(observation, False) if by_predict else q.argmax()
            if (random := self._kernels.explore(stream, epsilon, len(q))) < 0:
                action = preferred
            else:
                action = self._predict(observation, True) if by_predict else np.int64(random)
            if self._tape.script is not None:
                action = np.int64(next(self._tape.script))
            self._tape.actions.append(action)
            stopped = watch is not None and not watch(q, int(action))
            observation, reward, terminated, truncated, _ = env.step(action)
            steps.append((q, action, q[preferred], float(reward)))
            if terminated or truncated or stopped:
                first_end, earned = first_end or len(steps), 0.0 if task is None else task.earned
                if task is None or task.is_over or truncated or stopped:
                    break
                # A wrapper has ended the episode. If that was only a life, a reset leaves the task running.
                task.finished.clear()
                observation = env.reset()[0]
                if task.finished:
                    break
        q, actions, values, rewards = map(np.array, zip(*steps, strict=True))
        normaliser = self._model.get_vec_normalize_env()
        own_units = rewards if normaliser is None else normaliser.normalize_reward(rewards)
        return Episode(q, actions, values, own_units[:first_end], rewards.sum() if task is None else earned)

    def random_states(self, count: int, seed: int) -> Any:
        """A batch of the observations that random play meets."""
        seen, stream = list[Any](), np.random.SeedSequence([seed, Purpose.PROBES]).generate_state(1, np.uint64)
        nothing, by_predict = np.zeros(flatdim(self._env.action_space), np.float32), _chooses_its_own_way(self._model)

        def note(observation: Any) -> np.ndarray:
            seen.append(copy.deepcopy(observation) if isinstance(observation, dict) else np.array(observation))
            return nothing

        with private_randomness(seed), self._model_in_this_env(seed) if by_predict else nullcontext():
            while len(seen) < count:
                self._play(note, by_predict, int(stream[0]), stream, 1.0, lambda *_: len(seen) < count)
        return (
            {key: np.array([each[key] for each in seen]) for key in seen[0]}
            if isinstance(seen[0], dict)
            else np.array(seen)
        )

    def measure(self, count: int, epsilon: float, key: Sequence[int]) -> dict[str, float]:
        """Means over `count` episodes, and the extremes of Q. A NaN anywhere shows in the result."""
        rows = [
            (
                episode.earned,
                len(episode.actions),
                _start_q(episode),
                (episode.rewards * self._model.gamma ** np.arange(len(episode.rewards))).sum(),
                episode.values.max(),
                episode.q.min(),
                episode.values.min(),
            )
            for episode in self.play(count, epsilon, key)
        ]
        table = np.array(rows, dtype=float)
        with np.errstate(invalid="ignore", over="ignore"):
            scale = 2.0 ** count.bit_length()  # exact, and it keeps a sum of the largest floats finite
            means = ((table[:, :4] / scale).sum(axis=0) / count * scale).tolist()
        extremes = table[:, 4].max().item(), *table[:, 5:].min(axis=0).tolist()
        names = ("return", "length", "start_q", "discounted_return", "max_q", "min_q", "min_acted_q")
        return dict(zip(names, (*means, *extremes), strict=True))
