"""What a kind of layer declares."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from sb3_ablation.agent.compiled.products import padded
from sb3_ablation.agent.known_code import NotCompilable

Shapes = dict[str, tuple[int, int]]


@dataclass
class Layer:
    """One of torch's modules, as the kernels compute it."""

    kind: "Kind"
    fan_in: int
    shape: tuple[int, ...]  # of one row's output
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)  # by their names in PARAMETERS
    variety: int = 0  # these two mean what the kind says
    constant: float = 0.0
    geometry: Any = None
    is_first: bool = False
    rectifies: bool = False  # it does the work of the ReLU after it

    @property
    def units(self) -> int:
        return math.prod(self.shape)

    def slots(self) -> Shapes:
        """A noisy layer's sigmas are laid out as its means are."""
        means = self.kind.slots(self)
        return means | ({"weight_sigma": means["weights"], "bias_sigma": means["bias"]} if self.is_noisy else {})

    @property
    def is_noisy(self) -> bool:
        return "weight_sigma" in self.tensors

    def form(self) -> dict[str, Any]:
        return {**vars(self), "tensors": {name: tensor.shape for name, tensor in self.tensors.items()}}


@dataclass(frozen=True)
class Kind:
    """`forward(layer, parameters, rows, q)` fills `layer.output`, or `q` from the head on.

    `backward(layer, rows, agent)` writes the parameters' gradients, and carries `layer.delta` back to
    `layer.input_delta`. Both are plain functions, which `cache.py` compiles.
    """

    forward: Any
    backward: Any
    read: Callable[[Any, np.ndarray], dict[str, Any]]  # a Layer's fields, from a module and its inputs' places in a row
    slots: Callable[[Layer], Shapes] = lambda _: {}  # of its parameters, with their padding
    scratch: Callable[[Layer, int], Shapes] = lambda *_: {}  # for a batch of so many rows
    flags_rows: bool = False  # in `layer.active`, those of its weights that have a gradient
    mixes_units: bool = False  # or else its derivative is carried back in place
    # The part of a matrix's slot that has the shape of torch's tensor.
    view: Callable[[np.ndarray, tuple[int, ...]], np.ndarray] = lambda slot, shape: slot[: shape[0], : shape[1]]
    counts: Callable[[Layer, int], Shapes] = lambda *_: {}  # scratch of integers; layers share that of one name
    outputs: Callable[[Layer, int], tuple[int, int]] = lambda layer, rows: (rows, layer.units)
    tables: Callable[[Layer], dict[str, Any]] = lambda _: {}  # further fields of its record


def in_order(order: np.ndarray) -> tuple[int, ...]:
    """The shape of inputs that a layer takes as they lie in the row."""
    if (order.ravel() != np.arange(order.size)).any():
        raise NotCompilable("the network reorders values, other than for a convolution")
    return order.shape


def bias_of(module: Any, units: int) -> dict[str, torch.Tensor]:
    if module.bias is not None and module.bias.shape != (units,):
        raise NotCompilable(f"a layer of {units} units has a bias of shape {tuple(module.bias.shape)}")
    return {} if module.bias is None else {"bias": module.bias}


def require_as_released(module: Any, name: str, trials: Callable[[], list[Any]]) -> None:
    """`custom_policies` is there to be edited, so its code is tried and not trusted.

    A trial is the module's attributes, its input and its output.
    """
    kind: Any = next(each for each in reversed(type(module).__mro__) if each.__name__ == name)
    if not _passes(kind.forward, trials):
        raise NotCompilable(f"the network's {name} computes its own way")


@cache
def _passes(forward: Any, trials: Callable[[], list[Any]]) -> bool:
    try:
        results = [(forward(SimpleNamespace(**fields), given), wanted) for fields, given, wanted in trials()]
        return all(
            np.shape(wanted) == found.shape and np.allclose(found, wanted, atol=1e-5) for found, wanted in results
        )
    except Exception:  # edited code may raise anything
        return False


def vector_slots(layer: Layer) -> Shapes:
    return dict.fromkeys(("weights", "bias"), (1, padded(layer.units)))
