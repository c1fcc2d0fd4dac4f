"""Looking into an environment's wrappers, and the wrappers that this package adds."""

import copy
from collections.abc import Iterator
from typing import Any, Self, SupportsFloat

import gymnasium as gym
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

# The time limit of an environment that has none, so that neither an episode budget nor a validation can hang.
DEFAULT_TIME_LIMIT = 10_000
_ADDED_BY_MAKE = (TimeLimit, OrderEnforcing, PassiveEnvChecker)

Outcome = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


def wrappers_of(env: gym.Env) -> list[Any]:
    """From the outermost in."""
    return [env, *wrappers_of(env.env)] if isinstance(env, gym.Wrapper) else []


def envs_within(env: gym.Env, depth: int = 3) -> Iterator[gym.Env]:
    """Its wrappers, its core, and likewise any environment that the core holds."""
    yield from (*wrappers_of(env), env.unwrapped)
    for value in vars(env.unwrapped).values() if depth else ():
        for each in value[:100] if isinstance(value, list | tuple) else [value]:
            if isinstance(each, gym.Env):
                yield from envs_within(each, depth - 1)


def copies_in(vector_env: Any) -> list[gym.Env]:
    """The environments of an SB3 VecEnv, if they are in this process."""
    return vars(vector_env.unwrapped).get("envs", [])


def time_limit_of(env: gym.Env) -> int | None:
    """That of the strictest TimeLimit, or an Atari game's own in frames."""
    limits = [each._max_episode_steps for each in wrappers_of(env) if isinstance(each, TimeLimit)]
    spec = env.unwrapped.spec
    return min(limits, default=spec and spec.kwargs.get("max_num_frames_per_episode")) or None


def with_time_limit(env: gym.Env) -> gym.Env:
    return env if time_limit_of(env) else TimeLimit(env, DEFAULT_TIME_LIMIT)


def every_copy_has_time_limit(vector_env: Any) -> bool:
    copies = copies_in(vector_env)
    return all(map(time_limit_of, copies) if copies else vector_env.env_is_wrapped(TimeLimit))


class KeepFinalObservation(gym.Wrapper):
    """DummyVecEnv resets before it copies an episode's last observation, whose array the environment may reuse."""

    def step(self, action: Any) -> Outcome:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return (
            copy.deepcopy(observation) if terminated or truncated else observation,
            reward,
            terminated,
            truncated,
            info,
        )


class TaskRewards(gym.Wrapper):
    """Adds up the task's own rewards, inside the wrappers that may scale them or end an episode at each life."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.earned, self.is_over = 0.0, False
        self.finished: list[float] = []  # the return before each reset

    def step(self, action: Any) -> Outcome:
        outcome = self.env.step(action)
        self.earned, self.is_over = self.earned + float(outcome[1]), outcome[2] or outcome[3]
        return outcome

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.finished.append(self.earned)
        self.earned, self.is_over = 0.0, False
        return self.env.reset(seed=seed, options=options)

    @classmethod
    def inside(cls, env: gym.Env) -> Self | None:
        """The one in `env`, which is put round what `gymnasium.make` built. None if nothing else wraps that."""
        wrappers = wrappers_of(env)
        if found := [each for each in wrappers if isinstance(each, cls)]:
            return found[0]
        outside = next(
            (index for index, each in enumerate(wrappers) if type(each) in _ADDED_BY_MAKE[1:]), len(wrappers)
        )
        outside -= outside > 0 and type(wrappers[outside - 1]) is TimeLimit
        registered = gym.registry.get(getattr(env.unwrapped.spec, "id", ""))
        outside -= len(registered.additional_wrappers) if registered else 0
        if all(
            type(each) in _ADDED_BY_MAKE or type(each).__name__ == "Monitor" for each in wrappers[: max(outside, 0)]
        ):
            return None
        wrappers[outside - 1].env = tally = cls(wrappers[outside - 1].env)
        return tally
