"""The last linear layer. It has only a few units, so its weights are stored as (units, inputs)."""

from sb3_ablation.agent.compiled.jit import Record
from sb3_ablation.agent.compiled.layers.dense import finish_backward, read, transposed_gradient
from sb3_ablation.agent.compiled.layers.kind import Kind, vector_slots
from sb3_ablation.agent.compiled.products import padded
from sb3_ablation.agent.compiled.records import matrix
from sb3_ablation.agent.compiled.simd import LANES, element, load, multiply_add, total, zeros


def _forward(head: Record, parameters: Record, rows: int, out: Record) -> None:
    inputs, weights, bias = matrix(head.input), matrix(parameters.weights), matrix(parameters.bias)
    q, width, units = matrix(out), head.input.columns, head.units
    for unit in range(0, units, 2):  # two units share each load
        other = min(unit + 1, units - 1)
        for row in range(rows):
            first = second = zeros(LANES)
            for at in range(0, width, LANES):
                values = load(inputs, row, at, LANES)
                first = multiply_add(values, load(weights, unit, at, LANES), first)
                second = multiply_add(values, load(weights, other, at, LANES), second)
            q[row, unit] = total(first) + element(bias, 0, unit)
            q[row, other] = total(second) + element(bias, 0, other)


def _backward(head: Record, rows: int, _agent: Record) -> None:
    transposed_gradient(head, head.gradient.weights, rows)
    finish_backward(head, head.used.weights, rows)


HEAD = Kind(
    _forward,
    _backward,
    read,
    slots=lambda layer: vector_slots(layer) | {"weights": (layer.units, padded(layer.fan_in))},
    scratch=lambda layer, rows: {"delta_transposed": (layer.units, rows)},
    mixes_units=True,
)
