"""Spare the optimiser the rows of a large layer that have no gradient.

Under RMSprop or SGD, with no momentum or decay, a weight with no gradient stays put and its moments only fade. So a
layer's idle rows can wait, and their moments fade when next needed, by the same multiplications to the same bits.
"""

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.moments import CHUNK, NEGLIGIBLE, NEGLIGIBLE_CENTRE, move_chunks
from sb3_ablation.agent.compiled.products import BLOCK, low_bits
from sb3_ablation.agent.compiled.records import integers, layers_of, matrix
from sb3_ablation.agent.compiled.simd import (
    HAS_AVX512,
    element,
    load,
    lowest_bit,
    magnitude,
    nonzero_bits,
    store,
    where_above,
    zeros,
)

_FADED = CHUNK if HAS_AVX512 else CHUNK // 2  # both moments must fit in the registers


@inlined
def _fade(optimizer: Record, start: int, width: int, steps: int) -> None:
    square, decay = matrix(optimizer.square), optimizer.beta2
    mean = matrix(optimizer.mean if optimizer.mean.rows else optimizer.square)
    for at in range(start, start + width * len(square) * (steps > 0), _FADED):
        squares, means, left = load(square, 0, at, _FADED), load(mean, 0, at, _FADED), steps
        while left > 0:
            for _ in range(min(left, 16)):
                squares, means = squares * decay, means * decay
            squares = where_above(magnitude(squares), NEGLIGIBLE, squares)
            means = where_above(magnitude(means), NEGLIGIBLE_CENTRE, means)
            left = left - 16 if left > 16 and nonzero_bits(squares) | nonzero_bits(means) else 0
        store(mean, 0, at, means)  # first, since with no mean it is the same array
        store(square, 0, at, squares)


@inlined
def _start_of(network: Record, layer: Record, row: int) -> int:
    return (layer.online.weights.address - network.online.address) // 4 + row * layer.online.weights.stride


@kernel
def move_rows(agent: Record, layer: Record, first: int, rows: int, factor: float, is_unstored: bool) -> None:
    """Step the rows of a block that `rows` flags. A gradient that is not stored is the input times the delta."""
    gradient, inputs = matrix(layer.delta if is_unstored else agent.network.gradient), matrix(layer.input)
    network, optimizer, moved_at, rate = (
        agent.network,
        agent.optimizer,
        integers(layer.moved_at),
        agent.clock.learning_rate,
    )
    start, width, stride = _start_of(network, layer, first), layer.online.weights.columns, layer.online.weights.stride
    moves, remaining, late = optimizer.moves, rows, 0
    for row in range(min(BLOCK, len(moved_at) - first)):
        late |= int(moved_at[np.uint64(first + row)] != moves) << row
    late &= rows
    while late:
        row, late = lowest_bit(late), late & (late - 1)
        _fade(optimizer, start + row * stride, width, moves - moved_at[np.uint64(first + row)])
    while remaining:
        row, remaining = lowest_bit(remaining), remaining & (remaining - 1)
        at, scale = start + row * stride, np.float64(element(inputs, 0, first + row)) if is_unstored else factor
        move_chunks(network, optimizer, at, at + width, gradient, at * is_unstored, (scale, rate, rate, 1.0))
        moved_at[np.uint64(first + row)] = moves + 1


@inlined
def clear_rows(layer: Record, first: int, rows: int) -> None:
    """Zero the gradient of the rows of a block that `rows` flags."""
    remaining = low_bits(rows, min(BLOCK, layer.fan_in - first))
    while remaining:
        for at in range(0, layer.delta.columns, CHUNK):
            store(matrix(layer.gradient.weights), first + lowest_bit(remaining), at, zeros(CHUNK))
        remaining &= remaining - 1


@inlined
def move_active_rows(agent: Record, layer: Record, factor: float) -> None:
    active = integers(layer.active)
    for block in range(len(active)):
        if factor != factor:  # clipping by a norm of NaN reaches every weight
            active[block] = -1
        rows = low_bits(active[block], min(BLOCK, layer.fan_in - block * BLOCK))
        if rows:
            move_rows(agent, layer, block * BLOCK, rows, factor, np.bool_(False))


@kernel
def settle(network: Record, optimizer: Record) -> None:
    """Bring every moment up to date, before Python looks at any tensor, or writes to one."""
    layers = layers_of(network.layers)
    for index in range(len(layers)):
        layer, moved_at = layers[index], integers(layers[index].moved_at)
        for row in range(len(moved_at)):
            _fade(
                optimizer, _start_of(network, layer, row), layer.online.weights.columns, optimizer.moves - moved_at[row]
            )
            moved_at[row] = optimizer.moves
        for block in range(layer.active.rows):
            integers(layer.active)[block] = -1
