"""Follow a batch through a user's modules, to find the chain of layers that they are, if they are nothing more.

A `forward` of the user's is run on stand-ins. It must have no branch, and name nothing but its own submodules, torch,
and the operations below. It can then reach no state, and does the same every time.
"""

import builtins
import dis
import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from sb3_ablation.agent.known_code import NotCompilable, require_known

# Methods that build or describe a module, and that training never calls.
BUILDING = (
    "__init__", "_build", "make_q_net", "make_features_extractor", "_update_features_extractor", "init_weights",
    "_get_constructor_parameters", "reset_parameters", "extra_repr", "save", "load",
)  # fmt: skip
# These move values and change none, so applying them to the values' places shows all that they do.
_MOVES = {"permute", "transpose", "movedim", "moveaxis", "swapaxes", "reshape", "view", "flatten", "unflatten"}
_MOVES |= {"unsqueeze", "contiguous"}
_MOVING_MODULES = (nn.Flatten, nn.Unflatten, nn.Identity)
_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU, "leaky_relu": nn.LeakyReLU, "silu": nn.SiLU}
_NAMES = {*_MOVES, *_ACTIVATIONS, "gelu", "float", "shape", "size", "nn", "functional"}
_NAMESPACES = (torch, nn, nn.functional, len)
_BATCH = 3

# Is told a layer, and where in a row each of its inputs is. It returns the shape of the output.
AddLayer = Callable[[nn.Module, np.ndarray], tuple[int, ...]]


@cache
def _hook_names(attributes: tuple[str, ...]) -> list[str]:
    return [name for name in attributes if name.endswith("_hooks") and "state_dict" not in name]


def has_hooks(thing: object) -> bool:
    return any(map(vars(thing).get, _hook_names(tuple(vars(thing)))))


def require_module(module: Any, kind: type, what: str = "", harmless: tuple[str, ...] = ()) -> None:
    require_known(module, kind, what or f"the network's {type(module).__name__}", (*BUILDING, *harmless))
    if has_hooks(module) or module._compiled_call_impl is not None:
        raise NotCompilable("the network has hooks")


@lru_cache(maxsize=32)
def _places(shape: tuple[int, ...]) -> torch.Tensor:
    return torch.from_numpy(np.arange(_BATCH * math.prod(shape)).reshape(_BATCH, *shape))


class _Values:
    """Stands in for a tensor. It holds each value's place in the output of the `depth`-th layer."""

    def __init__(self, trace: "Trace", places: torch.Tensor, depth: int) -> None:
        self._trace, self.places, self.depth = trace, places, depth
        self.shape, self.size = places.shape, places.size

    def __len__(self) -> int:
        return len(self.places)

    def moved(self, move: Callable[[torch.Tensor], torch.Tensor]) -> "_Values":
        if (places := move(self.places)).dtype != self.places.dtype:
            raise TypeError
        return _Values(self._trace, places, self.depth)

    def _apply(self, name: str, function: Any, *args: Any, **kwargs: Any) -> "_Values":
        if name in _MOVES:
            return self.moved(lambda places: function(places, *args, **kwargs))
        return (
            self
            if name == "float"
            else self._trace.through({**_ACTIVATIONS, "gelu": nn.GELU}[name](*args, **kwargs), self)
        )

    def __getattr__(self, name: str) -> Any:
        return partial(self._apply, name, getattr(torch.Tensor, name))

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: Any, kwargs: Any = None) -> Any:
        return args[0]._apply(function.__name__, function, *args[1:], **(kwargs or {}))


@cache
def _globals_of(code: CodeType) -> frozenset[str] | None:
    """None if it branches, or writes anywhere but to its own variables."""
    steps = list(dis.get_instructions(code))
    writes = [each.opname for each in steps if each.opname.startswith(("STORE_", "DELETE_", "IMPORT_", "MAKE_"))]
    if (
        code.co_freevars
        or any(each.opcode in dis.hasjrel for each in steps)
        or any("FAST" not in each for each in writes)
    ):
        return None
    return frozenset(each.argval for each in steps if each.opname == "LOAD_GLOBAL")


def _is_plain(forward: Any, submodules: set[str]) -> bool:
    if type(forward) is not FunctionType or forward.__defaults__ or forward.__kwdefaults__:
        return False
    if (names := _globals_of(forward.__code__)) is None or set(forward.__code__.co_names) - names - submodules - _NAMES:
        return False
    named = (forward.__globals__.get(name, vars(builtins).get(name)) for name in names)
    return all(any(value is each for each in _NAMESPACES) for value in named)


class Trace:
    """`layers` are the classes that are passed to `add`. Every other module must lead to those."""

    def __init__(self, layers: tuple[type, ...], add: AddLayer) -> None:
        self._layers, self._add, self._depth = layers, add, 0

    def order_of(self, values: Any) -> np.ndarray:
        """For one row of the batch."""
        if not isinstance(values, _Values) or values.depth != self._depth:
            raise NotCompilable("the network is not one chain of layers")
        places = values.places.numpy()
        if values.places is _places(places.shape[1:]):
            return places[0]
        if (
            len(places) != _BATCH
            or (places.reshape(_BATCH, -1) - places[0].ravel() != np.arange(_BATCH)[:, None] * places[0].size).any()
        ):
            raise NotCompilable("the network mixes the rows of a batch")
        return places[0]

    def start(self, shape: tuple[int, ...]) -> _Values:
        return _Values(self, _places(shape), self._depth)

    def through(self, module: Any, values: _Values) -> _Values:
        kind = next(
            (each for each in (*self._layers, *_MOVING_MODULES, nn.Sequential) if isinstance(module, each)), None
        )
        if kind is None:
            return self._through_own(module, values)
        require_module(module, kind)
        if kind is nn.Sequential:
            for each in module:
                values = self.through(each, values)
            return values
        if kind in _MOVING_MODULES:
            return self._attempt(module, lambda: values.moved(module.forward))
        shape = self._add(module, self.order_of(values))
        self._depth += 1
        return self.start(shape)

    def _through_own(self, module: Any, values: _Values) -> _Values:
        forward = getattr(type(module), "forward", None)
        if "forward" in vars(module) or not _is_plain(forward, set(getattr(module, "_modules", ()))):
            raise NotCompilable(f"the network has a {type(module).__name__} where the kernels have none")
        require_module(module, nn.Module, harmless=("forward",))
        parts = {name: partial(self.through, getattr(module, name)) for name in module._modules}
        return self._attempt(module, lambda: type(module).forward(SimpleNamespace(**parts), values))

    def _attempt(self, module: nn.Module, step: Callable[[], Any]) -> _Values:
        try:
            if isinstance(values := step(), _Values):
                return values
        except (TypeError, ValueError, LookupError, AttributeError, RuntimeError):
            pass
        raise NotCompilable(f"the network's {type(module).__name__} does more than the kernels can")
