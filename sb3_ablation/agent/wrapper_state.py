"""What wrappers learn in training, such as running statistics, as plain data for validation and for the disk."""

import base64
import copy
import sys
from collections import deque
from collections.abc import Container, Sequence
from enum import Enum
from functools import reduce
from inspect import ismemberdescriptor
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_ablation.agent.known_code import is_library_class
from sb3_ablation.envs.wrapping import envs_within
from sb3_ablation.errors import InputError

# The attributes of each wrapper that can have state, from the outermost in. It is JSON, and names no code to run.
State = list[dict[str, Any]]

_SCALARS = bool | int | float | str | None
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_DEEPEST = 8
_NOT_STATE = gym.Env | gym.Space | BaseAlgorithm | type


class _NotData(Exception):
    pass


def pack(value: Any, depth: int = 0) -> Any:
    if depth > _DEEPEST or isinstance(value, _NOT_STATE):
        raise _NotData
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        data = base64.b64encode(value.tobytes()).decode()
        return ["array" if isinstance(value, np.ndarray) else "number", value.dtype.str, list(value.shape), data]
    kind, home = type(value), type(value).__module__.partition(".")[0]
    if isinstance(value, Enum):
        return ["member", kind.__module__, kind.__qualname__, value.name]
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, bytes):
        return ["bytes", base64.b64encode(value).decode()]
    if isinstance(value, torch.Tensor):
        return ["tensor", pack(value.detach().cpu().numpy(), depth)]
    if isinstance(value, torch.nn.Module):
        return ["module", pack(value.state_dict(), depth)]
    if isinstance(value, dict):
        return ["dict", [[pack(key, depth + 1), pack(part, depth + 1)] for key, part in value.items()]]
    if type(value) in _SEQUENCES.values():
        return [type(value).__name__, [pack(each, depth + 1) for each in value], getattr(value, "maxlen", None)]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return ["fields", kind.__module__, kind.__qualname__, pack(tuple(value), depth)]
    is_plumbing = home in sys.stdlib_module_names or (is_library_class(kind) and kind.__name__ != "RunningMeanStd")
    if (is_plumbing and kind is not SimpleNamespace) or not (hasattr(value, "__dict__") or _slots(value)):
        raise _NotData
    return ["object", kind.__module__, kind.__qualname__, pack_attributes(value, None, depth + 1)]


def _slots(thing: object) -> dict[str, Any]:
    names = (name for kind in type(thing).__mro__ for name, each in vars(kind).items() if ismemberdescriptor(each))
    return {name: getattr(thing, name) for name in names if hasattr(thing, name) and not name.startswith("__")}


def attributes_in(thing: object) -> dict[str, Any]:
    return getattr(thing, "__dict__", {}) | _slots(thing)


def pack_attributes(thing: object, names: Container[str] | None = None, depth: int = 0) -> dict[str, Any]:
    packed = {}
    for name, value in attributes_in(thing).items():
        try:
            if names is None or name in names:
                packed[name] = pack(value, depth)
        except _NotData:  # a function, a generator or a file, which the other environment has of its own
            continue
    return packed


def _class(module: str, name: str, existing: Any) -> Any:
    is_like = type(existing).__qualname__ == name
    return type(existing) if is_like else reduce(getattr, name.split("."), sys.modules[module])


def unpack(packed: Any, existing: Any = None) -> Any:
    match packed:
        case ["array" | "number" as kind, dtype, shape, data]:
            array = np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()
            return array if kind == "array" else array[()]
        case ["bytes", data]:
            return base64.b64decode(data)
        case ["tensor", array]:
            return torch.from_numpy(unpack(array))
        case ["module", weights]:
            existing.load_state_dict(unpack(weights))
            return existing
        case ["dict", items]:
            restored = existing.copy() if isinstance(existing, dict) else {}  # a defaultdict or a Counter stays one
            before = dict(restored)
            restored.clear()
            for key, part in items:
                key = unpack(key)
                restored[key] = unpack(part, before.get(key))
            return restored
        case ["object", module, name, attributes]:
            kind = _class(module, name, existing)
            # A copy, since the two environments may have been given one object.
            return restore_attributes(copy.copy(existing) if type(existing) is kind else kind.__new__(kind), attributes)
        case ["fields", module, name, values]:
            return tuple.__new__(_class(module, name, existing), unpack(values, existing))
        case ["member", module, name, member]:
            return _class(module, name, existing)[member]
        case [kind, items, longest]:
            earlier = (
                list(existing)
                if isinstance(existing, list | tuple) and len(existing) == len(items)
                else [None] * len(items)
            )
            values = map(unpack, items, earlier)
            return deque(values, longest) if kind == "deque" else _SEQUENCES[kind](values)
    return packed


def restore_attributes(thing: Any, attributes: dict[str, Any]) -> Any:
    existing = attributes_in(thing)
    for name, packed in attributes.items():
        object.__setattr__(thing, name, unpack(packed, existing.get(name)))
    return thing


def _normalises(wrapper: gym.Wrapper) -> bool:
    return "_update_running_mean" in vars(wrapper)


def stateful_wrappers(env: gym.Env) -> list[Any]:
    """The libraries' other wrappers forget everything at a reset."""
    wrappers = (each for each in envs_within(env) if isinstance(each, gym.Wrapper))
    return [each for each in wrappers if _normalises(each) or not is_library_class(type(each))]


def capture(wrappers: Sequence[Any]) -> State:
    return [{} if each is None else pack_attributes(each) for each in wrappers]


def restore(env: gym.Env, state: State) -> None:
    """Give the environment's wrappers this state, and stop their running statistics from moving."""
    for wrapper, attributes in zip(stateful_wrappers(env), state, strict=False):
        restore_attributes(wrapper, attributes)
        if _normalises(wrapper):
            wrapper._update_running_mean = False


class Mirror:
    """Reads a training environment's state, for a validation environment that has wrappers of the same classes.

    Unless the two were built alike, a number that training leaves unchanged is an option, and is not copied.
    """

    def __init__(self, training: gym.Env, validation: gym.Env, built_alike: bool) -> None:
        sources, targets = stateful_wrappers(training), stateful_wrappers(validation)
        self._sources: list[Any] = []
        for target in targets:
            self._sources.append(source := next((each for each in sources if type(each) is type(target)), None))
            sources = [each for each in sources if each is not source]
        if any(isinstance(each, NormalizeObservation) for each in sources):
            raise InputError("env: training has NormalizeObservation, so wrap the validation environment in it too.")
        self._options = [
            {}
            if built_alike
            else {
                name: value
                for name, value in theirs.items()
                if isinstance(value, _SCALARS) and own.get(name) is not None
            }
            for theirs, own in zip(capture(self._sources), capture(targets), strict=True)
        ]

    def state(self) -> State:
        return [
            {name: value for name, value in attributes.items() if name not in options or options[name] != value}
            for attributes, options in zip(capture(self._sources), self._options, strict=True)
        ]
