"""Conv2d. Its input and output are rows in torch's order. Inside, channels come last and are the SIMD lanes.

An observation that is mostly zeros is spread, value by value, over the outputs that see it. Any other input is copied
into a frame of zeros, over which the window moves. Each row chooses for itself, so it never depends on its batch.
"""

from typing import Any

import numpy as np
from torch import nn

from sb3_ablation.agent.compiled.gathered import add_gathered_product
from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.layers.kind import Kind, Layer, Shapes, bias_of
from sb3_ablation.agent.compiled.layers.windows import Geometry, tables_of
from sb3_ablation.agent.compiled.products import BLOCK, nonzero_in_block, padded, transpose
from sb3_ablation.agent.compiled.records import flat, index_matrix, indices, integers, matrix
from sb3_ablation.agent.compiled.simd import (
    LANES,
    element,
    load,
    lowest_bit,
    multiply_add,
    rectify,
    store,
    zeros,
)
from sb3_ablation.agent.known_code import NotCompilable

# Spreading a value takes about as long as this many of the window's multiplications.
_SPREADING_COST = 5


def _read(module: nn.Conv2d, order: np.ndarray) -> dict[str, Any]:
    weights = module.weight
    if module.groups != 1 or module.padding_mode != "zeros":
        raise NotCompilable("a convolution has groups, or pads with other than zeros")
    if order.ndim != 3 or weights.ndim != 4 or weights.shape[1] != len(order) or not weights.numel():
        raise NotCompilable(f"a convolution with weights of shape {tuple(weights.shape)} is given {order.shape}")
    geometry = Geometry.of(module, order)
    if min(geometry.output_shape) < 1:
        raise NotCompilable(f"a convolution is wider than its input of shape {order.shape}")
    tensors = {"weights": weights} | bias_of(module, len(weights))
    return {"shape": geometry.output_shape, "tensors": tensors, "geometry": geometry}


def _slots(layer: Layer) -> Shapes:
    return {"weights": (layer.geometry.depth, layer.geometry.lanes), "bias": (1, layer.geometry.lanes)}


