"""Where arrays are handed to the kernels, which check no index. Every size, dtype and layout is checked here."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sb3_ablation.agent.compiled.optimizers import CHUNK, Optimizer
from sb3_ablation.agent.compiled.products import padded
from sb3_ablation.agent.compiled.replay import Sampling
from sb3_ablation.agent.compiled.simd import LANES

# A record, its field, the dtype, and the rows and columns that the kernels touch. No columns means a plain vector.
Need = tuple[Any, str, type, int, int | None]


class LayoutError(ValueError):
    """An array does not fit the kernels."""


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def stride_of(columns: int) -> int:
    """Rows a large power of two apart would all compete for the same few cache sets."""
    return columns + LANES if columns % 256 == 0 else columns


def aligned_zeros(count: int) -> np.ndarray:
    spare = np.zeros(count + LANES, np.float32)
    skipped = -spare.ctypes.data // 4 % LANES
    return spare[skipped : skipped + count]


def as_matrix(flat: np.ndarray, rows: int, columns: int) -> np.ndarray:
    return flat[: rows * stride_of(columns)].reshape(rows, stride_of(columns))[:, :columns]


def scratch_matrix(rows: int, columns: int) -> np.ndarray:
    """Zeros, padded to whole tiles and strips."""
    rows, columns = round_up(rows, LANES), padded(columns)
    return as_matrix(aligned_zeros(rows * stride_of(columns)), rows, columns)


class Lender:
    """Fills in records, and keeps alive every array that it has pointed them at."""

    def __init__(self) -> None:
        self._kept: list[np.ndarray] = []

    def __call__(self, record: Any, **fields: Any) -> None:
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                self._kept.append(value)
                value = _describe(name, value)
            record[name] = value


def _describe(name: str, array: np.ndarray) -> tuple[int, int, int, int, int]:
    rows, columns = (*array.shape, 1)[:2]
    stride, flags = max(array.strides[0] // array.itemsize, columns), array.flags
    has_plain_rows = array.ndim == 2 and array.strides == (stride * array.itemsize, array.itemsize)
    if array.ndim > 2 or not (flags.c_contiguous or has_plain_rows) or not (flags.behaved and array.dtype.isnative):
        raise LayoutError(f"{name}: the kernels need a writable array whose rows are contiguous.")
    return array.ctypes.data, rows, columns, stride, np.dtype(array.dtype.str).num


def _tiles(record: Any, name: str, rows: int, columns: int) -> Need:
    return record, name, np.float32, round_up(rows, LANES), padded(columns)


def _batch_needs(agent: Any) -> Iterator[Need]:
    batch, size, n_actions = agent["batch"], int(agent["rule"]["batch_size"]), int(agent["rule"]["n_actions"])
    yield from ((agent, name, np.uint64, 1, None) for name in ("exploration_stream", "sampling_stream"))
    yield from ((batch, name, np.int64, size, None) for name in ("rows", "last_rows", "actions"))
    yield from ((batch, name, np.float32, size, None) for name in ("returns", "discounts", "weights", "errors"))
    yield batch, "masses", np.float64, size, None
    columns = n_actions + int(agent["network"]["dueling"])
    yield from (_tiles(batch, name, size, columns) for name in ("q", "next_online_q", "next_target_q", "q_gradient"))
    if rows := int(agent["memo"]["stamps"]["rows"]):
        yield agent["memo"], "stamps", np.int64, rows, None
        yield agent["memo"], "values", np.float32, rows, n_actions
        yield agent["memo"], "unseen_rows", np.int64, size, None
    if agent["memo"]["target"]["rows"]:
        yield agent["network"], "target", np.float32, 1, round_up(int(agent["memo"]["target"]["columns"]), CHUNK)
        yield agent["memo"], "observations", np.float32, rows, int(agent["memory"]["next_observations"]["columns"])


def _memory_needs(agent: Any) -> Iterator[Need]:
    memory = agent["memory"]
    rows = int(memory["capacity"] * agent["rule"]["n_envs"])
    yield memory, "actions", np.int64, rows, None
    yield from ((memory, name, np.float32, rows, None) for name in ("rewards", "dones", "timeouts"))
    if agent["rule"]["sampling"] == Sampling.PRIORITIZED:
        yield memory, "priorities", np.float64, 2 << (rows - 1).bit_length(), None
    if agent["network"]["layers"]["rows"]:
        columns = int(agent["observation"]["columns"])
        yield from ((memory, name, np.float32, rows, columns) for name in ("observations", "next_observations"))
        yield from ((agent, name, np.float32, 1, columns) for name in ("observation", "next_observation"))


def _layer_needs(layer: Any, rows: int, is_first: bool, is_head: bool) -> Iterator[Need]:
    fan_in, units = int(layer["fan_in"]), int(layer["units"])
    weights = (units, padded(fan_in)) if is_head else (fan_in if is_first else round_up(fan_in, LANES), padded(units))
    for parameters in (layer["online"], layer["target"], layer["gradient"]):
        yield parameters, "weights", np.float32, *weights
        for name in ("bias", "gain", "shift") if layer["has_norm"] else ("bias",):
            yield parameters, name, np.float32, 1, padded(units)
    yield from (_tiles(layer, name, rows, units) for name in ("output", "delta"))
    yield _tiles(layer, "input", rows, fan_in)
    yield _tiles(layer, "delta_transposed", units, rows)
    if not is_head:
        yield _tiles(layer, "input_transposed", fan_in, rows)
    if not is_head and not is_first:
        yield _tiles(layer, "weights_transposed", units, fan_in)
    if layer["gradient_transposed"]["rows"]:
        yield _tiles(layer, "gradient_transposed", units, fan_in)
    if layer["has_norm"]:
        yield _tiles(layer, "normalised", rows, units)
        yield layer, "inverse_deviation", np.float32, rows, None
        yield layer, "real_units", np.float32, 1, padded(units)


def _network_needs(agent: Any, layers: np.ndarray) -> Iterator[Need]:
    network, optimizer, rows = agent["network"], agent["optimizer"], int(agent["rule"]["batch_size"])
    inputs = layers[0]["fan_in"] if network["one_hot"] else agent["observation"]["columns"]
    outputs = agent["rule"]["n_actions"] + network["dueling"]
    if [*layers["fan_in"], outputs] != [inputs, *layers["units"]] or len(layers) != network["layers"]["rows"]:
        raise LayoutError(f"The network's layers do not lead from {inputs} inputs to {outputs} outputs.")
    for index, layer in enumerate(layers):
        yield from _layer_needs(layer, rows, index == 0, index == len(layers) - 1)
    size, parameters = round_up(int(network["online"]["columns"]), CHUNK), int(optimizer["steps"]["rows"])
    flats = ("online", "target", "gradient", *["real"] * int(network["real"]["rows"]))
    yield from ((network, name, np.float32, 1, size) for name in flats)
    moments = {Optimizer.ADAM: ("mean", "square"), Optimizer.RMSPROP: ("square",)}.get(optimizer["kind"], ())
    yield from ((optimizer, name, np.float32, 1, size) for name in moments)
    yield from ((optimizer, name, np.int64, parameters, None) for name in ("starts", "ends"))
    yield optimizer, "steps", np.float32, parameters, None
    yield network, "ones", np.float32, 1, padded(rows)


def check_position(position: int, capacity: int) -> None:
    if not 0 <= position < capacity:
        raise LayoutError(f"replay_buffer: its position is {position}, and its buffer_size is {capacity}.")


def check_layout(agent: Any, layers: np.ndarray | None) -> None:
    """Call this whenever a record has been filled in anew. `layers` are the compiled network's."""
    needs = [*_batch_needs(agent), *(() if layers is None else _network_needs(agent, layers))]
    if capacity := agent["memory"]["capacity"]:
        check_position(agent["clock"]["position"], capacity)
        needs += _memory_needs(agent)
    for record, name, kind, rows, columns in needs:
        _, has_rows, has_columns, stride, element = record[name].item()
        # Vectors and rings take their length from the array, and products their width.
        fits = (has_rows, stride) == (rows, 1) if columns is None else has_rows >= rows and has_columns >= columns
        if not fits or element != np.dtype(kind).num:
            raise LayoutError(
                f"{name}: the kernels need {rows} x {columns or 1} values of {kind.__name__}, and were given "
                f"{has_rows} x {has_columns}" + ("." if element == np.dtype(kind).num else " of another type.")
            )
