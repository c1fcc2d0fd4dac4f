"""Build a trial's environment from its settings."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from sb3_ablation.envs import counterexample as counterexample  # registers itself
from sb3_ablation.envs.names import import_name
from sb3_ablation.errors import InputError, suggestion
from sb3_ablation.settings import TrialSettings

# The time limit of an environment that has none, so that neither an episode budget nor a validation can hang.
DEFAULT_TIME_LIMIT = 10_000


def find_spec(env: str) -> EnvSpec:
    """The registration of `Env-v0`, `Env` (its newest version) or `module:Env-v0`."""
    module, _, env_id = env.rpartition(":")
    if module:
        import_name(f"{module}:")
    try:
        namespace, name, version = parse_env_id(env_id)
        return gym.spec(
            get_env_id(namespace, name, find_highest_version(namespace, name) if version is None else version)
        )
    except gym.error.Error:
        hint = suggestion(env_id, gym.registry) or " If a module registers it, write module:Env-v0."
        raise InputError(f"env: {env} is not a registered environment.{hint}") from None


def wrapper_calls(settings: TrialSettings) -> list[tuple[str, dict[str, Any]]]:
    entries: list[dict[str, Any]] = [{each: {}} if isinstance(each, str) else each for each in settings.wrappers]
    return [call for entry in entries for call in entry.items()]


def make_env(settings: TrialSettings, **more_kwargs: Any) -> gym.Env:
    spec = find_spec(settings.env)
    limit = settings.max_episode_steps or spec.max_episode_steps or DEFAULT_TIME_LIMIT
    env = gym.make(spec.id, **{"max_episode_steps": limit, **settings.env_kwargs, **more_kwargs})
    for name, kwargs in wrapper_calls(settings):
        env = import_name(name)(env, **kwargs)
    return _in_spaces_that_sb3_takes(env)


def _in_spaces_that_sb3_takes(env: gym.Env) -> gym.Env:
    observations, actions = env.observation_space, env.action_space
    if isinstance(actions, spaces.Discrete) and actions.start != 0:
        env = wrappers.TransformAction(env, lambda action: action + actions.start, spaces.Discrete(actions.n))
    if isinstance(observations, spaces.Discrete) and observations.start != 0:
        return wrappers.TransformObservation(
            env, lambda state: state - observations.start, spaces.Discrete(observations.n)
        )
    parts = observations.spaces.values() if isinstance(observations, spaces.Dict) else ()
    if isinstance(observations, spaces.Tuple) or any(isinstance(part, spaces.Dict | spaces.Tuple) for part in parts):
        return wrappers.FlattenObservation(env)
    return env


def as_observation(env: gym.Env, name: str, state: Any) -> Any:
    """A state that the user wrote down, as the environment would give it."""

    def convert(space: spaces.Space, value: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: convert(part, value[key]) for key, part in space.items()}
        array = np.asarray(value, space.dtype).reshape(space.shape or ())
        if isinstance(space, spaces.Discrete) and not space.contains(array):
            raise ValueError
        return array

    try:
        return convert(env.observation_space, state)
    except (ValueError, TypeError, KeyError):
        raise InputError(f"validation.states.{name}: is not an observation of {env.observation_space}.") from None
