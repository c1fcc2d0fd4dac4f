"""Give a validation environment that a user made the task and the wrappers that training has."""

import copy
import inspect
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import VecEnvWrapper

from sb3_ablation.agent.known_code import is_library_class
from sb3_ablation.agent.randomness import private_randomness
from sb3_ablation.envs.wrapping import wrappers_of
from sb3_ablation.errors import InputError

# A task drawn from two possibilities comes out the same by chance half of the time.
_MOST_TRIES, _MOST_SECONDS = 12, 0.5
# The libraries' wrappers that change nothing that an agent sees or earns, or that the id has settled.
_NOT_COPIED = ("Monitor", "Record", "Render", "HumanRendering", "TimeLimit", "OrderEnforcing", "Passive", "TaskRewards")


def _origin(core: gym.Env) -> tuple[str, str] | None:
    spec = core.spec
    return None if spec is None else (spec.id, repr({"render_mode": None} | spec.kwargs | {"render_mode": None}))


def _contents(core: gym.Env) -> dict[str, bytes]:
    found = {}
    for name, value in vars(core).items():
        with suppress(Exception):  # a window or a lock, which is no part of a task
            found[name] = pickle.dumps(value)
    return found


def _drawn_attributes(make: Callable[[], gym.Env]) -> set[str]:
    started, seen = time.monotonic(), list[dict[str, bytes]]()
    while len(seen) < 2 or (len(seen) < _MOST_TRIES and time.monotonic() - started < _MOST_SECONDS):
        with private_randomness(len(seen)):
            seen.append(_contents(make().unwrapped))
    return {name for name in seen[0] if len({each.get(name) for each in seen}) > 1}


def copy_drawn_task(source: gym.Env, target: gym.Env, make: Callable[[], gym.Env] | None) -> None:
    """For cores that were made alike by a constructor that draws its task, such as a maze. `make` made `target`."""
    origins = {_origin(source), _origin(target)} - {None}
    if type(source) is not type(target) or is_library_class(type(target)) or len(origins) > 1:
        return
    if make is None and target.spec is not None:
        make = target.spec.make
    elif make is None and not inspect.signature(type(target)).parameters:
        make = type(target)
    for name in _drawn_attributes(make) & vars(source).keys() if make else ():
        vars(target)[name] = copy.deepcopy(vars(source)[name], {id(source): target})


def wrapped_like(training: gym.Env, env: gym.Env, model: DQN) -> gym.Env:
    """`env`, which an id made, inside copies of the wrappers that were put round the training environment."""
    own = set(map(type, wrappers_of(env)))
    for wrapper in reversed(wrappers_of(training)):
        kind = type(wrapper)
        if kind not in own and not (is_library_class(kind) and kind.__name__.startswith(_NOT_COPIED)):
            try:
                env = copy.deepcopy(wrapper, {id(wrapper.env): env, id(model): model})
            except (TypeError, copy.Error) as error:
                raise InputError(
                    f"env: the training wrapper {kind.__name__} cannot be copied ({error}). Pass validation an "
                    "environment that is wrapped alike."
                ) from None
    return env


def refuse_own_vector_wrappers(model: DQN) -> None:
    """Validation plays one Gymnasium environment, round which they cannot be put."""
    env: Any = model.env
    while isinstance(env, VecEnvWrapper) and is_library_class(type(env)):
        env = env.venv
    if isinstance(env, VecEnvWrapper) and None in (inner := vars(env.unwrapped).get("buf_obs", {})):
        seen: Any = model._last_obs if model.get_vec_normalize_env() is None else model._last_original_obs
        if np.shape(seen) == inner[None].shape and not np.array_equal(seen, inner[None]):
            raise InputError(
                f"env: {type(env).__name__} changes the observations, and validation cannot use a VecEnvWrapper. "
                "Write it as a Gymnasium wrapper."
            )
