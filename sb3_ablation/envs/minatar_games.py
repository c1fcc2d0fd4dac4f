"""What MinAtar's games need. The package is GPL, so it is optional and none of its code is here."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import gymnasium as gym

from sb3_ablation.envs.wrapping import envs_within
from sb3_ablation.errors import InputError


def is_named(env: str) -> bool:
    return env.rpartition(":")[2].startswith("MinAtar/")


def register_for(env: str) -> None:
    """Only when one is named, since the package takes a second to import."""
    if not is_named(env) or "MinAtar/Breakout-v0" in gym.registry:
        return
    try:
        from minatar.gym import register_envs
    except ImportError:
        raise InputError(
            f"env: {env} needs MinAtar. Install it with `pip install minatar`, or the extra `minatar`."
        ) from None
    register_envs()


@contextmanager
def making(env: str) -> Iterator[None]:
    register_for(env)
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", ".*MinAtar.* is out of date"
        )  # -v0 is the published game; -v1 has fewer actions
        yield


def forget_last_action(env: gym.Env) -> None:
    """A sticky action outlasts even a seeded reset, so one episode could change the next."""
    for each in envs_within(env):
        if any(kind.__module__ == "minatar.gym" for kind in type(each).__mro__):
            vars(each)["game"].last_action = 0
