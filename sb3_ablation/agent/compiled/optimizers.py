"""Gradient clipping, torch's Adam, RMSprop and SGD, and the target refresh, on flat parameter buffers."""

import math
from enum import IntEnum

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, Vector, inlined, kernel
from sb3_ablation.agent.compiled.records import floats, matrix
from sb3_ablation.agent.compiled.simd import (
    LANES,
    load,
    magnitude,
    multiply_add,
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


class Optimizer(IntEnum):
    ADAM = 0
    RMSPROP = 1
    SGD = 2


@inlined
def _clipping_factor(gradient: np.ndarray, max_norm: float) -> float:
    if max_norm == np.inf:
        return 1.0
    squares = zeros(CHUNK)
    for at in range(0, gradient.shape[1], CHUNK):
        squares = multiply_add(load(gradient, 0, at, CHUNK), load(gradient, 0, at, CHUNK), squares)
    factor = max_norm / (math.sqrt(total(squares)) + 1e-6)
    return 1.0 if factor > 1 else factor


@inlined
def _average(moment: np.ndarray, at: int, decay: float, news: Vector) -> Vector:
    average = multiply_add(load(moment, 0, at, LANES), decay, news * (1 - decay))
    store(moment, 0, at, where_above(magnitude(average), NEGLIGIBLE, average))
    return average


@kernel
def descend(network: Record, optimizer: Record, learning_rate: float, max_norm: float) -> None:
    weights, gradient = matrix(network.online), matrix(network.gradient)
    mean, square = matrix(optimizer.mean), matrix(optimizer.square)
    kind, beta1, beta2, epsilon = optimizer.kind, optimizer.beta1, optimizer.beta2, optimizer.epsilon
    optimizer.steps += 1
    for i in range(optimizer.step_tensors.rows):
        floats(optimizer.step_tensors)[i] = optimizer.steps
    factor, root_correction = _clipping_factor(gradient, max_norm), 1.0
    if kind == Optimizer.ADAM:
        learning_rate /= 1 - beta1**optimizer.steps
        root_correction = 1 / math.sqrt(1 - beta2**optimizer.steps)
    for at in range(0, weights.shape[1], LANES):
        direction = load(gradient, 0, at, LANES) * factor
        if kind != Optimizer.SGD:
            root = square_root(_average(square, at, beta2, direction * direction))
            if kind == Optimizer.ADAM:
                direction = _average(mean, at, beta1, direction)
            direction = direction / multiply_add(root, root_correction, epsilon)
        store(weights, 0, at, multiply_add(direction, -learning_rate, load(weights, 0, at, LANES)))


@kernel
def refresh_target(network: Record, tau: float) -> None:
    online, target = matrix(network.online), matrix(network.target)
    for at in range(0, online.shape[1], CHUNK):
        fresh = load(online, 0, at, CHUNK)
        if tau != 1:
            fresh = multiply_add(fresh, tau, load(target, 0, at, CHUNK) * (1 - tau))
        store(target, 0, at, fresh)
