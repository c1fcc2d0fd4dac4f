"""Q = V + A - mean(A), where the head's last unit is V."""

from typing import Any

import numpy as np
import torch

from sb3_ablation.agent.compiled.jit import Record, inlined
from sb3_ablation.agent.compiled.layers.kind import Kind, in_order, require_as_released
from sb3_ablation.agent.compiled.records import matrix
from sb3_ablation.agent.compiled.simd import element


def _trials() -> list[tuple[dict[str, Any], torch.Tensor, list[list[float]]]]:
    outputs = torch.tensor([[1.0, -4, 9, 64], [-32, 0, 2, -0.5]])
    return [
        ({"atoms": 1}, outputs, [[63, 58, 71], [-22.5, 9.5, 11.5]]),
        ({"atoms": 2}, torch.tensor([[1.0, 2, 5, 10, 30, 70]]), [[28, 66, 32, 74]]),
    ]


def _read(module: Any, order: np.ndarray) -> dict[str, Any]:
    """With several atoms it must be followed by their expectation, which then does its work."""
    require_as_released(module, "DuelingSum", _trials)
    return {"shape": (in_order(order)[-1] - module.atoms,), "variety": module.atoms}


@inlined
def _sum_over_actions(values: np.ndarray, row: int, n_actions: int) -> np.float32:
    summed = np.float32(0)
    for action in range(n_actions):
        summed += element(values, row, action)
    return summed


def _forward(layer: Record, _parameters: Record, rows: int, out: Record) -> None:
    q, n_actions = matrix(out), layer.units
    for row in range(rows):
        offset = q[row, n_actions] - _sum_over_actions(q, row, n_actions) / np.float32(n_actions)
        for action in range(n_actions):
            q[row, action] += offset


def _backward(layer: Record, rows: int, _agent: Record) -> None:
    gradient, n_actions = matrix(layer.delta), layer.units
    for row in range(rows):
        gradient[row, n_actions] = _sum_over_actions(gradient, row, n_actions)
        for action in range(n_actions):
            gradient[row, action] -= gradient[row, n_actions] / np.float32(n_actions)


DUELING = Kind(_forward, _backward, _read)
