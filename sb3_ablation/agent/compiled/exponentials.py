"""The exponential function on vectors, to float32's precision. Past 40 in either direction it stays the same."""

import math

from sb3_ablation.agent.compiled.jit import Vector, inlined
from sb3_ablation.agent.compiled.simd import choose_above, multiply_add, power_of_two

# Added to a float32, it rounds it to a whole number, which the sum's lowest bits then hold.
_ROUNDER = 1.5 * 2**23
_LOG_2 = 0.693359375, math.log(2) - 0.693359375  # the first part's multiples are exact


@inlined
def _parts(x: Vector) -> tuple[Vector, Vector]:
    """The exponential is scale * (1 + series)."""
    x = choose_above(-40, x, -40, choose_above(x, 40, 40, x))
    rounded = multiply_add(x, 1 / math.log(2), _ROUNDER)
    whole = rounded - _ROUNDER
    rest = multiply_add(whole, -_LOG_2[1], multiply_add(whole, -_LOG_2[0], x))
    series = multiply_add(multiply_add(multiply_add(rest, 1 / 5040, 1 / 720), rest, 1 / 120), rest, 1 / 24)
    series = multiply_add(multiply_add(multiply_add(series, rest, 1 / 6), rest, 0.5), rest * rest, rest)
    return power_of_two(rounded), series


@inlined
def exponential(x: Vector) -> Vector:
    scale, series = _parts(x)
    return multiply_add(scale, series, scale)


@inlined
def expm1(x: Vector) -> Vector:
    scale, series = _parts(x)
    return multiply_add(scale, series, scale - 1)
