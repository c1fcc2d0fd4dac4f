"""Observations in the replay buffer. One of a byte for each value stays so, and any other is float32."""

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.records import bytes_in, layers_of, matrix, signed_bytes_in
from sb3_ablation.agent.compiled.simd import LANES, element, prefetch, store, zeros

_FLOAT32, _INT8 = np.dtype(np.float32).num, np.dtype(np.int8).num
_CACHE_LINE = 64


def stored_as(given: np.dtype) -> np.dtype:
    return given if given.itemsize == 1 else np.dtype(np.float32)


@inlined
def copy_row(out: np.ndarray, source: np.ndarray, count: int) -> None:
    for column in range(count):
        out[np.uint64(column)] = source[np.uint64(column)]


@inlined
def store_observation(out: Record, row: int, observation: Record) -> None:
    values, count = matrix(observation)[0], observation.columns
    if out.element == _FLOAT32:
        copy_row(matrix(out)[row], values, count)
    elif out.element == _INT8:
        copy_row(signed_bytes_in(out)[row], values, count)
    else:
        copy_row(bytes_in(out)[row], values, count)


@inlined
def _update_row(copy: np.ndarray, source: np.ndarray, count: int) -> bool:
    differs = False
    for column in range(count):
        differs |= copy[np.uint64(column)] != source[np.uint64(column)]
    copy_row(copy, source, count * differs)
    return differs


@inlined
def update_copy(copy: Record, source: Record, row: int) -> bool:
    """Whether the copy's row was out of date."""
    if source.element == _FLOAT32:
        return _update_row(matrix(copy)[row], matrix(source)[row], source.columns)
    return _update_row(bytes_in(copy)[row], bytes_in(source)[row], source.columns)


@kernel
def _read_long_rows(network: Record, source: Record, rows: np.ndarray, count: int) -> None:
    inputs, size = matrix(layers_of(network.layers)[0].input), source.columns
    length = source.stride * (4 if source.element == _FLOAT32 else 1)
    for i in range(count):  # a large buffer is in no cache, and this waits for all of its rows at once
        for at in range(0, min(length, 16 * _CACHE_LINE), _CACHE_LINE):
            prefetch(source.address + rows[i] * length + at)
    for i in range(count):
        values = inputs[i]
        if source.element == _FLOAT32:
            copy_row(values, matrix(source)[rows[i]], size)
        elif source.element == _INT8:
            copy_row(values, signed_bytes_in(source)[rows[i]], size)
        else:
            copy_row(values, bytes_in(source)[rows[i]], size)
        for column in range(size * network.scales_pixels):
            values[np.uint64(column)] /= np.float32(255)


@kernel
def set_input(network: Record, source: Record, rows: np.ndarray, count: int) -> None:
    """Copy the observations source[rows[:count]] to the network's input."""
    observations, inputs, size = matrix(source), matrix(layers_of(network.layers)[0].input), source.columns
    if network.one_hot:
        for i in range(count):
            for at in range(0, inputs.shape[1], LANES):
                store(inputs, i, at, zeros(LANES))
            state = element(observations, rows[i], 0)
            if not 0 <= state < layers_of(network.layers)[0].fan_in:
                raise IndexError("The environment gave an observation outside its Discrete space.")
            inputs[i, int(state)] = 1
    elif size >= LANES or source.element != _FLOAT32 or network.scales_pixels:
        _read_long_rows(network, source, rows, count)
    else:
        for column in range(size):
            for i in range(count):
                inputs[i, column] = element(observations, rows[i], column)
