import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class ChannelsFirst(nn.Module):
    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return observations.permute(0, 3, 1, 2)


class MinAtarFeatures(BaseFeaturesExtractor):
    """One convolution of 3 x 3 and a ReLU, on observations whose channels come last."""

    def __init__(self, observation_space: spaces.Space, filters: int = 16) -> None:
        shape, is_turned = observation_space.shape or (), is_image_space(observation_space)  # SB3 turns images itself
        channels, *size = np.roll(shape, 0 if is_turned else 1).tolist() or [0]
        if len(size) != 2 or min(size) < 3:
            raise ValueError(
                f"the convolution needs observations of (height, width, channels), not {observation_space}"
            )
        super().__init__(observation_space, filters * (size[0] - 2) * (size[1] - 2))
        self.output_shape = [filters, size[0] - 2, size[1] - 2]
        first = nn.Identity() if is_turned else ChannelsFirst()
        self.layers = nn.Sequential(first, nn.Conv2d(channels, filters, 3), nn.ReLU(), nn.Flatten())

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)
