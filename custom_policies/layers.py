"""The modules that Rainbow's parts add to a Q-network."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

Noise = tuple[torch.Tensor, torch.Tensor]


class DuelingSum(nn.Module):
    """Q = V + A - mean(A), from the advantages followed by the state's value. Each has `atoms` numbers."""

    def __init__(self, atoms: int = 1) -> None:
        super().__init__()
        self.atoms = atoms

    def forward(self, outputs: torch.Tensor) -> torch.Tensor:
        by_action = outputs.unflatten(1, (-1, self.atoms))
        advantages, value = by_action[:, :-1], by_action[:, -1:]
        return (value + advantages - advantages.mean(dim=1, keepdim=True)).flatten(1)


class NoisyLinear(nn.Linear):
    """Factorised Gaussian noise (Fortunato et al., 2018). `weight` and `bias` are the means.

    It uses `noise` if that is set, as AblationDQN does. Otherwise it draws its own, but only in training mode.
    """

    def __init__(self, inputs: int, units: int, scale: float = 0.5) -> None:
        super().__init__(inputs, units)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, scale / inputs**0.5))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, scale / inputs**0.5))
        self.noise: Noise | None = None  # by input and by unit, each already sign(e) * sqrt(|e|)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.noise is None and not self.training:
            return functional.linear(inputs, self.weight, self.bias)
        drawn = (torch.randn(size).to(inputs) for size in reversed(self.weight.shape))
        by_input, by_unit = self.noise or (each.sign() * each.abs().sqrt() for each in drawn)
        weight = self.weight + self.weight_sigma * torch.outer(by_unit, by_input)
        return functional.linear(inputs, weight, self.bias + self.bias_sigma * by_unit)


class Expectation(nn.Module):
    """Each action's Q, from its `atoms` outputs: the logits of evenly spaced values, or with no range its quantiles."""

    def __init__(self, atoms: int, value_range: tuple[float, float] | None) -> None:
        super().__init__()
        self.atoms, self.value_range = atoms, value_range

    def forward(self, outputs: torch.Tensor) -> torch.Tensor:
        by_action = outputs.unflatten(1, (-1, self.atoms))
        if self.value_range is None:
            return by_action.mean(dim=2)
        return by_action.softmax(dim=2) @ torch.linspace(*self.value_range, self.atoms).to(outputs)


class Rescale(nn.Module):
    """Maps each input's range to [-1, 1], and clips nothing."""

    def __init__(self, low: Sequence[float], high: Sequence[float]) -> None:
        super().__init__()
        self.scale = tuple(2 / (top - bottom) for bottom, top in zip(low, high, strict=True))
        self.shift = tuple(-1 - bottom * scale for bottom, scale in zip(low, self.scale, strict=True))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs * inputs.new_tensor(self.scale) + inputs.new_tensor(self.shift)
