"""Build a trial's environment from its settings."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from sb3_ablation.envs import counterexample as counterexample  # registers itself
from sb3_ablation.envs import minatar_games
from sb3_ablation.envs.names import import_name
from sb3_ablation.envs.spaces import in_spaces_that_sb3_takes
from sb3_ablation.envs.wrapping import TaskRewards, with_time_limit
from sb3_ablation.errors import InputError, suggestion
from sb3_ablation.settings import TrialSettings, calls_in

# What importing each module registered, since two may register one id.
_registrations: WeakKeyDictionary[ModuleType, dict[str, EnvSpec]] = WeakKeyDictionary()


@contextmanager
def registering_again() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Overriding environment")
        yield


def import_registering(name: str) -> Any:
    """As `import_name`. Afterwards the ids that the module registers stand for its own environments."""
    before = dict(gym.registry)
    with registering_again():
        found = import_name(name)
    if isinstance(found, ModuleType):
        added = {env_id: spec for env_id, spec in gym.registry.items() if before.get(env_id) is not spec}
        gym.registry.update(_registrations.setdefault(found, added))
    return found


def find_spec(env: str) -> EnvSpec:
    """The registration of `Env-v0`, `Env` (its newest version) or `module:Env-v0`."""
    module, _, env_id = env.rpartition(":")
    minatar_games.register_for(env)
    own = _registrations[import_registering(f"{module}:")].values() if module else ()
    try:
        namespace, name, version = parse_env_id(env_id)
        if version is None:
            versions = [each.version for each in own if (each.namespace, each.name) == (namespace, name)]
            version = max(versions, key=lambda each: each or 0) if versions else find_highest_version(namespace, name)
        return gym.spec(get_env_id(namespace, name, version))
    except gym.error.Error:
        hint = suggestion(env_id, gym.registry) or " If a module registers it, write module:Env-v0."
        raise InputError(f"env: {env} is not a registered environment.{hint}") from None


def make_env(settings: TrialSettings, **more_kwargs: Any) -> gym.Env:
    keywords = {"max_episode_steps": settings.max_episode_steps, **settings.env_kwargs, **more_kwargs}
    with minatar_games.making(settings.env):
        env = gym.make(find_spec(settings.env), **keywords)
    if settings.wrappers:
        env = TaskRewards(env)
    for name, kwargs in calls_in(settings.wrappers):
        env = import_name(name)(env, **kwargs)
    return with_time_limit(in_spaces_that_sb3_takes(env))
