import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn

from .features import MinAtarFeatures
from .layers import DuelingSum, Expectation, NoisyLinear, Rescale

_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("dueling", "noisy", "layer_norm", "glorot"), False),
    **dict.fromkeys(("distribution", "convolution", "input_range"), None),
    "atoms": 51,
    "value_range": (-10.0, 10.0),
    "noise_scale": 0.5,
}


def _is_rising(pair: Any) -> bool:
    are_numbers = isinstance(pair, Sequence) and len(pair) == 2 and all(isinstance(each, int | float) for each in pair)
    return are_numbers and -math.inf < pair[0] < pair[1] < math.inf


def _check(parts: dict[str, Any], inputs: int) -> None:
    ranges = parts["input_range"]
    rules = {
        **{
            name: (isinstance(parts[name], bool), "true or false")
            for name in ("dueling", "noisy", "layer_norm", "glorot")
        },
        "distribution": (parts["distribution"] in (None, False, "categorical", "quantile"), "categorical or quantile"),
        "atoms": (type(parts["atoms"]) is int and 2 <= parts["atoms"] <= 4096, "a whole number from 2 to 4096"),
        "value_range": (_is_rising(parts["value_range"]), "[low, high]"),
        "noise_scale": (isinstance(parts["noise_scale"], int | float), "a number"),
        "input_range": (
            ranges is None or (isinstance(ranges, Sequence) and len(ranges) == inputs and all(map(_is_rising, ranges))),
            f"[low, high] for each of {inputs} flat inputs",
        ),
    }
    for name, (is_right, wanted) in rules.items():
        if not is_right:
            raise ValueError(f"{name} should be {wanted} (got {parts[name]!r})")


class RainbowPolicy(DQNPolicy):
    """A Q-network with any of Rainbow's parts, and with none by default. docs/rainbow.md describes its arguments."""

    preset: ClassVar[dict[str, Any]] = {}

    def __init__(self, observation_space: spaces.Space, *args: Any, **kwargs: Any) -> None:
        kwargs = self.preset | {name: value for name, value in kwargs.items() if value is not None}
        self.parts = parts = {name: kwargs.pop(name, default) for name, default in _DEFAULTS.items()}
        if parts["convolution"] is None:
            parts["convolution"] = len(observation_space.shape or ()) == 3 and "features_extractor_class" not in kwargs
        _check(parts, 0 if parts["convolution"] else spaces.flatdim(observation_space))
        if parts["convolution"]:
            kwargs = {"features_extractor_class": MinAtarFeatures, "net_arch": [128]} | kwargs
        super().__init__(observation_space, *args, **kwargs)
        self.set_training_mode(False)  # or `q_net` would start out noisy

    def _linear(self, plain: nn.Linear) -> nn.Linear:
        if self.parts["glorot"]:
            nn.init.xavier_uniform_(plain.weight)
            nn.init.zeros_(plain.bias)
        if not self.parts["noisy"]:
            return plain
        with torch.random.fork_rng(devices=[]):
            noisy = NoisyLinear(plain.in_features, plain.out_features, self.parts["noise_scale"])
        noisy.weight, noisy.bias = plain.weight, plain.bias
        return noisy

    def make_q_net(self) -> QNetwork:
        # SB3's own layers are kept, so that one seed starts every choice of parts from the same hidden weights.
        network, parts = super().make_q_net(), self.parts
        *hidden, head = network.q_net
        layers: list[nn.Module] = [Rescale(*zip(*parts["input_range"], strict=True))] if parts["input_range"] else []
        if parts["layer_norm"] and isinstance(features := network.features_extractor, MinAtarFeatures):
            features.layers.insert(2, nn.LayerNorm(features.output_shape))
        for layer in hidden:
            layers.append(self._linear(layer) if isinstance(layer, nn.Linear) else layer)
            if parts["layer_norm"] and isinstance(layer, nn.Linear):
                layers.append(nn.LayerNorm(layer.out_features))
        assert isinstance(head, nn.Linear)
        atoms = parts["atoms"] if parts["distribution"] else 1
        units = (head.out_features + parts["dueling"]) * atoms
        layers.append(self._linear(head if units == head.out_features else nn.Linear(head.in_features, units)))
        if parts["dueling"]:
            layers.append(DuelingSum(atoms))
        if parts["distribution"]:
            low, high = map(float, parts["value_range"])
            layers.append(Expectation(atoms, (low, high) if parts["distribution"] == "categorical" else None))
        network.q_net = nn.Sequential(*layers)
        return network.to(self.device)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self.parts
