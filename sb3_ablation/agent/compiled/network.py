"""The forward and backward pass through a sequence of layers."""

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined
from sb3_ablation.agent.compiled.records import call_kernel, layers_of


@inlined
def forward(agent: Record, of_target: bool, rows: int, q: Record, with_noise: bool) -> None:
    layers = layers_of(agent.network.layers)
    for index in range(len(layers)):
        layer = layers[index]
        parameters = layer.target if of_target else layer.online
        if layer.draw and with_noise:
            call_kernel(layer.draw, (layer, parameters, np.int64(rows), agent))
            parameters = layer.used
        call_kernel(layer.forward, (layer, parameters, np.int64(rows), q))


@inlined
def backward(agent: Record, rows: int) -> None:
    """Write every parameter's gradient, from the last layer's delta and the activations of the last `forward`."""
    layers, agent.optimizer.unstored_squares = layers_of(agent.network.layers), 0
    for index in range(len(layers) - 1, -1, -1):
        call_kernel(layers[index].backward, (layers[index], np.int64(rows), agent))
        if layers[index].draw:
            call_kernel(layers[index].finish, (layers[index], np.int64(rows), agent))
