"""The end of a distributional network. It lays the atoms out for `distributions.py`, with any dueling sum."""

from typing import Any

import numpy as np
import torch

from sb3_ablation.agent.compiled.distributions import REAL, summarise
from sb3_ablation.agent.compiled.jit import Record
from sb3_ablation.agent.compiled.layers.kind import Kind, in_order, require_as_released
from sb3_ablation.agent.compiled.products import round_up
from sb3_ablation.agent.compiled.records import flat, matrix
from sb3_ablation.agent.compiled.simd import LANES, load, store, where_above, zeros
from sb3_ablation.agent.known_code import NotCompilable


def row_width(n_actions: int, atoms: int) -> int:
    return round_up(n_actions, LANES) + n_actions * round_up(atoms, LANES)


def _trials() -> list[tuple[dict[str, Any], torch.Tensor, list[list[float]]]]:
    outputs = torch.tensor([[1.0, 3, 4, 4]]).log()
    return [
        ({"atoms": 2, "value_range": (-4.0, 8.0)}, outputs, [[5, 2]]),
        ({"atoms": 2, "value_range": None}, outputs.exp(), [[2, 4]]),
    ]


def _read(module: Any, order: np.ndarray) -> dict[str, Any]:
    require_as_released(module, "Expectation", _trials)
    if len(shape := in_order(order)) != 1 or shape[0] % module.atoms:
        raise NotCompilable(f"outputs of shape {shape} are not {module.atoms} atoms for each action")
    return {"shape": (shape[0] // module.atoms,), "geometry": (module.atoms, module.value_range)}


# `variety` is 1 if the last of the input's sets of atoms is the state's value. A set is read in whole vectors, which
# run over into the next, or into a spare row.


def _forward(layer: Record, _parameters: Record, rows: int, out: Record) -> None:
    inputs, values, atoms, n_actions = flat(layer.input), matrix(out), layer.atoms, layer.units
    for row in range(rows):
        for at in range(0, atoms.span, LANES):
            start, offset = row * layer.input.stride + at, zeros(LANES)
            if layer.variety:
                for action in range(n_actions):
                    offset = offset + load(inputs, 0, start + action * atoms.count, LANES)
                offset = load(inputs, 0, start + n_actions * atoms.count, LANES) - offset / n_actions
            for action in range(n_actions):
                summed = load(inputs, 0, start + action * atoms.count, LANES) + offset
                store(values, row, atoms.first + action * atoms.span + at, summed)
    summarise(atoms, out, rows, n_actions)


def _backward(layer: Record, rows: int, _agent: Record) -> None:
    delta, input_delta, atoms, n_actions = matrix(layer.delta), flat(layer.input_delta), layer.atoms, layer.units
    for row in range(rows):
        for part in range(n_actions + layer.variety):
            for at in range(0, atoms.span, LANES):
                derivative = zeros(LANES)
                for action in range(n_actions * layer.variety):
                    derivative = derivative + load(delta, row, atoms.first + action * atoms.span + at, LANES)
                if part < n_actions:
                    derivative = load(delta, row, atoms.first + part * atoms.span + at, LANES) - derivative / n_actions
                derivative = where_above(load(matrix(atoms.table), REAL, at, LANES), 0, derivative)
                store(input_delta, 0, row * layer.input_delta.stride + part * atoms.count + at, derivative)


ATOMS = Kind(
    _forward,
    _backward,
    _read,
    mixes_units=True,
    outputs=lambda layer, rows: (rows, row_width(layer.units, layer.geometry[0])),
)
