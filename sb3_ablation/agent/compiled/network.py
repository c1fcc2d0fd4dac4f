"""The forward and backward pass through a sequence of layers."""

from functools import reduce
from typing import Any

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.layers.activation import ACTIVATION
from sb3_ablation.agent.compiled.layers.dense import DENSE
from sb3_ablation.agent.compiled.layers.dueling import DUELING
from sb3_ablation.agent.compiled.layers.head import HEAD
from sb3_ablation.agent.compiled.layers.layer_norm import LAYER_NORM
from sb3_ablation.agent.compiled.records import layers_of, matrix
from sb3_ablation.agent.compiled.simd import LANES, element, store, zeros

# A layer's record holds its kind's place here.
KINDS = (DENSE, HEAD, LAYER_NORM, ACTIVATION, DUELING)


def _by_kind(name: str) -> Any:
    """A compiled function that calls this pass of its first argument's kind."""

    def or_else(others: Any, number: int) -> Any:
        function = getattr(KINDS[number], name)
        return inlined(lambda layer, rest: function(layer, *rest) if layer.kind == number else others(layer, rest))

    return reduce(or_else, reversed(range(len(KINDS))), inlined(lambda _layer, _rest: None))


_forward, _backward = _by_kind("forward"), _by_kind("backward")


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
    else:
        for column in range(size):
            for i in range(count):
                inputs[i, column] = element(observations, rows[i], column)


@kernel
def forward(network: Record, of_target: bool, rows: int, q: Record) -> None:
    layers = layers_of(network.layers)
    for index in range(len(layers)):
        layer = layers[index]
        _forward(layer, (layer.target if of_target else layer.online, rows, q))


@kernel
def backward(network: Record, rows: int) -> None:
    """Write every parameter's gradient, from the last layer's delta and the activations of the last `forward`."""
    layers = layers_of(network.layers)
    for index in range(len(layers) - 1, -1, -1):
        _backward(layers[index], (rows,))
