"""One digest of all that some objects hold, however deep, to prove that a resumed trial is where it was."""

import hashlib
import io
import logging
import random
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from enum import Enum
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from numba.core.dispatcher import Dispatcher

from sb3_ablation.agent.known_code import is_library_class
from sb3_ablation.agent.wrapper_state import attributes_in

# The libraries' clocks, and their views of the latest step. No training depends on them.
_INCIDENTAL = {
    "t_start",
    "episode_times",
    "episode_start_time",
    "time_queue",
    "buf_infos",
    "locals",
    "globals",
    "training",
}
_SCALARS = (
    bool | int | float | complex | str | bytes | range | slice | Enum | np.dtype | torch.dtype | torch.device | None
)


class Opaque(Exception):
    """Something holds state that cannot be read."""


class _Walk:
    def __init__(self, modules: Collection[str], left_out: Iterable[object], trusts_c: bool) -> None:
        self.digest, self._modules, self._trusts_c = hashlib.sha256(), modules, trusts_c
        self._sharers: dict[int, int] = {}
        self._seen = {id(each): (-1, each) for each in left_out}  # while an object lives, no other can have its id

    def add(self, thing: Any) -> None:
        self.digest.update(type(thing).__qualname__.encode())
        if isinstance(thing, _SCALARS):
            self.digest.update(f"{thing!r},".encode())
        elif id(thing) in self._seen:
            self.digest.update(b"@%d," % self._seen[id(thing)][0])
        else:
            if not isinstance(
                thing, tuple | frozenset | np.generic
            ):  # whether two of those are one makes no difference
                self._seen[id(thing)] = len(self._seen), thing
            for part in self._parts(thing):
                self.add(part)
            self.digest.update(b")")

    def _first_to_share(self, array: Any) -> int:
        """A restored copy has the values of a view, and would not follow it afterwards."""
        while isinstance(array.base, np.ndarray):
            array = array.base
        if not isinstance(array, np.ndarray):
            return -1
        memory = array.base.untyped_storage().data_ptr() if torch.is_tensor(array.base) else array.ctypes.data
        return self._sharers.setdefault(memory, len(self._seen))

    def _parts(self, thing: Any) -> Iterable[Any]:
        match thing:
            case np.ndarray() | np.generic() if not thing.dtype.hasobject:
                self.digest.update(np.ascontiguousarray(thing).data)
                return thing.dtype, thing.shape, self._first_to_share(thing)
            case torch.Tensor():
                return thing.detach().numpy(), thing.requires_grad, thing.grad if thing.is_leaf else None
            case set() | frozenset():
                return sorted(thing, key=repr)
            case dict() | MappingProxyType():
                return [part for item in thing.items() for part in item]
            case list() | tuple() | deque():
                return thing
            case np.random.Generator():
                return [repr(thing.bit_generator.state)]
            case np.random.RandomState() | random.Random():
                return [thing.getstate() if isinstance(thing, random.Random) else thing.get_state()]
            case logging.Logger():
                return [thing.name]
        return self._parts_of_code(thing)

    def _parts_of_code(self, thing: Any) -> Iterable[Any]:
        match thing := getattr(thing, "py_func", thing) if isinstance(thing, Dispatcher) else thing:
            case ModuleType() | type():
                is_own = getattr(thing, "__module__", thing.__name__) in self._modules
                members = [each for each in vars(thing).items() if is_own and not each[0].startswith(("__", "_abc"))]
                return thing.__name__, *members
            case FunctionType():
                held = [each.cell_contents for each in thing.__closure__ or ()], thing.__defaults__, vars(thing)
                return thing.__qualname__, *(held if thing.__module__ in self._modules else ())
            case MethodType():
                return thing.__self__, thing.__func__
            case Iterator() | io.IOBase():
                raise Opaque
            case CodeType() | property() | staticmethod() | classmethod():
                return ()
        if attributes := attributes_in(thing):
            is_library = any(map(is_library_class, type(thing).__mro__))
            return [each for each in sorted(attributes.items()) if not (is_library and each[0] in _INCIDENTAL)]
        try:
            return () if hasattr(thing, "__dict__") or callable(thing) else [thing.__reduce_ex__(2)]
        except Exception:  # each C type refuses in its own way
            if not self._trusts_c:
                raise Opaque from None
            return ()


def fingerprint(things: Iterable[object], modules: Collection[str], left_out: Iterable[object], trusts_c: bool) -> str:
    """`modules` names the user's, whose globals and classes count. With `trusts_c`, C objects need not be readable."""
    walk = _Walk(modules, left_out, trusts_c)
    walk.add(list(things))
    return walk.digest.hexdigest()
