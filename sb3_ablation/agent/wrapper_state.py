"""What wrappers learn in training, such as running statistics, as plain data for validation and for the disk."""

import base64
import sys
from collections import deque
from collections.abc import Sequence
from functools import reduce
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_ablation.agent.known_code import is_library_class
from sb3_ablation.envs.wrapping import wrappers_of
from sb3_ablation.errors import InputError

# The attributes of each wrapper that can have state, from the outermost in. It is JSON, and names no code to run.
State = list[dict[str, Any]]

_SCALARS = bool | int | float | str | None
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_DEEPEST = 8
_NOT_STATE = gym.Env | gym.Space | BaseAlgorithm | type


class _NotData(Exception):
    pass


def _pack(value: Any, depth: int) -> Any:
    if depth > _DEEPEST or isinstance(value, _NOT_STATE):
        raise _NotData
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        data = base64.b64encode(value.tobytes()).decode()
        return ["array" if isinstance(value, np.ndarray) else "number", value.dtype.str, list(value.shape), data]
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, bytes):
        return ["bytes", base64.b64encode(value).decode()]
    if isinstance(value, torch.Tensor):
        return ["tensor", _pack(value.detach().cpu().numpy(), depth)]
    if isinstance(value, torch.nn.Module):
        return ["module", _pack(value.state_dict(), depth)]
    if isinstance(value, dict):
        return ["dict", [[_pack(key, depth + 1), _pack(part, depth + 1)] for key, part in value.items()]]
    if type(value) in _SEQUENCES.values():
        return [type(value).__name__, [_pack(each, depth + 1) for each in value], getattr(value, "maxlen", None)]
    kind, home = type(value), type(value).__module__.partition(".")[0]
    is_plumbing = home in sys.stdlib_module_names or (is_library_class(kind) and kind.__name__ != "RunningMeanStd")
    if is_plumbing or not hasattr(value, "__dict__"):
        raise _NotData
    return ["object", kind.__module__, kind.__qualname__, _attributes(value, depth + 1)]


def _attributes(thing: object, depth: int = 0) -> dict[str, Any]:
    packed = {}
    for name, value in vars(thing).items():
        try:
            packed[name] = _pack(value, depth)
        except _NotData:  # a function, a generator or a file, which the other environment has of its own
            continue
    return packed


def _unpack(packed: Any, existing: Any = None) -> Any:
    match packed:
        case ["array" | "number" as kind, dtype, shape, data]:
            array = np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()
            return array if kind == "array" else array[()]
        case ["bytes", data]:
            return base64.b64decode(data)
        case ["tensor", array]:
            return torch.from_numpy(_unpack(array))
        case ["module", weights]:
            existing.load_state_dict(_unpack(weights))
            return existing
        case ["dict", items]:
            restored = existing.copy() if isinstance(existing, dict) else {}  # a defaultdict or a Counter stays one
            before = dict(restored)
            restored.clear()
            for key, part in items:
                key = _unpack(key)
                restored[key] = _unpack(part, before.get(key))
            return restored
        case ["object", module, name, attributes]:
            kind = reduce(getattr, name.split("."), sys.modules[module]) if existing is None else type(existing)
            return _restore(object.__new__(kind) if existing is None else existing, attributes)  # type: ignore[arg-type]
        case [kind, items, longest]:
            earlier = (
                list(existing)
                if isinstance(existing, list | tuple) and len(existing) == len(items)
                else [None] * len(items)
            )
            values = map(_unpack, items, earlier)
            return deque(values, longest) if kind == "deque" else _SEQUENCES[kind](values)
    return packed


def _restore(thing: Any, attributes: dict[str, Any]) -> Any:
    vars(thing).update({name: _unpack(packed, vars(thing).get(name)) for name, packed in attributes.items()})
    return thing


def _normalises(wrapper: gym.Wrapper) -> bool:
    return "_update_running_mean" in vars(wrapper)


def stateful_wrappers(env: gym.Env) -> list[Any]:
    """The libraries' other wrappers forget everything at a reset."""
    return [each for each in wrappers_of(env) if _normalises(each) or not is_library_class(type(each))]


def capture(wrappers: Sequence[Any]) -> State:
    return [{} if each is None else _attributes(each) for each in wrappers]


def restore(env: gym.Env, state: State) -> None:
    """Give the environment's wrappers this state, and stop their running statistics from moving."""
    for wrapper, attributes in zip(stateful_wrappers(env), state, strict=False):
        _restore(wrapper, attributes)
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
