"""A hidden linear layer. Its weights are stored as (inputs, units), so that units are the SIMD lanes."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from sb3_ablation.agent.compiled.jit import Record, inlined
from sb3_ablation.agent.compiled.layers.kind import (
    Kind,
    Layer,
    Shapes,
    bias_of,
    in_order,
    require_as_released,
    vector_slots,
)
from sb3_ablation.agent.compiled.products import BLOCK, GATE, PLAIN, RECTIFY, padded, product, round_up, transpose
from sb3_ablation.agent.compiled.simd import LANES
from sb3_ablation.agent.known_code import NotCompilable


def read(module: nn.Linear, order: np.ndarray) -> dict[str, Any]:
    weights = module.weight
    if weights.ndim != 2 or weights.shape[1:] != in_order(order) or not len(weights):
        raise NotCompilable(
            f"a layer with weights of shape {tuple(weights.shape)} is given inputs of shape {order.shape}"
        )
    return {"shape": (len(weights),), "tensors": {"weights": weights} | bias_of(module, len(weights))}


def _noisy_trials() -> list[tuple[dict[str, Any], torch.Tensor, list[list[float]]]]:
    values = {"weight": [[1.0, -2]], "bias": [3.0], "weight_sigma": [[5.0, 7]], "bias_sigma": [-10.0]}
    fields, inputs = {name: torch.tensor(each) for name, each in values.items()}, torch.tensor([[2.0, 1]])
    noise = torch.tensor([-1.0, 3]), torch.tensor([2.0])
    return [(fields | {"noise": each, "training": False}, inputs, [[out]]) for each, out in ((None, 3), (noise, 5))]


def read_noisy(module: Any, order: np.ndarray) -> dict[str, Any]:
    require_as_released(module, "NoisyLinear", _noisy_trials)
    found, sigmas = read(module, order), {"weight_sigma": module.weight_sigma, "bias_sigma": module.bias_sigma}
    if module.noise is not None or [each.shape for each in found["tensors"].values()] != [
        each.shape for each in sigmas.values()
    ]:
        raise NotCompilable("a noisy layer has noise of its own, or sigmas of another shape")
    return found | {"tensors": found["tensors"] | sigmas}


def _slots(layer: Layer) -> Shapes:
    # Rows of inner layers are padded as well, since the backward pass transposes them tile by tile.
    rows = layer.fan_in if layer.is_first else round_up(layer.fan_in, LANES)
    return vector_slots(layer) | {"weights": (rows, padded(layer.units))}


def _scratch(layer: Layer, rows: int) -> Shapes:
    shapes = {"input_transposed": (layer.fan_in, rows)}
    if not layer.is_first:
        shapes["weights_transposed"] = layer.units, layer.fan_in
        # Deeper layers are sparser. With a large batch, skipping their zeros repays one more transpose.
        if rows >= BLOCK and layer.rectifies:
            shapes |= {"gradient_transposed": (layer.units, layer.fan_in), "delta_transposed": (layer.units, rows)}
    return shapes


def _forward(layer: Record, parameters: Record, rows: int, _q: Record) -> None:
    ending = RECTIFY if layer.rectifies else PLAIN
    product(layer.output, layer.input, parameters.weights, rows, layer.fan_in, parameters.bias, ending, layer.output)


@inlined
def transposed_gradient(layer: Record, out: Record, rows: int) -> None:
    """delta.T @ input. A product skips the zeros of its left side only."""
    transpose(layer.delta_transposed, layer.delta, rows, layer.units)
    product(out, layer.delta_transposed, layer.input, layer.units, rows, layer.nothing, PLAIN, layer.nothing)


@inlined
def bias_gradient(layer: Record, rows: int) -> None:
    if layer.has_bias:
        product(layer.gradient.bias, layer.ones, layer.delta, 1, rows, layer.nothing, PLAIN, layer.nothing)


@inlined
def finish_backward(layer: Record, weights_by_unit: Record, rows: int) -> None:
    """The bias's gradient, and the derivative by the input."""
    nothing = layer.nothing
    bias_gradient(layer, rows)
    if layer.input_delta.rows:
        ending = GATE if layer.follows_relu else PLAIN
        product(layer.input_delta, layer.delta, weights_by_unit, rows, layer.units, nothing, ending, layer.input)


def _backward(layer: Record, rows: int, _agent: Record) -> None:
    gradient, nothing = layer.gradient.weights, layer.nothing
    if layer.gradient_transposed.rows:
        transposed_gradient(layer, layer.gradient_transposed, rows)
        transpose(gradient, layer.gradient_transposed, layer.units, layer.fan_in)
    else:
        transpose(layer.input_transposed, layer.input, rows, layer.fan_in)
        product(gradient, layer.input_transposed, layer.delta, layer.fan_in, rows, nothing, PLAIN, nothing)
    if layer.input_delta.rows:
        transpose(layer.weights_transposed, layer.used.weights, layer.fan_in, layer.units)
    finish_backward(layer, layer.weights_transposed, rows)


DENSE = Kind(
    _forward,
    _backward,
    read,
    _slots,
    _scratch,
    mixes_units=True,
    view=lambda slot, shape: slot.T[: shape[0], : shape[1]],
)
# Before `atoms.py`, which reads and writes a little past the end of a row.
ATOM_DENSE = replace(DENSE, outputs=lambda layer, rows: (rows + 1, layer.units))
