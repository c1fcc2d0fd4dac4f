"""Matrix products that skip zeros. After a ReLU most activations are zero, and so are most of their derivatives."""

from typing import Any

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.records import matrix
from sb3_ablation.agent.compiled.simd import (
    HAS_AVX512,
    LANES,
    element,
    load,
    lowest_bit,
    multiply_add,
    nonzero_bits,
    rectify,
    store,
    transpose_tile,
    where_above,
    zeros,
)

# What happens to a finished sum: nothing, a ReLU, or a ReLU's derivative (zero where `gate` is zero).
PLAIN, RECTIFY, GATE = 0, 1, 2
# The rows of the right matrix that are used together. They stay in the L1 cache, and one integer flags them.
BLOCK = 64
# A strip of sums must fit in the registers. Its width changes the speed and not the result.
WIDEST_STRIP = 128 if HAS_AVX512 else 64


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def padded(units: int) -> int:
    """The width at which a row of `units` values is stored: a whole number of strips."""
    return next((width for width in (16, 32) if units <= width), round_up(units, 64))


def stride_of(columns: int) -> int:
    """Rows a large power of two apart would all compete for the same few cache sets."""
    return columns + LANES if columns % 256 == 0 else columns


@inlined
def low_bits(bits: int, count: int) -> int:
    return bits if count == BLOCK else bits & ((1 << count) - 1)


@inlined
def nonzero_in_block(left: np.ndarray, row: int, first: int, count: int) -> int:
    # A row is stored 16 or 32 wide, or in whole blocks.
    if count <= 16:
        bits = nonzero_bits(load(left, row, first, 16))
    elif count <= 32:
        bits = nonzero_bits(load(left, row, first, 32))
    else:
        bits = nonzero_bits(load(left, row, first, BLOCK))
    return low_bits(bits, count)


def _strip_product(width: int) -> Any:
    @kernel
    def strip(
        out: Record,
        left: Record,
        right: Record,
        rows: int,
        depth: int,
        bias: Record,
        ending: int,
        gate: Record,
        at: int,
    ) -> None:
        sums, factors, lines, biases, gates = matrix(out), matrix(left), matrix(right), matrix(bias), matrix(gate)
        start = load(biases, 0, at, width) if len(biases) else zeros(width)
        for first in range(0, depth, BLOCK):
            count = min(BLOCK, depth - first)
            finish = ending if first + count == depth else PLAIN
            for row in range(rows):
                running = load(sums, row, at, width) if first > 0 else start
                remaining = nonzero_in_block(factors, row, first, count)
                while remaining:
                    k = first + lowest_bit(remaining)
                    remaining &= remaining - 1
                    running = multiply_add(element(factors, row, k), load(lines, k, at, width), running)
                if finish == RECTIFY:
                    running = rectify(running)
                elif finish == GATE:
                    running = where_above(load(gates, row, at, width), 0, running)
                store(sums, row, at, running)

    return strip


_strip_16, _strip_32, _strip_64, _widest_strip = (_strip_product(width) for width in (16, 32, 64, WIDEST_STRIP))


@inlined
def product(
    out: Record, left: Record, right: Record, rows: int, depth: int, bias: Record, ending: int, gate: Record
) -> None:
    """out[:rows] = ending(left[:rows, :depth] @ right[:depth] + bias). An empty bias adds nothing."""
    at = 0
    while out.columns - at >= WIDEST_STRIP:
        _widest_strip(out, left, right, rows, depth, bias, ending, gate, at)
        at += WIDEST_STRIP
    if out.columns - at == 64:
        _strip_64(out, left, right, rows, depth, bias, ending, gate, at)
    elif out.columns == 32:
        _strip_32(out, left, right, rows, depth, bias, ending, gate, at)
    elif out.columns == 16:
        _strip_16(out, left, right, rows, depth, bias, ending, gate, at)


@kernel
def transpose(out: Record, source: Record, rows: int, columns: int) -> None:
    """Both matrices must be padded to whole tiles."""
    lines, transposed = matrix(source), matrix(out)
    if rows == 1:  # whole tiles would be a fifth of an update without replay
        for column in range(columns):
            transposed[np.uint64(column), 0] = element(lines, 0, column)
        return
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            transpose_tile(lines, row, column, transposed)
