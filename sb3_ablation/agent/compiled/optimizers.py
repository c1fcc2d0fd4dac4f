"""Gradient clipping, torch's Adam, AdamW, RMSprop and SGD, and the target refresh, on flat parameter buffers."""

import math
from enum import IntEnum
from typing import Any

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, Vector, inlined, kernel
from sb3_ablation.agent.compiled.products import BLOCK, low_bits
from sb3_ablation.agent.compiled.records import floats, integers, layers_of, matrix
from sb3_ablation.agent.compiled.simd import (
    LANES,
    element,
    load,
    lowest_bit,
    magnitude,
    multiply_add,
    nonzero_bits,
    rectify,
    square_root,
    store,
    total,
    where_above,
    zeros,
)

# The flat buffers are a whole number of these long.
CHUNK = 4 * LANES
# Moments of a dead unit decay into denormal numbers, which are slow. One this small moves no weight.
NEGLIGIBLE = 1e-32
_NEGLIGIBLE_WEIGHT = 1e-15  # under weight decay, so would its weights and their products
_NEGLIGIBLE_CENTRE = 1e-18  # and the square of centred RMSprop's mean


_Rates = tuple[float, float, float, float]


class Optimizer(IntEnum):
    ADAM = 0
    RMSPROP = 1
    SGD = 2


@inlined
def squared_norm(values: Record) -> float:
    """Of its first row."""
    row, squares = matrix(values), zeros(CHUNK)
    for at in range(0, values.columns, CHUNK):
        squares = multiply_add(load(row, 0, at, CHUNK), load(row, 0, at, CHUNK), squares)
    return total(squares)


@kernel
def _scale_real_values(flat: np.ndarray, real: np.ndarray, factor: float) -> None:
    for at in range(0, flat.shape[1], LANES):
        store(flat, 0, at, where_above(load(real, 0, at, LANES), 0, load(flat, 0, at, LANES) * factor))


@inlined
def _kept(moment: np.ndarray, at: int, value: Vector, negligible: float) -> Vector:
    kept = where_above(magnitude(value), negligible, value)
    store(moment, 0, at, kept)
    return kept


@inlined
def _average(before: Vector, news: Vector, decay: float) -> Vector:
    return multiply_add(before, decay, news * (1 - decay))


def _moving(width: int) -> Any:
    @inlined
    def move(
        network: Record, optimizer: Record, start: int, end: int, gradient: np.ndarray, offset: int, rates: _Rates
    ) -> None:
        """The gradient of the weight at `at` is at `at - offset`."""
        factor, learning_rate, step_size, root_correction = rates
        weights = matrix(network.online)
        mean, square, velocity = matrix(optimizer.mean), matrix(optimizer.square), matrix(optimizer.velocity)
        kind, beta1, beta2, epsilon = optimizer.kind, optimizer.beta1, optimizer.beta2, optimizer.epsilon
        momentum, nesterov, decay, decoupled = (
            optimizer.momentum,
            optimizer.nesterov,
            optimizer.weight_decay,
            optimizer.decoupled,
        )
        for at in range(start, end, width):
            direction, weight = load(gradient, 0, at - offset, width) * factor, load(weights, 0, at, width)
            if decay:
                weight = where_above(magnitude(weight), _NEGLIGIBLE_WEIGHT, weight)
                if decoupled:
                    weight = weight * (1 - learning_rate * decay)
                else:
                    direction = multiply_add(weight, decay, direction)
            if kind != Optimizer.SGD:
                spread = _average(load(square, 0, at, width), direction * direction, beta2)
                store(square, 0, at, where_above(spread, NEGLIGIBLE, spread))
                if kind == Optimizer.ADAM:
                    direction = _average(load(mean, 0, at, width), direction, beta1)
                    _kept(mean, at, direction, NEGLIGIBLE)
                elif len(mean):  # centred RMSprop
                    centre = _kept(mean, at, _average(load(mean, 0, at, width), direction, beta2), _NEGLIGIBLE_CENTRE)
                    spread = rectify(spread - centre * centre)
                direction = direction / multiply_add(square_root(spread), root_correction, epsilon)
            if momentum:
                moving = multiply_add(load(velocity, 0, at, width), momentum, direction)
                _kept(velocity, at, moving, NEGLIGIBLE)
                direction = multiply_add(moving, momentum, direction) if nesterov else moving
            store(weights, 0, at, multiply_add(direction, -step_size, weight))

    return move


