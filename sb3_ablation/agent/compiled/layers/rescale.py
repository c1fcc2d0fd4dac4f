"""A fixed scale and shift of each observed value."""

from typing import Any

import numpy as np
import torch

from sb3_ablation.agent.compiled.jit import Record
from sb3_ablation.agent.compiled.layers.kind import Kind, Layer, in_order, require_as_released
from sb3_ablation.agent.compiled.products import padded
from sb3_ablation.agent.compiled.records import matrix
from sb3_ablation.agent.compiled.simd import LANES, load, store
from sb3_ablation.agent.known_code import NotCompilable


def _trials() -> list[tuple[dict[str, Any], torch.Tensor, list[list[float]]]]:
    return [({"scale": (2.0, -3.0), "shift": (1.0, 5.0)}, torch.tensor([[70.0, -4]]), [[141, 17]])]


def _read(module: Any, order: np.ndarray) -> dict[str, Any]:
    require_as_released(module, "Rescale", _trials)
    if {in_order(order), np.shape(module.scale), np.shape(module.shift)} != {(order.size,)}:
        raise NotCompilable("the inputs are rescaled other than one by one")
    return {"shape": order.shape, "geometry": (tuple(module.scale), tuple(module.shift))}


def _tables(layer: Layer) -> dict[str, Any]:
    return {"line": np.pad(np.array(layer.geometry, np.float32), [(0, 0), (0, padded(layer.units) - layer.units)])}


def _forward(layer: Record, _parameters: Record, rows: int, _q: Record) -> None:
    inputs, output, line = matrix(layer.input), matrix(layer.output), matrix(layer.line)
    for row in range(rows):
        for at in range(0, layer.output.columns, LANES):
            store(output, row, at, load(inputs, row, at, LANES) * load(line, 0, at, LANES) + load(line, 1, at, LANES))


def _backward(layer: Record, rows: int, _agent: Record) -> None:
    delta, line = matrix(layer.delta), matrix(layer.line)
    for row in range(rows * (layer.input_delta.rows > 0)):
        for at in range(0, layer.output.columns, LANES):
            store(delta, row, at, load(delta, row, at, LANES) * load(line, 0, at, LANES))


RESCALE = Kind(_forward, _backward, _read, tables=_tables)
