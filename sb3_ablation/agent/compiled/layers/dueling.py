"""Q = V + A - mean(A), where the head's last unit is V."""

from functools import cache
from typing import Any

import numpy as np
import torch

from sb3_ablation.agent.compiled.jit import Record, inlined
from sb3_ablation.agent.compiled.layers.kind import Kind, in_order
from sb3_ablation.agent.compiled.records import matrix
from sb3_ablation.agent.compiled.simd import element
from sb3_ablation.agent.known_code import NotCompilable


@cache
def _is_the_dueling_sum(kind: type, forward: Any) -> bool:
    """`custom_policies` is there to be edited, so its code is tried and not trusted."""
    outputs = torch.tensor([[1.0, -4, 9, 64], [-32, 0, 2, -0.5]])
    return torch.allclose(forward(kind(), outputs), torch.tensor([[63.0, 58, 71], [-22.5, 9.5, 11.5]]))


def _read(module: Any, order: np.ndarray) -> dict[str, Any]:
    kind: Any = next(each for each in reversed(type(module).__mro__) if each.__name__ == "DuelingSum")
    if not _is_the_dueling_sum(kind, kind.forward):
        raise NotCompilable("the network sums its own way")
    return {"shape": (in_order(order)[-1] - 1,)}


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