_move, _move_chunks = _moving(LANES), _moving(CHUNK)


# Under RMSprop or SGD, with no momentum or decay, a weight with no gradient stays put and its moments only fade. So a
# layer's idle rows can wait, and their moments fade when next needed, by the same multiplications to the same bits.


@inlined
def _fade(optimizer: Record, start: int, width: int, steps: int) -> None:
    square, decay = matrix(optimizer.square), optimizer.beta2
    mean = matrix(optimizer.mean if optimizer.mean.rows else optimizer.square)
    for at in range(start, start + width * len(square) * (steps > 0), CHUNK):
        squares, means, left = load(square, 0, at, CHUNK), load(mean, 0, at, CHUNK), steps
        while left > 0:
            for _ in range(min(left, 16)):
                squares, means = squares * decay, means * decay
            squares = where_above(magnitude(squares), NEGLIGIBLE, squares)
            means = where_above(magnitude(means), _NEGLIGIBLE_CENTRE, means)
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
        late |= np.int64(moved_at[np.uint64(first + row)] != moves) << row
    late &= rows
    while late:
        row, late = lowest_bit(late), late & (late - 1)
        _fade(optimizer, start + row * stride, width, moves - moved_at[np.uint64(first + row)])
    while remaining:
        row, remaining = lowest_bit(remaining), remaining & (remaining - 1)
        at, scale = start + row * stride, np.float64(element(inputs, 0, first + row)) if is_unstored else factor
        _move_chunks(network, optimizer, at, at + width, gradient, at * is_unstored, (scale, rate, rate, 1.0))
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
def _move_active_rows(agent: Record, layer: Record, factor: float) -> None:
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


@kernel
def step_optimizer(agent: Record) -> float:
    """Returns the gradient's norm before clipping, or -1 if nothing needed it and the gradient is unchanged."""
    network, optimizer, learning_rate, max_norm = (
        agent.network,
        agent.optimizer,
        agent.clock.learning_rate,
        agent.rule.max_grad_norm,
    )
    gradient, steps, real = matrix(network.gradient), floats(optimizer.steps), matrix(network.real)
    norm = math.sqrt(squared_norm(network.gradient)) if max_norm < np.inf or len(real) else -1.0
    factor = max_norm / (norm + 1e-6) if max_norm < np.inf else 1.0
    factor = 1.0 if factor > 1 else factor
    step_size, root_correction, corrected_for = learning_rate, 1.0, -1
    for parameter in range(len(steps)):
        steps[parameter] += 1
        if optimizer.kind == Optimizer.ADAM and steps[parameter] != corrected_for:
            corrected_for = int(steps[parameter])
            step_size = learning_rate / (1 - optimizer.beta1**corrected_for)
            root_correction = 1 / math.sqrt(1 - optimizer.beta2**corrected_for)
        rates = factor, learning_rate, step_size, root_correction
        _move(
            network,
            optimizer,
            integers(optimizer.starts)[parameter],
            integers(optimizer.ends)[parameter],
            gradient,
            0,
            rates,
        )
    if optimizer.rows_rest:
        layers = layers_of(network.layers)
        for index in range(len(layers)):
            _move_active_rows(agent, layers[index], factor)
        optimizer.moves += 1
    if len(real) and factor != 1:  # a callback finds the clipped gradient in .grad
        _scale_real_values(gradient, real, factor)
    if len(real) and not norm < np.inf:  # NaN in the padding would outlast a callback that restores the weights
        for flat in (network.online, optimizer.mean, optimizer.square, optimizer.velocity):
            _scale_real_values(matrix(flat), real, 1.0)
    return norm


@kernel
def refresh_target(network: Record, tau: float) -> None:
    online, target = matrix(network.online), matrix(network.target)
    for at in range(0, online.shape[1], CHUNK):
        fresh = load(online, 0, at, CHUNK)
        if tau != 1:
            fresh = multiply_add(fresh, tau, load(target, 0, at, CHUNK) * (1 - tau))
        store(target, 0, at, fresh)
