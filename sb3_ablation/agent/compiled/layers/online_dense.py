"""A linear layer with many inputs, for batches of one. Moving its weights through the cache is then all of the work.

The gradient is one input times one delta. So only the rows of inputs that are not zero are visited, and where nothing
needs the whole gradient, the optimiser steps them at once and it is never stored.
"""

from dataclasses import replace

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.layers.dense import DENSE, bias_gradient
from sb3_ablation.agent.compiled.layers.kind import Layer
from sb3_ablation.agent.compiled.moments import CHUNK
from sb3_ablation.agent.compiled.optimizers import squared_norm
from sb3_ablation.agent.compiled.products import BLOCK, nonzero_in_block, padded
from sb3_ablation.agent.compiled.records import integers, matrix
from sb3_ablation.agent.compiled.resting_rows import clear_rows, move_rows
from sb3_ablation.agent.compiled.simd import (
    LANES,
    element,
    folded_product,
    load,
    lowest_bit,
    store,
    totals_of_tile,
    where_above,
    zeros,
)

_for_any_batch = kernel(DENSE.backward)


def suits(layer: Layer, before: Layer | None) -> bool:
    return layer.fan_in > 256 and padded(layer.units) >= CHUNK and (before is None or before.rectifies)


@inlined
def _visit_rows(layer: Record, first: int, remaining: int, keeps_gradient: bool) -> None:
    """Each input's derivative is left as a row of `sums`, whose lanes are still to be added up."""
    inputs, delta, parts, width = matrix(layer.input), matrix(layer.delta), matrix(layer.sums), layer.delta.columns
    weights, gradient = matrix(layer.online.weights), matrix(layer.gradient.weights)
    while remaining:
        k, remaining, part = lowest_bit(remaining), remaining & (remaining - 1), zeros(LANES)
        for at in range(0, width, CHUNK):
            line = load(delta, 0, at, CHUNK)
            part = folded_product(line, load(weights, first + k, at, CHUNK), part)
            if keeps_gradient:
                store(gradient, first + k, at, line * element(inputs, 0, first + k))
        store(parts, k, 0, part)


def _backward(layer: Record, rows: int, agent: Record) -> None:
    inputs, active, optimizer = matrix(layer.input), integers(layer.active), agent.optimizer
    if rows > 1:
        _for_any_batch(layer, rows, agent)
        active[:] = -1
        return
    moves_now = optimizer.rows_rest and agent.rule.max_grad_norm == np.inf and not agent.network.real.rows
    if moves_now:
        optimizer.unstored_squares += squared_norm(layer.input) * squared_norm(layer.delta)
    for block in range(len(active)):
        first = block * BLOCK
        flags = nonzero_in_block(inputs, 0, first, min(BLOCK, layer.fan_in - first))
        before, active[block] = active[block], 0 if moves_now else flags
        clear_rows(layer, first, before & ~active[block])
        _visit_rows(layer, first, flags, not moves_now)
        if moves_now:
            move_rows(agent, layer, first, flags, 1.0, np.bool_(True))
        for at in range(0, BLOCK * (layer.input_delta.rows > 0), LANES):
            derivatives = where_above(load(inputs, 0, first + at, LANES), 0, totals_of_tile(matrix(layer.sums), at))
            store(matrix(layer.input_delta), 0, first + at, derivatives)
    bias_gradient(layer, rows)


ONLINE_DENSE = replace(
    DENSE,
    backward=_backward,
    scratch=lambda layer, rows: DENSE.scratch(layer, rows) | {"sums": (BLOCK, LANES)},
    flags_rows=True,
)
