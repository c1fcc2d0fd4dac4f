"""A convolution's geometry as tables of offsets, so that its kernels know nothing of strides, padding or layout."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import numpy as np
from torch import nn

from sb3_ablation.agent.compiled.products import padded, round_up, stride_of
from sb3_ablation.agent.compiled.simd import LANES
from sb3_ablation.agent.known_code import NotCompilable

Pair = tuple[int, int]


def _pair(value: Any, least: int) -> Pair:
    first, second = np.broadcast_to(value, 2).tolist()
    if not all(isinstance(each, int) and each >= least for each in (first, second)):
        raise NotCompilable(f"a convolution has a stride, dilation or padding of {value}")
    return first, second


@dataclass(frozen=True)
class Geometry:
    channels: int
    filters: int
    size: Pair
    kernel: Pair
    stride: Pair
    dilation: Pair
    padding: Pair  # on both sides together; the far side has any odd one
    order: bytes = field(repr=False)  # where in the input's row each (channel, y, x) is

    @classmethod
    def of(cls, module: nn.Conv2d, order: np.ndarray) -> Self:
        (filters, channels, *kernel), dilation = module.weight.shape, _pair(module.dilation, 1)
        if module.padding == "same":
            padding = np.multiply(dilation, np.subtract(kernel, 1))
        else:
            padding = np.multiply(0 if module.padding == "valid" else module.padding, 2)
        sizes = _pair(order.shape[1:], 1), _pair(kernel, 1), _pair(module.stride, 1), dilation, _pair(padding, 0)
        return cls(channels, filters, *sizes, order.astype(np.int64).tobytes())

    @property
    def framed(self) -> np.ndarray:
        return np.add(self.size, self.padding)

    @property
    def output_shape(self) -> tuple[int, ...]:
        reach = np.multiply(self.dilation, np.subtract(self.kernel, 1))
        return self.filters, *((self.framed - reach - 1) // self.stride + 1).tolist()

    @property
    def positions(self) -> int:
        return math.prod(self.output_shape[1:])

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def depth(self) -> int:
        return self.taps * self.channels

    @property
    def lanes(self) -> int:
        return round_up(self.filters, LANES)

    @property
    def rows_of_sums(self) -> int:
        """After whole tiles of positions come spare rows, for the taps of an input that lead to no output."""
        return round_up(self.positions, LANES) + self.taps

    def frame_lanes(self, is_first: bool) -> int:
        """A derivative is carried back in whole vectors of channels."""
        return self.channels if is_first else round_up(self.channels, LANES)

    def frame_size(self, is_first: bool) -> int:
        return int(self.framed.prod()) * self.frame_lanes(is_first)


def _grid(shape: Any, step: Any) -> np.ndarray:
    """(count, 2): each y and x of a rectangle, times a step."""
    return np.indices(shape).reshape(2, -1).T * step


def _inputs(geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """The channel of each value of the input's row, and its y and x in the frame."""
    channel, pixel = np.divmod(np.argsort(np.frombuffer(geometry.order, np.int64)), math.prod(geometry.size))
    return channel, _grid(geometry.size, 1)[pixel] + np.floor_divide(geometry.padding, 2)


def _taps_of_inputs(geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """The lines of weights that meet each input, and their rows of sums. All have as many, for steady loops."""
    channel, pixels = _inputs(geometry)
    outputs = geometry.output_shape[1:]
    output, between = np.divmod(pixels[:, None] - _grid(geometry.kernel, geometry.dilation), geometry.stride)
    meets = ((between == 0) & (output >= 0) & (output < outputs)).all(axis=2)
    spare = geometry.rows_of_sums - geometry.taps + np.arange(geometry.taps)
    rows = np.where(meets, output @ (outputs[1], 1), spare)
    taps = np.argsort(~meets, axis=1, kind="stable")[:, : max(meets.sum(axis=1).max(), 1)]
    return taps * geometry.channels + channel[:, None], np.take_along_axis(rows, taps, axis=1)


@lru_cache(maxsize=32)
def tables_of(geometry: Geometry, is_first: bool) -> dict[str, Any]:
    channels, frame_lanes = geometry.channels, geometry.frame_lanes(is_first)
    in_frame = np.array([geometry.framed[1], 1]) * frame_lanes
    channel, pixels = _inputs(geometry)
    sum_stride, weight_stride = stride_of(padded(geometry.lanes)), stride_of(geometry.lanes)
    tables = {
        "places": pixels @ in_frame + channel,
        "origins": _grid(geometry.output_shape[1:], geometry.stride) @ in_frame,
        "window": ((_grid(geometry.kernel, geometry.dilation) @ in_frame)[:, None] + np.arange(channels)).ravel(),
        "sum_rows": np.arange(geometry.positions) * sum_stride,
        "weight_rows": np.arange(geometry.depth) * weight_stride,
        "filters": np.arange(geometry.filters),
    }
    if is_first:
        lines, rows = _taps_of_inputs(geometry)
        tables |= {"tap_weights": lines * weight_stride, "tap_sums": rows * sum_stride}
    sizes = {"channels": channels, "lanes": geometry.lanes, "frame_lanes": frame_lanes}
    return {name: each.astype(np.uint32) for name, each in tables.items()} | sizes


@lru_cache(maxsize=32)
def patch_tables_of(geometry: Geometry) -> dict[str, Any]:
    lines, rows = _taps_of_inputs(geometry)
    sources = np.zeros((geometry.rows_of_sums, geometry.depth))
    sources[rows, lines] = np.arange(len(rows))[:, None]
    tables = {"tap_words": 2 * rows + lines // 64, "tap_bits": lines % 64, "sources": sources}
    return {name: each.astype(np.uint32) for name, each in tables.items()} | {"lanes": geometry.lanes}
