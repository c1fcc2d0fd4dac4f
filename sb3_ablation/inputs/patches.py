"""What importing a user's modules changes in the libraries, so that it holds for their own trials alone."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium as gym

_LIBRARIES = ("gymnasium", "stable_baselines3", "torch.nn", "torch.optim", "sb3_ablation.agent", "sb3_ablation.envs")
_ABSENT = object()


class Patch(NamedTuple):
    owner: Any  # a dictionary or a class
    name: str
    before: Any
    after: Any

    def set(self, value: Any) -> None:
        if isinstance(self.owner, type):
            delattr(self.owner, self.name) if value is _ABSENT else setattr(self.owner, self.name, value)
        elif value is _ABSENT:
            self.owner.pop(self.name, None)
        else:
            self.owner[self.name] = value


def _owners() -> Iterator[Any]:
    for family in ("classic_control", "toy_text"):  # or the user's import would load and patch them in one go
        import_module(f"gymnasium.envs.{family}")
    yield gym.registry
    for spec in gym.registry.values():
        yield from (vars(spec), spec.kwargs)
    for name, module in list(sys.modules.items()):
        if name.startswith(_LIBRARIES):
            yield vars(module)
            yield from (each for each in vars(module).values() if isinstance(each, type) and each.__module__ == name)


def _contents(owner: Any) -> Any:
    return vars(owner) if isinstance(owner, type) else owner


def _home(value: Any) -> str:
    """The module that a function, a class or a registered environment comes from."""
    if isinstance(value, gym.envs.registration.EnvSpec):
        value = value.entry_point
        if isinstance(value, str):
            return value.partition(":")[0]
    return getattr(value, "__module__", None) or "" if callable(value) else ""


@contextmanager
def noting_patches(patches: list[Patch], is_installed: Callable[[str], bool]) -> Iterator[None]:
    """An installed package's changes are left out, since it would not be imported again to make them."""
    before = [(owner, dict(_contents(owner))) for owner in _owners()]
    try:
        yield
    finally:
        for owner, old in before:
            new = _contents(owner)
            for name in old.keys() | new.keys():
                was, now = old.get(name, _ABSENT), new.get(name, _ABSENT)
                if was is not now and not isinstance(now, ModuleType) and not is_installed(_home(now)):
                    patches.append(Patch(owner, name, was, now))
