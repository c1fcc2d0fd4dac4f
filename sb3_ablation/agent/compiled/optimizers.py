"""Gradient clipping, the optimiser's step and the target refresh, on flat parameter buffers."""

import math

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.moments import CHUNK, Optimizer, move_span
from sb3_ablation.agent.compiled.records import floats, integers, layers_of, matrix
from sb3_ablation.agent.compiled.resting_rows import move_active_rows
from sb3_ablation.agent.compiled.simd import (
    LANES,
    load,
    multiply_add,
    store,
    total,
    where_above,
    zeros,
)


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
        move_span(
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
            move_active_rows(agent, layers[index], factor)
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
