"""Activations. Each is zero at zero, so padding stays zero."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from sb3_ablation.agent.compiled.exponentials import expm1
from sb3_ablation.agent.compiled.jit import Record, Vector, inlined, kernel
from sb3_ablation.agent.compiled.layers.kind import Kind, Layer, in_order
from sb3_ablation.agent.compiled.records import matrix
from sb3_ablation.agent.compiled.simd import (
    LANES,
    choose_above,
    load,
    magnitude,
    multiply_add,
    store,
    where_above,
)

MODULES = (nn.Tanh, nn.ELU, nn.LeakyReLU, nn.SiLU, nn.GELU)
_TANH, _ELU, _LEAKY_RELU, _SILU, _GELU, _TANH_GELU = range(6)


def _read(module: Any, order: np.ndarray) -> dict[str, Any]:
    if isinstance(module, nn.ReLU):  # unless the layer before it does its work
        return {"shape": in_order(order), "variety": _LEAKY_RELU}
    variety = next(index for index, kind in enumerate(MODULES) if isinstance(module, kind))
    constant = module.alpha if variety == _ELU else module.negative_slope if variety == _LEAKY_RELU else 0
    is_approximate = variety == _GELU and module.approximate == "tanh"
    return {"shape": in_order(order), "variety": _TANH_GELU if is_approximate else variety, "constant": float(constant)}


def is_relu(layer: Layer) -> bool:
    return layer.kind is ACTIVATION and (layer.variety, layer.constant) == (_LEAKY_RELU, 0)


# Each gives its value and its derivative.


@inlined
def _tanh(x: Vector, _: float) -> tuple[Vector, Vector]:
    grown = expm1(x + x)
    value = grown / (grown + 2)
    return value, 1 - value * value


@inlined
def _elu(x: Vector, alpha: float) -> tuple[Vector, Vector]:
    below = expm1(x) * alpha
    return choose_above(x, 0, x, below), choose_above(x, 0, 1, below + alpha)


@inlined
def _leaky_relu(x: Vector, leak: float) -> tuple[Vector, Vector]:
    derivative = choose_above(x, 0, 1, leak)
    return x * derivative, derivative


@inlined
def _gated(x: Vector, logit: Vector, logit_derivative: Vector) -> tuple[Vector, Vector]:
    gate = where_above(logit, -40, 1 / (expm1(0 - logit) + 2))
    return x * gate, multiply_add(x * gate, (1 - gate) * logit_derivative, gate)


@inlined
def _silu(x: Vector, _: float) -> tuple[Vector, Vector]:
    return _gated(x, x, 1)


@inlined
def _tanh_gelu(x: Vector, _: float) -> tuple[Vector, Vector]:
    scale, square = 2 * math.sqrt(2 / math.pi), x * x * 0.044715
    return _gated(x, x * (square + 1) * scale, (square * 3 + 1) * scale)


@inlined
def _gelu(x: Vector, _: float) -> tuple[Vector, Vector]:
    """The normal tail is formula 26.2.17 of Abramowitz and Stegun, which is within 8e-8."""
    t, density = 1 / multiply_add(magnitude(x), 0.2316419, 1), (expm1(x * x * -0.5) + 1) * (2 * math.pi) ** -0.5
    series = multiply_add(multiply_add(t, 1.330274429, -1.821255978), t, 1.781477937)
    tail = multiply_add(multiply_add(series, t, -0.356563782), t, 0.319381530) * t * density
    share = choose_above(x, 0, 1 - tail, tail)
    return x * share, multiply_add(x, density, share)


def _applying(function: Callable[..., Any]) -> Any:
    @kernel
    def apply(layer: Record, rows: int) -> None:
        """The input is not needed again, so the derivative takes its place."""
        inputs, output, constant, width = (
            matrix(layer.input),
            matrix(layer.output),
            layer.constant,
            layer.output.columns,
        )
        for row in range(rows):
            for at in range(0, width, LANES):
                value, derivative = function(load(inputs, row, at, LANES), constant)
                store(output, row, at, value)
                store(inputs, row, at, derivative)

    return apply


_apply_tanh, _apply_elu, _apply_leaky_relu, _apply_silu, _apply_gelu, _apply_tanh_gelu = map(
    _applying, (_tanh, _elu, _leaky_relu, _silu, _gelu, _tanh_gelu)
)


def _forward(layer: Record, _parameters: Record, rows: int, _q: Record) -> None:
    if layer.variety == _TANH:
        _apply_tanh(layer, rows)
    elif layer.variety == _ELU:
        _apply_elu(layer, rows)
    elif layer.variety == _LEAKY_RELU:
        _apply_leaky_relu(layer, rows)
    elif layer.variety == _SILU:
        _apply_silu(layer, rows)
    elif layer.variety == _GELU:
        _apply_gelu(layer, rows)
    else:
        _apply_tanh_gelu(layer, rows)


def _backward(layer: Record, rows: int, _agent: Record) -> None:
    delta, derivative, width = matrix(layer.delta), matrix(layer.input), layer.output.columns
    for row in range(rows):
        for at in range(0, width, LANES):
            store(delta, row, at, load(delta, row, at, LANES) * load(derivative, row, at, LANES))


ACTIVATION = Kind(_forward, _backward, _read)
