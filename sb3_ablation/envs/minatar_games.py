"""What MinAtar's games need. The package is GPL, so it is optional and none of its code is here."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

import gymnasium as gym

from sb3_ablation.envs.wrapping import envs_within
from sb3_ablation.errors import InputError


def is_named(env: str) -> bool:
    return env.rpartition(":")[2].startswith("MinAtar/")


@contextmanager
def _seaborn_deferred() -> Iterator[None]:
    """MinAtar imports it only to draw, and it would cost each worker 100 MB and a second."""
    stand_in = ModuleType("seaborn")
    vars(stand_in)["color_palette"] = lambda *args: import_module("seaborn").color_palette(*args)
    sys.modules.setdefault("seaborn", stand_in)
    try:
        yield
    finally:
        if sys.modules["seaborn"] is stand_in:
            del sys.modules["seaborn"]


def register_for(env: str) -> None:
    if not is_named(env) or "MinAtar/Breakout-v0" in gym.registry:
        return
    try:
        with _seaborn_deferred():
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
