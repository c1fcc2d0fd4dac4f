"""torch's Adam, AdamW, RMSprop and SGD, on a span of the flat parameter buffers."""

from enum import IntEnum
from typing import Any

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, Vector, inlined
from sb3_ablation.agent.compiled.records import matrix
from sb3_ablation.agent.compiled.simd import (
    HAS_AVX512,
    LANES,
    load,
    magnitude,
    multiply_add,
    rectify,
    square_root,
    store,
    where_above,
)

# The flat buffers are a whole number of these long.
CHUNK = 4 * LANES
# Moments of a dead unit decay into denormal numbers, which are slow. One this small moves no weight.
NEGLIGIBLE = 1e-32
_NEGLIGIBLE_WEIGHT = 1e-15  # under weight decay, so would its weights and their products
NEGLIGIBLE_CENTRE = 1e-18  # and the square of centred RMSprop's mean


_Rates = tuple[float, float, float, float]
_Span = tuple[int, int, np.ndarray, int]
_Options = tuple[np.int64, bool | np.bool_, float, float]  # the kind, whether it is centred, momentum and decay


class Optimizer(IntEnum):
    ADAM = 0
    RMSPROP = 1
    SGD = 2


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
    def loop(network: Record, optimizer: Record, span: _Span, rates: _Rates, options: _Options) -> None:
        start, end, gradient, offset = span
        factor, learning_rate, step_size, root_correction = rates
        kind, is_centred, momentum, decay = options
        weights = matrix(network.online)
        mean, square, velocity = matrix(optimizer.mean), matrix(optimizer.square), matrix(optimizer.velocity)
        beta1, beta2, epsilon = optimizer.beta1, optimizer.beta2, optimizer.epsilon
        nesterov, decoupled = optimizer.nesterov, optimizer.decoupled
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
                elif is_centred:
                    centre = _kept(mean, at, _average(load(mean, 0, at, width), direction, beta2), NEGLIGIBLE_CENTRE)
                    spread = rectify(spread - centre * centre)
                direction = direction / multiply_add(square_root(spread), root_correction, epsilon)
            if momentum:
                moving = multiply_add(load(velocity, 0, at, width), momentum, direction)
                _kept(velocity, at, moving, NEGLIGIBLE)
                direction = multiply_add(moving, momentum, direction) if nesterov else moving
            store(weights, 0, at, multiply_add(direction, -step_size, weight))

    @inlined
    def move(
        network: Record, optimizer: Record, start: int, end: int, gradient: np.ndarray, offset: int, rates: _Rates
    ) -> None:
        """The gradient of the weight at `at` is at `at - offset`."""
        span, kind, has_mean = (start, end, gradient, offset), np.int64(optimizer.kind), optimizer.mean.rows > 0
        momentum, decay = np.float64(optimizer.momentum), np.float64(optimizer.weight_decay)
        # Given as constants, the commonest options leave a loop with no branch, whose divisions overlap its loads.
        if momentum or decay or not has_mean:
            loop(network, optimizer, span, rates, (kind, has_mean, momentum, decay))
        elif kind == Optimizer.ADAM:
            loop(network, optimizer, span, rates, (np.int64(Optimizer.ADAM.value), np.bool_(False), 0.0, 0.0))
        else:
            loop(network, optimizer, span, rates, (np.int64(Optimizer.RMSPROP.value), np.bool_(True), 0.0, 0.0))

    return move


move_span = _moving(LANES)
move_chunks = _moving(CHUNK) if HAS_AVX512 else move_span
