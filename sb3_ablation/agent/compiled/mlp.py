"""The forward and backward pass of a ReLU network of any depth and width.

Hidden weights are stored as (inputs, units), so that units are the SIMD lanes. The last layer, the head, has only a
few units and is stored as (units, inputs).
"""

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.layer_norm import normalise, normalise_backward
from sb3_ablation.agent.compiled.products import GATE, PLAIN, RECTIFY, product, transpose
from sb3_ablation.agent.compiled.records import layers_of, matrix
from sb3_ablation.agent.compiled.simd import LANES, element, load, multiply_add, store, total, zeros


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
    for index in range(len(layers) - 1):
        layer = layers[index]
        parameters = layer.target if of_target else layer.online
        sums, ending = (layer.normalised, PLAIN) if layer.has_norm else (layer.output, RECTIFY)
        product(sums, layer.input, parameters.weights, rows, layer.fan_in, parameters.bias, ending, sums)
        if layer.has_norm:
            normalise(layer, parameters, rows)
    head = layers[len(layers) - 1]
    _head_forward(head, head.target if of_target else head.online, rows, matrix(q))
    if network.dueling:
        _add_value_to_advantages(matrix(q), rows, head.units - 1)


@inlined
def _head_forward(head: Record, parameters: Record, rows: int, q: np.ndarray) -> None:
    inputs, weights, bias = matrix(head.input), matrix(parameters.weights), matrix(parameters.bias)
    width, units = head.input.columns, head.units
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


@inlined
def _sum_over_actions(values: np.ndarray, row: int, n_actions: int) -> np.float32:
    summed = np.float32(0)
    for action in range(n_actions):
        summed += element(values, row, action)
    return summed


@kernel
def _add_value_to_advantages(q: np.ndarray, rows: int, n_actions: int) -> None:
    for row in range(rows):
        offset = q[row, n_actions] - _sum_over_actions(q, row, n_actions) / np.float32(n_actions)
        for action in range(n_actions):
            q[row, action] += offset


@kernel
def _split_into_value_and_advantages(gradient: np.ndarray, rows: int, n_actions: int) -> None:
    for row in range(rows):
        gradient[row, n_actions] = _sum_over_actions(gradient, row, n_actions)
        for action in range(n_actions):
            gradient[row, action] -= gradient[row, n_actions] / np.float32(n_actions)


@kernel
def _weight_gradient(layer: Record, is_head: bool, rows: int, nothing: Record) -> None:
    """input.T @ delta, or its transpose for the head. A product skips the zeros of its left side only."""
    gradient = layer.gradient.weights
    if is_head or layer.gradient_transposed.rows:
        out = gradient if is_head else layer.gradient_transposed
        transpose(layer.delta_transposed, layer.delta, rows, layer.units)
        product(out, layer.delta_transposed, layer.input, layer.units, rows, nothing, PLAIN, nothing)
        if not is_head:
            transpose(gradient, out, layer.units, layer.fan_in)
    else:
        transpose(layer.input_transposed, layer.input, rows, layer.fan_in)
        product(gradient, layer.input_transposed, layer.delta, layer.fan_in, rows, nothing, PLAIN, nothing)


@kernel
def backward(network: Record, rows: int) -> None:
    """Write every parameter's gradient, from the head's delta and the activations of the last `forward`."""
    layers, nothing = layers_of(network.layers), network.nothing
    last = len(layers) - 1
    if network.dueling:
        _split_into_value_and_advantages(matrix(layers[last].delta), rows, layers[last].units - 1)
    for index in range(last, -1, -1):
        layer = layers[index]
        weights = layer.online.weights
        if layer.has_norm:
            normalise_backward(layer, rows)
        if layer.has_bias:
            product(layer.gradient.bias, network.ones, layer.delta, 1, rows, nothing, PLAIN, nothing)
        _weight_gradient(layer, index == last, rows, nothing)
        if index > 0:
            if index < last:
                transpose(layer.weights_transposed, weights, layer.fan_in, layer.units)
                weights = layer.weights_transposed
            product(layers[index - 1].delta, layer.delta, weights, rows, layer.units, nothing, GATE, layer.input)
