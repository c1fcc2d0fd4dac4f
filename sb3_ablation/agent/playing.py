"""Play episodes without learning, and measure their returns and Q-values."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit
from stable_baselines3 import DQN

from sb3_ablation.agent.architecture import NotCompilable
from sb3_ablation.agent.classic_control import ClassicControl, recognise, wrappers_of
from sb3_ablation.agent.compiled.cache import load_kernels
from sb3_ablation.agent.compiled_network import CompiledNetwork
from sb3_ablation.agent.dqn import AblationDQN
from sb3_ablation.agent.learner import Learner
from sb3_ablation.agent.torch_network import torch_q_values
from sb3_ablation.envs.making import DEFAULT_TIME_LIMIT


class Episode(NamedTuple):
    q: np.ndarray  # (steps, actions), in each state where the agent acted
    actions: np.ndarray
    rewards: np.ndarray


@contextmanager
def _private_global_randomness(seed: int) -> Iterator[None]:
    """Some environments draw from the global generators, which training must find as it left them."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


class Player:
    """Plays a DQN, stock or ours, in an environment of its own."""

    def __init__(self, model: DQN, env: gym.Env) -> None:
        self._model, self._kernels = model, load_kernels()
        self._env = (
            env if any(isinstance(each, TimeLimit) for each in wrappers_of(env)) else TimeLimit(env, DEFAULT_TIME_LIMIT)
        )
        self._control: ClassicControl | None = None
        if getattr(model, "engine", None) == "auto":
            with suppress(NotCompilable):
                self._control = recognise(env)

    def bound(self) -> Any:
        """Several calls inside this block share one binding of the network."""
        return self._model.bound() if isinstance(self._model, AblationDQN) else nullcontext()

    def _q_function(self, learner: Learner | None) -> Callable[[Any], np.ndarray]:
        return partial(torch_q_values, self._model) if learner is None else learner.network.q_values

    def q_values(self, observations: Sequence[Any]) -> np.ndarray:
        with self.bound() as learner:
            return np.array(list(map(self._q_function(learner), observations)))

    def play(
        self, count: int, epsilon: float, key: Sequence[int], watch: Callable[[np.ndarray, int], bool] | None = None
    ) -> Iterator[Episode]:
        """Play `count` episodes whose randomness depends on `key` alone.

        `watch` sees each step's Q-values and action, and ends the episode by returning False.
        """
        with self.bound() as learner:
            compiled = self._control and learner and isinstance(learner.network, CompiledNetwork) and not watch
            for words in np.random.SeedSequence(key).generate_state(2 * count, np.uint64).reshape(count, 2):
                if compiled:
                    yield self._play_compiled(learner, int(words[0]), words[1:], epsilon)
                else:
                    with _private_global_randomness(int(words[0])):
                        episode = self._play(self._q_function(learner), int(words[0]), words[1:], epsilon, watch)
                    yield episode

    def _play_compiled(self, learner: Learner, seed: int, stream: np.ndarray, epsilon: float) -> Episode:
        control, network = self._control, learner.network
        assert control is not None and isinstance(network, CompiledNetwork)
        network.next_observation[...] = control.core.reset(seed=seed % 2**31)[0]
        limit = control.max_steps
        arrays = np.empty((limit, learner.n_actions), np.float32), np.empty(limit, np.int64), np.empty(limit)
        length = self._kernels.play(learner.address, control.task, control.state(), stream, epsilon, *arrays)
        return Episode(*(array[:length] for array in arrays))

    def _play(
        self, q_values: Callable[[Any], np.ndarray], seed: int, stream: np.ndarray, epsilon: float, watch: Any
    ) -> Episode:
        observation, done, steps = self._env.reset(seed=seed % 2**31)[0], False, []
        while not done:
            q = q_values(observation)
            random_action = self._kernels.explore(stream, epsilon, len(q))
            action = q.argmax() if random_action < 0 else np.int64(random_action)
            stopped = watch is not None and not watch(q, int(action))
            observation, reward, terminated, truncated, _ = self._env.step(action)
            steps.append((q, action, float(reward)))
            done = terminated or truncated or stopped
        return Episode(*map(np.array, zip(*steps, strict=True)))

    def measure(self, count: int, epsilon: float, key: Sequence[int]) -> dict[str, float]:
        """Means over `count` episodes, and the extremes of Q. A NaN anywhere shows in the result."""
        rows = [
            (
                episode.rewards.sum(),
                len(episode.rewards),
                episode.q[0, episode.actions[0]],
                (episode.rewards * self._model.gamma ** np.arange(len(episode.rewards))).sum(),
                episode.q.max(),
                episode.q.min(),
            )
            for episode in self.play(count, epsilon, key)
        ]
        table = np.array(rows, dtype=float)
        with np.errstate(invalid="ignore"):
            means = (table[:, :4].sum(axis=0) / count).tolist()
        named = dict(zip(("return", "length", "start_q", "discounted_return"), means, strict=True))
        return {**named, "max_q": float(table[:, 4].max()), "min_q": float(table[:, 5].min())}
