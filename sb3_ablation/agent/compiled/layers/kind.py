"""What a kind of layer declares."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from sb3_ablation.agent.compiled.products import padded

Shapes = dict[str, tuple[int, int]]


@dataclass
class Layer:
    """One of torch's modules, as the kernels compute it."""

    kind: "Kind"
    fan_in: int
    units: int
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)  # "weights" and "bias"
    variety: int = 0  # these two mean what the kind says
    constant: float = 0.0
    is_first: bool = False
    rectifies: bool = False  # it does the work of the ReLU after it

    def form(self) -> dict[str, Any]:
        return {**vars(self), "tensors": {name: tensor.shape for name, tensor in self.tensors.items()}}


@dataclass(frozen=True)
class Kind:
    """`forward(layer, parameters, rows, q)` fills `layer.output`, or `q` from the head on.

    `backward(layer, rows)` writes the parameters' gradients, and carries `layer.delta` back to `layer.input_delta`.
    """

    forward: Any
    backward: Any
    read: Callable[[Any, int], dict[str, Any]]  # a Layer's fields, from a module and the width of its input
    slots: Callable[[Layer], Shapes] = lambda _: {}  # of its parameters, with their padding
    scratch: Callable[[Layer, int], Shapes] = lambda *_: {}  # for a batch of so many rows
    mixes_units: bool = False  # or else its derivative is carried back in place
    stores_transposed: bool = False


def vector_slots(layer: Layer) -> Shapes:
    return dict.fromkeys(("weights", "bias"), (1, padded(layer.units)))
