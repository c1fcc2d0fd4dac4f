"""LayerNorm followed by a ReLU, and its derivative."""

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, kernel
from sb3_ablation.agent.compiled.records import floats, matrix
from sb3_ablation.agent.compiled.simd import LANES, load, multiply_add, rectify, store, total, zeros


@kernel
def normalise(layer: Record, parameters: Record, rows: int) -> None:
    """Turn the sums in `layer.normalised` into z-scores, and write the activations to `layer.output`."""
    values, output, real = matrix(layer.normalised), matrix(layer.output), matrix(layer.real_units)
    gain, shift, inverse_deviation = matrix(parameters.gain), matrix(parameters.shift), floats(layer.inverse_deviation)
    width, share, epsilon = layer.output.columns, np.float32(1 / layer.units), np.float32(layer.norm_epsilon)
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
            store(output, row, at, rectify(shifted))


@kernel
def normalise_backward(layer: Record, rows: int) -> None:
    """Write the gain's and the shift's gradient, and carry `layer.delta` back to before the normalisation."""
    scores, delta, real = matrix(layer.normalised), matrix(layer.delta), matrix(layer.real_units)
    gain, inverse_deviation = matrix(layer.online.gain), floats(layer.inverse_deviation)
    width, share = layer.output.columns, np.float32(1 / layer.units)
    for at in range(0, width, LANES):
        by_gain = by_shift = zeros(LANES)
        for row in range(rows):
            by_shift = by_shift + load(delta, row, at, LANES)
            by_gain = multiply_add(load(delta, row, at, LANES), load(scores, row, at, LANES), by_gain)
        store(matrix(layer.gradient.gain), 0, at, by_gain)
        store(matrix(layer.gradient.shift), 0, at, by_shift)
    for row in range(rows):
        sums = along_scores = zeros(LANES)
        for at in range(0, width, LANES):
            scaled = load(delta, row, at, LANES) * load(gain, 0, at, LANES)
            sums = sums + scaled
            along_scores = multiply_add(scaled, load(scores, row, at, LANES), along_scores)
        mean, slope, scale = total(sums) * share, total(along_scores) * share, inverse_deviation[row]
        for at in range(0, width, LANES):
            explained = multiply_add(slope, load(scores, row, at, LANES), mean * load(real, 0, at, LANES))
            store(delta, row, at, (load(delta, row, at, LANES) * load(gain, 0, at, LANES) - explained) * scale)
