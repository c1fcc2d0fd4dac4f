"""Noisy layers. A pass with noise draws the weights that it uses, and the layer's kind then computes as usual."""

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined
from sb3_ablation.agent.compiled.products import BLOCK, low_bits, nonzero_in_block
from sb3_ablation.agent.compiled.records import floats, matrix, words
from sb3_ablation.agent.compiled.simd import LANES, element, load, lowest_bit, multiply_add, store
from sb3_ablation.agent.compiled.streams import next_word

# Each value is one of this many equally likely ones, which takes a fifteenth of the time of a normal draw.
LEVELS = 2**16


@inlined
def draw_noise(agent: Record, out: np.ndarray, count: int) -> None:
    stream, levels, word = words(agent.noise_stream), floats(agent.noise_levels), np.uint64(0)
    for index in range(count):
        word = word >> np.uint64(16) if index & 3 else next_word(stream)
        out[np.uint64(index)] = levels[word & np.uint64(LEVELS - 1)]


@inlined
def _noise_by_row_and_column(layer: Record) -> tuple[np.ndarray, np.ndarray, int]:
    by_input, by_unit = matrix(layer.input_noise), matrix(layer.unit_noise)
    return (by_input, by_unit, layer.fan_in) if layer.rows_are_inputs else (by_unit, by_input, layer.units)


def draw_weights(layer: Record, parameters: Record, rows: int, agent: Record) -> None:
    draw_noise(agent, matrix(layer.input_noise)[0], layer.fan_in)
    draw_noise(agent, matrix(layer.unit_noise)[0], layer.units)
    by_row, by_column, count = _noise_by_row_and_column(layer)
    means, sigmas, drawn = matrix(parameters.weights), matrix(parameters.weight_sigma), matrix(layer.used.weights)
    # One observation after a ReLU meets only some rows, in either direction.
    skips, width = rows == 1 and layer.rows_are_inputs and layer.follows_relu, parameters.weights.columns
    for first in range(0, count, BLOCK):
        size = min(BLOCK, count - first)
        remaining = nonzero_in_block(matrix(layer.input), 0, first, size) if skips else low_bits(-1, size)
        while remaining:
            row, remaining = first + lowest_bit(remaining), remaining & (remaining - 1)
            for at in range(0, width, LANES):
                noise = load(by_column, 0, at, LANES) * element(by_row, 0, row)
                store(drawn, row, at, multiply_add(load(sigmas, row, at, LANES), noise, load(means, row, at, LANES)))
    for at in range(0, parameters.bias.columns, LANES):
        sigma, noise = load(matrix(parameters.bias_sigma), 0, at, LANES), load(matrix(layer.unit_noise), 0, at, LANES)
        store(matrix(layer.used.bias), 0, at, multiply_add(sigma, noise, load(matrix(parameters.bias), 0, at, LANES)))


def sigma_gradients(layer: Record, _rows: int, _agent: Record) -> None:
    """Each is its mean's gradient times its noise."""
    (by_row, by_column, count), gradient = _noise_by_row_and_column(layer), layer.gradient
    of_means, of_sigmas, width = matrix(gradient.weights), matrix(gradient.weight_sigma), gradient.weights.columns
    for row in range(count):
        for at in range(0, width, LANES):
            noise = load(by_column, 0, at, LANES) * element(by_row, 0, row)
            store(of_sigmas, row, at, load(of_means, row, at, LANES) * noise)
    for at in range(0, gradient.bias.columns, LANES):
        noise = load(matrix(layer.unit_noise), 0, at, LANES)
        store(matrix(gradient.bias_sigma), 0, at, load(matrix(gradient.bias), 0, at, LANES) * noise)
