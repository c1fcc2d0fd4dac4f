"""Where arrays are handed to the kernels, which check no index. Every size, dtype and layout is checked here."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sb3_ablation.agent.compiled.layers.atoms import ATOMS
from sb3_ablation.agent.compiled.layers.kind import Layer
from sb3_ablation.agent.compiled.moments import CHUNK, Optimizer
from sb3_ablation.agent.compiled.noise import LEVELS
from sb3_ablation.agent.compiled.products import BLOCK, padded, round_up, stride_of
from sb3_ablation.agent.compiled.replay import Sampling
from sb3_ablation.agent.compiled.simd import LANES

# A record, its field, the dtype, and the rows and columns that the kernels touch. No columns means a plain vector.
Need = tuple[Any, str, type, int, int | None]


BATCH_VECTORS = ("returns", "discounts", "weights", "predictions", "td_targets", "errors", "losses", "derivatives")
BATCH_MATRICES = ("q", "target_q", "next_q", "next_target_q", "q_gradient")


JOURNAL_LENGTH = 2**16
_HUGE_PAGE = 2**19  # floats


class LayoutError(ValueError):
    """An array does not fit the kernels."""


def aligned_zeros(count: int) -> np.ndarray:
    """A large array starts a huge page, which numpy asks for from 4 MiB on. It saves a wide layer a tenth."""
    unit = _HUGE_PAGE if count >= _HUGE_PAGE // 8 else LANES
    spare = np.empty(count + 2 * unit, np.float32)  # so that the unused part takes no memory
    used = spare[-spare.ctypes.data // 4 % unit :][:count]
    used[:] = 0
    return used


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


def _observations(record: Any, name: str, rows: int, agent: Any) -> Need:
    """Of the type that the next observations are stored in, if the kernels read that."""
    stored = agent["memory"]["next_observations"]["element"]
    kinds = (each for each in (np.bool_, np.uint8, np.int8) if np.dtype(each).num == stored)
    kind = np.float32 if agent["network"]["one_hot"] else next(kinds, np.float32)
    return record, name, kind, rows, int(agent["observation"]["columns"])


def _batch_needs(agent: Any) -> Iterator[Need]:
    batch, size, n_outputs = agent["batch"], int(agent["rule"]["batch_size"]), int(agent["rule"]["n_outputs"])
    yield from ((agent, name, np.uint64, 1, None) for name in ("exploration_stream", "sampling_stream", "noise_stream"))
    if agent["atoms"]["count"]:
        yield agent["atoms"], "table", np.float32, 4, int(agent["atoms"]["span"])
    yield from ((batch, name, np.int64, size, None) for name in ("rows", "last_rows", "actions"))
    yield from ((batch, name, np.float32, size, None) for name in BATCH_VECTORS)
    yield agent, "journal", np.uint32, JOURNAL_LENGTH, None
    yield batch, "masses", np.float64, size, None
    yield from (_tiles(batch, name, size, n_outputs) for name in BATCH_MATRICES)
    if rows := int(agent["memo"]["stamps"]["rows"]):
        yield agent["memo"], "stamps", np.int64, rows, None
        yield agent["memo"], "values", np.float32, rows, n_outputs
        yield agent["memo"], "unseen_rows", np.int64, size, None
    if agent["memo"]["target"]["rows"]:
        yield agent["network"], "target", np.float32, 1, round_up(int(agent["memo"]["target"]["columns"]), CHUNK)
        yield _observations(agent["memo"], "observations", rows, agent)


def _memory_needs(agent: Any) -> Iterator[Need]:
    memory = agent["memory"]
    rows = int(memory["capacity"] * agent["rule"]["n_envs"])
    yield memory, "actions", np.int64, rows, None
    yield from ((memory, name, np.float32, rows, None) for name in ("rewards", "dones", "timeouts"))
    if agent["rule"]["sampling"] == Sampling.PRIORITIZED:
        yield memory, "priorities", np.float64, 2 << (rows - 1).bit_length(), None
    if agent["network"]["layers"]["rows"]:
        columns = int(agent["observation"]["columns"])
        yield from (_observations(memory, name, rows, agent) for name in ("observations", "next_observations"))
        yield from ((agent, name, np.float32, 1, columns) for name in ("observation", "next_observation"))


def _layer_needs(record: Any, layer: Layer, inputs: tuple[int, int], rows: int) -> Iterator[Need]:
    for role in ("online", "target", "gradient"):
        yield from ((record[role], name, np.float32, *shape) for name, shape in layer.slots().items())
    yield from ((record["used"], name, np.float32, *shape) for name, shape in layer.kind.slots(layer).items())
    if layer.is_noisy:
        yield from (_tiles(record, "input_noise", 1, layer.fan_in), _tiles(record, "unit_noise", 1, layer.units))
    shapes = {"input": inputs, **dict.fromkeys(("output", "delta"), layer.kind.outputs(layer, rows))}
    if not layer.is_first:
        shapes["input_delta"] = shapes["input"]
    yield from (_tiles(record, name, *shape) for name, shape in (shapes | layer.kind.scratch(layer, rows)).items())
    for name, table in layer.kind.tables(layer).items():
        if isinstance(table, np.ndarray):
            yield record, name, table.dtype.type, len(table), (*table.shape, None)[1]
    for name, (length, columns) in layer.kind.counts(layer, rows).items():
        yield record, name, np.int64, length, columns if columns > 1 else None
    if layer.kind.flags_rows:
        yield record, "active", np.int64, -(-layer.fan_in // BLOCK), None
        yield record, "moved_at", np.int64, layer.fan_in, None
    yield record, "real_units", np.float32, 1, padded(layer.units)
    yield record, "ones", np.float32, 1, padded(rows)


def _network_needs(agent: Any, records: np.ndarray, layers: list[Layer]) -> Iterator[Need]:
    network, optimizer, rows = agent["network"], agent["optimizer"], int(agent["rule"]["batch_size"])
    inputs = records[0]["fan_in"] if network["one_hot"] else agent["observation"]["columns"]
    outputs = agent["rule"]["n_actions"]
    if [*records["fan_in"], outputs] != [inputs, *records["units"]] or len(records) != network["layers"]["rows"]:
        raise LayoutError(f"The network's layers do not lead from {inputs} inputs to {outputs} outputs.")
    if any(each.is_noisy for each in layers):
        yield agent, "noise_levels", np.float32, LEVELS, None
    if (layers[-1].geometry[0] if layers[-1].kind is ATOMS else 0) != agent["atoms"]["count"]:
        raise LayoutError("The network does not end in the model's atoms.")
    given = rows, layers[0].fan_in
    for record, layer in zip(records, layers, strict=True):
        yield from _layer_needs(record, layer, given, rows)
        given = layer.kind.outputs(layer, rows)
    yield from (
        _tiles(agent["batch"], name, rows, layers[-1].fan_in)
        for name in BATCH_MATRICES
        if not layers[-1].kind.mixes_units
    )
    size, parameters = round_up(int(network["online"]["columns"]), CHUNK), int(optimizer["steps"]["rows"])
    flats = ("online", "target", "gradient", *["real"] * int(network["real"]["rows"]))
    yield from ((network, name, np.float32, 1, size) for name in flats)
    moments = {Optimizer.ADAM: ("mean", "square"), Optimizer.RMSPROP: ("square",)}.get(optimizer["kind"], ())
    moments += ("velocity",) * bool(optimizer["momentum"]) + ("mean",) * bool(optimizer["mean"]["rows"])
    yield from ((optimizer, name, np.float32, 1, size) for name in moments)
    yield from ((optimizer, name, np.int64, parameters, None) for name in ("starts", "ends"))
    yield optimizer, "steps", np.float32, parameters, None


def check_position(position: int, capacity: int) -> None:
    if not 0 <= position < capacity:
        raise LayoutError(f"replay_buffer: its position is {position}, and its buffer_size is {capacity}.")


def check_layout(agent: Any, layers: tuple[np.ndarray, list[Layer]] | None) -> None:
    """Call this whenever a record has been filled in anew. `layers` are the compiled network's, and their records."""
    needs = [*_batch_needs(agent), *(() if layers is None else _network_needs(agent, *layers))]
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