def _view(slot: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    filters, channels, height, width = shape
    return slot[:, :filters].reshape(height, width, channels, filters).transpose(3, 2, 0, 1)


def _scratch(layer: Layer, _rows: int) -> Shapes:
    geometry = layer.geometry
    frame, by_position = (1, geometry.frame_size(layer.is_first)), (geometry.rows_of_sums, geometry.lanes)
    shapes = {"frame": frame, "sums": by_position, "sums_delta": by_position}
    shapes["by_channel"] = geometry.lanes, geometry.positions
    if not layer.is_first:
        shapes["frame_delta"] = frame
        shapes["weights_transposed"] = geometry.filters, geometry.taps * padded(geometry.channels)
    return shapes


@inlined
def list_nonzeros(layer: Record, row: int, most: int) -> int:
    """How many there are, or -1 if more than `most`."""
    inputs, found, count, fan_in = matrix(layer.input), integers(layer.nonzeros), 0, layer.fan_in
    for first in range(0, fan_in, BLOCK):
        bits = nonzero_in_block(inputs, row, first, min(BLOCK, fan_in - first))
        while bits:
            found[np.uint64(count)], count, bits = first + lowest_bit(bits), count + 1, bits & (bits - 1)
        if count > most:
            return -1
    return count


@kernel
def _list_if_few(layer: Record, row: int) -> int:
    if not layer.tap_sums.rows:
        return -1
    return list_nonzeros(
        layer, row, layer.origins.rows * layer.window.rows // (_SPREADING_COST * layer.tap_sums.columns)
    )


@kernel
def _spread(layer: Record, row: int, count: int, out: Record, out_at: Record, other: Record, other_at: Record) -> None:
    """For each tap of each listed input, add the input times a line of `other` to a line of `out`."""
    inputs, found, sums, lines = matrix(layer.input), integers(layer.nonzeros), flat(out), flat(other)
    sum_starts, line_starts, taps = index_matrix(out_at), index_matrix(other_at), out_at.columns
    for at in range(0, layer.lanes, LANES):
        for index in found[:count]:
            value = element(inputs, row, index)
            for tap in range(taps):
                to, line = (
                    sum_starts[np.uint64(index), np.uint64(tap)] + at,
                    line_starts[np.uint64(index), np.uint64(tap)] + at,
                )
                store(sums, 0, to, multiply_add(value, load(lines, 0, line, LANES), load(sums, 0, to, LANES)))


@kernel
def _fill_frame(layer: Record, row: int) -> None:
    inputs, frame, places = matrix(layer.input), matrix(layer.frame)[0], indices(layer.places)
    for index in range(len(places)):
        frame[places[index]] = element(inputs, row, index)


def _forward(layer: Record, parameters: Record, rows: int, _q: Record) -> None:
    output, sums, by_channel = matrix(layer.output), matrix(layer.sums), matrix(layer.by_channel)
    positions, lanes, rectifies = layer.origins.rows, layer.lanes, layer.rectifies
    whole = positions - positions % LANES
    for row in range(rows):
        for at in range(0, lanes, LANES):
            bias = load(matrix(parameters.bias), 0, at, LANES)
            for position in range(positions):
                store(sums, position, at, bias)
        count = _list_if_few(layer, row)
        if count >= 0:
            _spread(layer, row, count, layer.sums, layer.tap_sums, parameters.weights, layer.tap_weights)
        else:
            _fill_frame(layer, row)
            add_gathered_product(
                layer.sums, layer.sum_rows, 0, layer.frame, layer.origins, layer.window, parameters.weights, 0, lanes
            )
        transpose(layer.by_channel, layer.sums, positions, lanes)
        for channel in range(layer.filters.rows):
            for at in range(0, whole, LANES):
                values = load(by_channel, channel, at, LANES)
                store(output, row, channel * positions + at, rectify(values) if rectifies else values)
            for at in range(whole, positions):
                value = load(by_channel, channel, at, 1)
                store(output, row, channel * positions + at, rectify(value) if rectifies else value)


@inlined
def _put_channels_last(layer: Record, row: int) -> None:
    delta, by_channel, positions = matrix(layer.delta), matrix(layer.by_channel), layer.origins.rows
    whole = positions - positions % LANES
    for channel in range(layer.filters.rows):
        for at in range(0, whole, LANES):
            store(by_channel, channel, at, load(delta, row, channel * positions + at, LANES))
        for at in range(whole, positions):
            store(by_channel, channel, at, load(delta, row, channel * positions + at, 1))
    transpose(layer.sums_delta, layer.by_channel, layer.lanes, positions)


@inlined
def clear(values: np.ndarray, count: int) -> None:
    for at in range(0, count, LANES):
        store(values, 0, at, zeros(LANES))


@inlined
def _carry_back(layer: Record, row: int) -> None:
    inputs, input_delta, places = matrix(layer.input), matrix(layer.input_delta), indices(layer.places)
    frame, window, width = matrix(layer.frame_delta), indices(layer.window), layer.frame_lanes
    clear(frame, layer.frame_delta.columns)
    for tap in range(len(window) // layer.channels):
        add_gathered_product(
            layer.frame_delta, layer.origins, np.int64(window[tap * layer.channels]),
            layer.sums_delta, layer.sum_rows, layer.filters, layer.weights_transposed, tap * width, width,
        )  # fmt: skip
    is_gated = layer.follows_relu
    for index in range(len(places)):
        is_shut = is_gated & (element(inputs, row, index) == 0)
        input_delta[np.uint64(row), np.uint64(index)] = element(frame, 0, places[index]) * np.float32(not is_shut)


@inlined
def _transpose_weights(layer: Record) -> None:
    weights, by_filter, channels = matrix(layer.online.weights), matrix(layer.weights_transposed), layer.channels
    for line in range(layer.window.rows):
        column = np.uint64(line // channels * layer.frame_lanes + line % channels)
        for each in indices(layer.filters):
            by_filter[each, column] = element(weights, line, each)


def _backward(layer: Record, rows: int, _agent: Record) -> None:
    gradient, by_bias, delta = layer.gradient.weights, matrix(layer.gradient.bias), matrix(layer.sums_delta)
    clear(flat(gradient), gradient.rows * gradient.stride)
    clear(by_bias, layer.lanes)
    if layer.input_delta.rows:
        _transpose_weights(layer)
    for row in range(rows):
        _put_channels_last(layer, row)
        for at in range(0, layer.lanes * layer.has_bias, LANES):
            summed = zeros(LANES)
            for position in range(layer.origins.rows):
                summed = summed + load(delta, position, at, LANES)
            store(by_bias, 0, at, load(by_bias, 0, at, LANES) + summed)
        count = _list_if_few(layer, row)
        if count >= 0:
            _spread(layer, row, count, gradient, layer.tap_weights, layer.sums_delta, layer.tap_sums)
        else:
            _fill_frame(layer, row)
            add_gathered_product(
                gradient,
                layer.weight_rows,
                0,
                layer.frame,
                layer.window,
                layer.origins,
                layer.sums_delta,
                0,
                layer.lanes,
            )
        if layer.input_delta.rows:
            _carry_back(layer, row)


CONVOLUTION = Kind(
    _forward,
    _backward,
    _read,
    _slots,
    _scratch,
    view=_view,
    counts=lambda layer, _: {"nonzeros": (padded(layer.fan_in), 1)} if layer.is_first else {},
    tables=lambda layer: tables_of(layer.geometry, layer.is_first),
    mixes_units=True,
)
