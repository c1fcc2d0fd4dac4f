"""A user's convolutions on dense input, as SB3's manual would have them written."""

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class Static(gym.Env):
    """Noise, at next to no cost."""

    def __init__(self, shape):
        self.observation_space, self.action_space = gym.spaces.Box(0, 1, shape), gym.spaces.Discrete(6)
        self.frames = np.random.default_rng(0).random((64, *shape), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.frames[0].copy(), {}

    def step(self, action):
        return self.frames[self.np_random.integers(64)].copy(), float(action == 0), False, False, {}


class Convolutions(BaseFeaturesExtractor):
    def __init__(self, space, filters):
        pairs = zip([space.shape[0], *filters], filters, strict=False)
        layers = nn.Sequential(*(each for pair in pairs for each in (nn.Conv2d(*pair, 3), nn.ReLU())), nn.Flatten())
        super().__init__(space, layers(torch.zeros(1, *space.shape)).shape[1])
        self.layers = layers

    def forward(self, observations):
        return self.layers(observations)


gym.register("Static-v0", Static, max_episode_steps=100)
