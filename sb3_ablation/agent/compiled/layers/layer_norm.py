"""LayerNorm. Its gain is the layer's weights, its shift the bias, and its epsilon the constant."""

from typing import Any

import numpy as np
from torch import nn

from sb3_ablation.agent.compiled.jit import Record
from sb3_ablation.agent.compiled.layers.kind import Kind, in_order, vector_slots
from sb3_ablation.agent.compiled.records import matrix
from sb3_ablation.agent.compiled.simd import LANES, load, multiply_add, rectify, store, total, zeros
from sb3_ablation.agent.known_code import NotCompilable


def _read(module: nn.LayerNorm, order: np.ndarray) -> dict[str, Any]:
    tensors, shape = {"weights": module.weight, "bias": module.bias}, in_order(order)
    if module.normalized_shape != shape or any(each is None or each.shape != shape for each in tensors.values()):
        raise NotCompilable(f"a LayerNorm has no bias, or is not for all of its inputs, of shape {shape}")
    return {"shape": shape, "tensors": tensors, "constant": module.eps}


def _forward(layer: Record, parameters: Record, rows: int, _q: Record) -> None:
    """Turn the input into z-scores, in place, and scale and shift those."""
    values, output, real = matrix(layer.input), matrix(layer.output), matrix(layer.real_units)
    gain, shift, inverse_deviation = (
        matrix(parameters.weights),
        matrix(parameters.bias),
        matrix(layer.inverse_deviation)[0],
    )
    width, share, epsilon = layer.output.columns, np.float32(1 / layer.units), np.float32(layer.constant)
    for row in range(rows):
        sums = squares = zeros(LANES)
        for at in range(0, width, LANES):
            sums = sums + load(values, row, at, LANES)
        mean = total(sums) * share
        for at in range(0, width, LANES):
            centred = multiply_add(-mean, load(real, 0, at, LANES), load(values, row, at, LANES))
            squares = multiply_add(centred, centred, squares)
            store(values, row, at, centred)
        inverse_deviation[row] = np.float32(1) / np.sqrt(total(squares) * share + epsilon)
    # A loop of its own, so that no row waits for its square root.
    for row in range(rows):
        scale = inverse_deviation[row]
        for at in range(0, width, LANES):
            score = load(values, row, at, LANES) * scale
            store(values, row, at, score)
            shifted = multiply_add(score, load(gain, 0, at, LANES), load(shift, 0, at, LANES))
            store(output, row, at, rectify(shifted) if layer.rectifies else shifted)


def _backward(layer: Record, rows: int, _agent: Record) -> None:
    """Write the gain's and the shift's gradient, and carry `layer.delta` back to before the normalisation."""
    scores, delta, real = matrix(layer.input), matrix(layer.delta), matrix(layer.real_units)
    gain, inverse_deviation = matrix(layer.online.weights), matrix(layer.inverse_deviation)[0]
    width, share = layer.output.columns, np.float32(1 / layer.units)
    for at in range(0, width, LANES):
        by_gain = by_shift = zeros(LANES)
        for row in range(rows):
            by_shift = by_shift + load(delta, row, at, LANES)
            by_gain = multiply_add(load(delta, row, at, LANES), load(scores, row, at, LANES), by_gain)
        store(matrix(layer.gradient.weights), 0, at, by_gain)
        store(matrix(layer.gradient.bias), 0, at, by_shift)
    for row in range(rows):
        sums = along_scores = zeros(LANES)
        for at in range(0, width, LANES):
            scaled = load(delta, row, at, LANES) * load(gain, 0, at, LANES)
            sums = sums + scaled
            along_scores = multiply_add(scaled, load(scores, row, at, LANES), along_scores)
        mean, correlation, scale = total(sums) * share, total(along_scores) * share, inverse_deviation[row]
        for at in range(0, width, LANES):
            explained = multiply_add(correlation, load(scores, row, at, LANES), mean * load(real, 0, at, LANES))
            store(delta, row, at, (load(delta, row, at, LANES) * load(gain, 0, at, LANES) - explained) * scale)


LAYER_NORM = Kind(_forward, _backward, _read, vector_slots, lambda _, rows: {"inverse_deviation": (1, rows)})
