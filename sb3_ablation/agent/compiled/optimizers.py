"""Gradient clipping, torch's Adam, AdamW, RMSprop and SGD, and the target refresh, on flat parameter buffers."""

import math
from enum import IntEnum

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, Vector, inlined, kernel
from sb3_ablation.agent.compiled.records import floats, integers, matrix
from sb3_ablation.agent.compiled.simd import (
    LANES,
    load,
    magnitude,
    multiply_add,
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


class Optimizer(IntEnum):
    ADAM = 0
    RMSPROP = 1
    SGD = 2


@inlined
def _norm(gradient: np.ndarray) -> float:
    squares = zeros(CHUNK)
    for at in range(0, gradient.shape[1], CHUNK):
        squares = multiply_add(load(gradient, 0, at, CHUNK), load(gradient, 0, at, CHUNK), squares)
    return math.sqrt(total(squares))


@inlined
def _accumulate(moment: np.ndarray, at: int, decay: float, news: Vector) -> Vector:
    summed = multiply_add(load(moment, 0, at, LANES), decay, news)
    store(moment, 0, at, where_above(magnitude(summed), NEGLIGIBLE, summed))
    return summed


@inlined
def _average(moment: np.ndarray, at: int, decay: float, news: Vector) -> Vector:
    return _accumulate(moment, at, decay, news * (1 - decay))


@kernel
def _scale_real_values(flat: np.ndarray, real: np.ndarray, factor: float) -> None:
    for at in range(0, flat.shape[1], LANES):
        store(flat, 0, at, where_above(load(real, 0, at, LANES), 0, load(flat, 0, at, LANES) * factor))


@kernel
def step_optimizer(network: Record, optimizer: Record, learning_rate: float, max_norm: float) -> float:
    """Returns the gradient's norm before clipping, or -1 if nothing needed it and the gradient is unchanged."""
    weights, gradient, steps = matrix(network.online), matrix(network.gradient), floats(optimizer.steps)
    mean, square, real = matrix(optimizer.mean), matrix(optimizer.square), matrix(network.real)
    kind, beta1, beta2, epsilon = optimizer.kind, optimizer.beta1, optimizer.beta2, optimizer.epsilon
    norm = _norm(gradient) if max_norm < np.inf or len(real) else -1.0
    factor = max_norm / (norm + 1e-6) if max_norm < np.inf else 1.0
    factor = 1.0 if factor > 1 else factor
    velocity, momentum, nesterov = matrix(optimizer.velocity), optimizer.momentum, optimizer.nesterov
    decay, decoupled = optimizer.weight_decay, optimizer.decoupled
    step_size, root_correction, corrected_for = learning_rate, 1.0, -1
    for parameter in range(len(steps)):
        steps[parameter] += 1
        if kind == Optimizer.ADAM and steps[parameter] != corrected_for:
            corrected_for = int(steps[parameter])
            step_size = learning_rate / (1 - beta1**corrected_for)
            root_correction = 1 / math.sqrt(1 - beta2**corrected_for)
        for at in range(integers(optimizer.starts)[parameter], integers(optimizer.ends)[parameter], LANES):
            direction, weight = load(gradient, 0, at, LANES) * factor, load(weights, 0, at, LANES)
            if decay:
                weight = where_above(magnitude(weight), _NEGLIGIBLE_WEIGHT, weight)
                if decoupled:
                    weight = weight * (1 - learning_rate * decay)
                else:
                    direction = multiply_add(weight, decay, direction)
            if kind != Optimizer.SGD:
                spread = _average(square, at, beta2, direction * direction)
                if kind == Optimizer.ADAM:
                    direction = _average(mean, at, beta1, direction)
                elif len(mean):  # centred RMSprop
                    centre = _average(mean, at, beta2, direction)
                    spread = rectify(spread - centre * centre)
                direction = direction / multiply_add(square_root(spread), root_correction, epsilon)
            if momentum:
                moving = _accumulate(velocity, at, momentum, direction)
                direction = multiply_add(moving, momentum, direction) if nesterov else moving
            store(weights, 0, at, multiply_add(direction, -step_size, weight))
    if len(real) and factor != 1:  # a callback finds the clipped gradient in .grad
        _scale_real_values(gradient, real, factor)
    if len(real) and not norm < np.inf:  # NaN in the padding would outlast a callback that restores the weights
        for flat in (weights, mean, square, velocity):
            _scale_real_values(flat, real, 1.0)
    return norm


@kernel
def refresh_target(network: Record, tau: float) -> None:
    online, target = matrix(network.online), matrix(network.target)
    for at in range(0, online.shape[1], CHUNK):
        fresh = load(online, 0, at, CHUNK)
        if tau != 1:
            fresh = multiply_add(fresh, tau, load(target, 0, at, CHUNK) * (1 - tau))
        store(target, 0, at, fresh)
