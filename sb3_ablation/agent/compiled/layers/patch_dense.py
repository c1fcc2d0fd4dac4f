"""The linear layer after `patches.py`. It multiplies once for each different patch, and not for each observation.

An observation's output is the sum over positions of its patch's share, so it does not depend on the rest of the batch.
`layer.active` flags the rows of weights that have a gradient, and the optimiser may leave the others alone.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.layers.dense import DENSE, bias_gradient
from sb3_ablation.agent.compiled.layers.kind import Layer, Shapes
from sb3_ablation.agent.compiled.layers.patches import shared_counts
from sb3_ablation.agent.compiled.products import BLOCK, WIDEST_STRIP, nonzero_in_block
from sb3_ablation.agent.compiled.records import integer_matrix, integers, matrix
from sb3_ablation.agent.compiled.resting_rows import clear_rows
from sb3_ablation.agent.compiled.simd import (
    LANES,
    element,
    folded_product,
    load,
    lowest_bit,
    multiply_add,
    rectify,
    store,
    totals_of_tile,
    transpose_tile,
    where_above,
    zeros,
)

# A strip of weights and one of gradients must fit in the registers. Its width changes the speed and not the result.
_WIDE, _NARROW = (128, 64) if WIDEST_STRIP == 128 else (32, 32)
_TOGETHER = 4  # positions whose shares are added at once


def _scratch(layer: Layer, rows: int) -> Shapes:
    return {
        "sums": (rows * _TOGETHER, min(layer.units, 128)),
        "input_transposed": (layer.geometry.lanes, rows),
        "sums_delta": (rows * layer.geometry.lanes, LANES),
    }


def _counts(layer: Layer, rows: int) -> Shapes:
    members = rows * layer.geometry.positions, -(-rows // BLOCK)
    return shared_counts(layer, rows) | {
        "was_active": (-(-layer.fan_in // BLOCK), 1),
        "members": members,
        "flags": (members[1] * BLOCK, 1),
    }


def _forward_strip(width: int) -> Any:
    @kernel
    def strip(layer: Record, parameters: Record, rows: int, at: int) -> None:
        inputs, output, shares, weights = (
            matrix(layer.input),
            matrix(layer.output),
            matrix(layer.sums),
            matrix(parameters.weights),
        )
        firsts, patch_of, channels = integers(layer.first_patches), integer_matrix(layer.patch_of), layer.channels
        positions = len(firsts) - 1
        for row in range(rows):
            store(output, row, at, load(matrix(parameters.bias), 0, at, width))
        for start in range(0, positions, _TOGETHER):
            end, first = min(start + _TOGETHER, positions), firsts[start]
            for position in range(start, end):
                for patch in range(firsts[position], firsts[position + 1]):
                    share, remaining = zeros(width), nonzero_in_block(inputs, patch, 0, channels)
                    while remaining:
                        channel, remaining = lowest_bit(remaining), remaining & (remaining - 1)
                        line = load(weights, channel * positions + position, at, width)
                        share = multiply_add(element(inputs, patch, channel), line, share)
                    store(shares, patch - first, 0, share)
            for row in range(rows):
                summed = load(output, row, at, width)
                for position in range(start, end):
                    summed = summed + load(shares, patch_of[np.uint64(position), np.uint64(row)] - first, 0, width)
                store(output, row, at, summed)
        for row in range(rows * layer.rectifies):
            store(output, row, at, rectify(load(output, row, at, width)))

    return strip


def _backward_strip(width: int) -> Any:
    @inlined
    def strip(layer: Record, rows: int, position: int, channels: int, at: int) -> None:
        """Each input's derivative is left as a row of `sums_delta`, whose lanes are still to be added up."""
        inputs, delta, summed, parts = (
            matrix(layer.input),
            matrix(layer.delta),
            matrix(layer.sums),
            matrix(layer.sums_delta),
        )
        weights, gradients, lanes = matrix(layer.online.weights), matrix(layer.gradient.weights), layer.lanes
        firsts, members, flags = integers(layer.first_patches), integer_matrix(layer.members), integers(layer.flags)
        first, count = firsts[position], firsts[position + 1] - firsts[position]
        for patch in range(count):
            running = zeros(width)
            for start in range(0, rows, BLOCK):
                remaining = members[np.uint64(first + patch), np.uint64(start // BLOCK)]
                while remaining:
                    running = running + load(delta, start + lowest_bit(remaining), at, width)
                    remaining &= remaining - 1
            store(summed, patch, 0, running)
        while channels:
            channel, channels = lowest_bit(channels), channels & (channels - 1)
            k = channel * (len(firsts) - 1) + position
            line, gradient = load(weights, k, at, width), zeros(width)
            for start in range(0, count, BLOCK):
                remaining = flags[np.uint64(start + channel)]
                while remaining:
                    patch, remaining = start + lowest_bit(remaining), remaining & (remaining - 1)
                    derivative, part = load(summed, patch, 0, width), patch * lanes + channel
                    gradient = multiply_add(element(inputs, first + patch, channel), derivative, gradient)
                    earlier = load(parts, part, 0, LANES) if at else zeros(LANES)
                    store(parts, part, 0, folded_product(derivative, line, earlier))
            store(gradients, k, at, gradient)
            integers(layer.active)[np.uint64(k // BLOCK)] |= 1 << (k & (BLOCK - 1))

    return strip


_forward_widest, _forward_64 = _forward_strip(WIDEST_STRIP), _forward_strip(64)
_backward_wide, _backward_narrow = _backward_strip(_WIDE), _backward_strip(_NARROW)


def _forward(layer: Record, parameters: Record, rows: int, _q: Record) -> None:
    width = layer.output.columns
    for at in range(0, width - width % WIDEST_STRIP, WIDEST_STRIP):
        _forward_widest(layer, parameters, rows, at)
    if width % WIDEST_STRIP:
        _forward_64(layer, parameters, rows, width - 64)


@inlined
def _flag_members(layer: Record, rows: int) -> None:
    """For each patch, the observations that have it."""
    members, patch_of = integer_matrix(layer.members), integer_matrix(layer.patch_of)
    members[: integers(layer.first_patches)[-1]] = 0
    for row in range(rows):
        for position in range(len(patch_of)):
            members[np.uint64(patch_of[position, row]), np.uint64(row // BLOCK)] |= 1 << (row & (BLOCK - 1))


@inlined
def _flag_inputs(layer: Record, first: int, count: int) -> int:
    """For each channel, the patches of a position in which it is not zero. It returns the channels that have any."""
    transposed, flags, channels = matrix(layer.input_transposed), integers(layer.flags), 0
    for column in range(0, layer.lanes, LANES):
        for row in range(0, count, LANES):
            transpose_tile(matrix(layer.input)[first:], row, column, transposed)
    for start in range(0, count, BLOCK):
        for channel in range(layer.channels):
            flags[np.uint64(start + channel)] = bits = nonzero_in_block(
                transposed, channel, start, min(BLOCK, count - start)
            )
            channels |= int(bits != 0) << channel
    return channels


def _backward(layer: Record, rows: int, _agent: Record) -> None:
    values, parts, firsts = matrix(layer.input), matrix(layer.sums_delta), integers(layer.first_patches)
    active, width, lanes = integers(layer.active), layer.delta.columns, layer.lanes
    for block in range(len(active)):
        integers(layer.was_active)[block], active[block] = active[block], 0
    _flag_members(layer, rows)
    for position in range(len(firsts) - 1):
        first, end = firsts[position], firsts[position + 1]
        channels = _flag_inputs(layer, first, end - first)
        for at in range(0, width - width % _WIDE, _WIDE):
            _backward_wide(layer, rows, position, channels, at)
        for at in range(width - width % _WIDE, width, _NARROW):
            _backward_narrow(layer, rows, position, channels, at)
        for patch in range(first, end):  # each derivative takes its input's place
            for at in range(0, lanes, LANES):
                derivatives = totals_of_tile(parts, (patch - first) * lanes + at)
                store(values, patch, at, where_above(load(values, patch, at, LANES), 0, derivatives))
    for block in range(len(active)):
        clear_rows(layer, block * BLOCK, integers(layer.was_active)[block] & ~active[block])
    bias_gradient(layer, rows)


PATCH_DENSE = replace(
    DENSE,
    forward=_forward,
    backward=_backward,
    scratch=_scratch,
    counts=_counts,
    flags_rows=True,
    tables=lambda layer: {"lanes": layer.geometry.lanes, "channels": layer.geometry.filters},
)
