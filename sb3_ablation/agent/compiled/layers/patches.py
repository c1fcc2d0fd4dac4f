"""A first convolution on binary observations, with its ReLU, for the layer of `patch_dense.py`.

At any one position, a batch of such observations has few different patches: on Breakout, 7 in 32. So this layer has a
row of output for each different patch at each position, and notes in `patch_of` which one each observation has there.
"""

from dataclasses import replace

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined
from sb3_ablation.agent.compiled.layers.convolution import CONVOLUTION, clear, list_nonzeros
from sb3_ablation.agent.compiled.layers.kind import Layer, Shapes
from sb3_ablation.agent.compiled.layers.windows import patch_tables_of
from sb3_ablation.agent.compiled.products import BLOCK, padded
from sb3_ablation.agent.compiled.records import flat, index_matrix, integer_matrix, integers, matrix
from sb3_ablation.agent.compiled.simd import LANES, element, load, lowest_bit, multiply_add, rectify, store

# A patch's key has a bit for each of its values, in two words. A third sets apart an observation that is not binary.
_WORDS = 2
_SLOT_BITS = 10
_USUAL_VALUES = 3  # few patches have more, so taking this many blindly spares a mispredicted branch


def suits(convolution: Layer, dense: Layer) -> bool:
    geometry = convolution.geometry
    is_small = geometry.depth <= 64 * _WORDS and geometry.filters <= BLOCK
    return is_small and convolution.is_first and convolution.rectifies and padded(dense.units) >= BLOCK


def shared_counts(layer: Layer, rows: int) -> Shapes:
    return {"first_patches": (layer.geometry.positions + 1, 1), "patch_of": (layer.geometry.positions, rows)}


def _counts(layer: Layer, rows: int) -> Shapes:
    geometry = layer.geometry
    return shared_counts(layer, rows) | {
        "nonzeros": (padded(layer.fan_in), 1),
        "keys": (rows, _WORDS * geometry.rows_of_sums + 1),
        "patches": (rows * geometry.positions + 1, _WORDS + 2),  # its key, and an observation that has it
        "slots": (1 << _SLOT_BITS, 1),
    }


@inlined
def _make_keys(layer: Record, row: int) -> None:
    inputs, keys, found = matrix(layer.input), integer_matrix(layer.keys)[row], integers(layer.nonzeros)
    words, bits, taps = index_matrix(layer.tap_words), index_matrix(layer.tap_bits), layer.tap_words.columns
    keys[:], is_binary = 0, True
    for index in found[: list_nonzeros(layer, row, layer.fan_in)]:
        is_binary &= element(inputs, row, index) == 1
        for tap in range(taps):
            keys[words[np.uint64(index), np.uint64(tap)]] |= 1 << bits[np.uint64(index), np.uint64(tap)]
    keys[-1] = 0 if is_binary else row + 1


@inlined
def _find_patches(layer: Record, rows: int) -> None:
    """By a hash table with no branch to mispredict. After a collision a patch is listed twice, which does no harm."""
    keys, patches, slots = integer_matrix(layer.keys), integer_matrix(layer.patches), integers(layer.slots)
    firsts, patch_of, count, last = (
        integers(layer.first_patches),
        integer_matrix(layer.patch_of),
        0,
        layer.keys.columns - 1,
    )
    slots[:] = -1
    for position in range(len(firsts) - 1):
        firsts[position] = first = count
        for row in range(rows):
            key = keys[np.uint64(row)]
            low, high, apart = key[np.uint64(2 * position)], key[np.uint64(2 * position + 1)], key[np.uint64(last)]
            slot = np.uint64((low + high * 0x2545F4914F6CDD1D) * 0x5851F42D4C957F2D) >> np.uint64(64 - _SLOT_BITS)
            new = patches[np.uint64(count)]
            new[0], new[1], new[2], new[3] = low, high, apart, row
            seen = slots[slot] if slots[slot] >= first else count
            old = patches[np.uint64(seen)]
            seen = seen if (old[0] ^ low) | (old[1] ^ high) | (old[2] ^ apart) == 0 else count
            slots[slot] = patch_of[np.uint64(position), np.uint64(row)] = seen
            count += seen == count
    firsts[-1] = count


@inlined
def _next_value(layer: Record, position: int, row: int, low: int, high: int) -> tuple[int, np.float32, int, int]:
    """The first line of weights that a key has, the value that meets it, and the rest of the key."""
    line = lowest_bit(low) if low else 64 + lowest_bit(high)
    value = element(matrix(layer.input), row, index_matrix(layer.sources)[np.uint64(position), np.uint64(line)])
    return line, value, low & (low - 1), high if low else high & (high - 1)


def _forward(layer: Record, parameters: Record, rows: int, _q: Record) -> None:
    output, weights, patches = matrix(layer.output), matrix(parameters.weights), integer_matrix(layer.patches)
    firsts = integers(layer.first_patches)
    for row in range(rows):
        _make_keys(layer, row)
    _find_patches(layer, rows)
    for at in range(0, layer.lanes, LANES):
        bias = load(matrix(parameters.bias), 0, at, LANES)
        for position in range(len(firsts) - 1):
            for patch in range(firsts[position], firsts[position + 1]):
                known = patches[np.uint64(patch)]
                summed, low, high = bias, known[0], known[1]
                for _ in range(_USUAL_VALUES):
                    is_there = (low | high) != 0
                    line, value, low, high = _next_value(layer, position, known[3], low | (not is_there), high)
                    summed = multiply_add(value * np.float32(is_there), load(weights, line, at, LANES), summed)
                while low | high:
                    line, value, low, high = _next_value(layer, position, known[3], low, high)
                    summed = multiply_add(value, load(weights, line, at, LANES), summed)
                store(output, patch, at, rectify(summed))


def _backward(layer: Record, _rows: int, _agent: Record) -> None:
    delta, gradient, patches = matrix(layer.delta), layer.gradient.weights, integer_matrix(layer.patches)
    by_weight, by_bias, firsts = matrix(gradient), matrix(layer.gradient.bias), integers(layer.first_patches)
    clear(flat(gradient), gradient.rows * gradient.stride)
    clear(by_bias, layer.lanes)
    for at in range(0, layer.lanes, LANES):
        summed = load(by_bias, 0, at, LANES)
        for position in range(len(firsts) - 1):
            for patch in range(firsts[position], firsts[position + 1]):
                known, derivative = patches[np.uint64(patch)], load(delta, patch, at, LANES)
                summed, low, high = summed + derivative, known[0], known[1]
                while low | high:
                    line, value, low, high = _next_value(layer, position, known[3], low, high)
                    store(by_weight, line, at, multiply_add(value, derivative, load(by_weight, line, at, LANES)))
        if layer.has_bias:
            store(by_bias, 0, at, summed)


PATCHES = replace(
    CONVOLUTION,
    forward=_forward,
    backward=_backward,
    scratch=lambda *_: {},
    counts=_counts,
    tables=lambda layer: patch_tables_of(layer.geometry),
    outputs=lambda layer, rows: (rows * layer.geometry.positions + LANES, layer.geometry.lanes),
)
