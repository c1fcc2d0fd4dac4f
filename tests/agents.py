"""Small environments and models that the agent's tests share."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from sb3_ablation import AblationDQN

NETWORKS = ["auto", "torch"]
SMALL = {
    "learning_rate": 1e-3,
    "buffer_size": 500,
    "batch_size": 16,
    "learning_starts": 20,
    "train_freq": 1,
    "target_update_interval": 25,
    "policy_kwargs": {"net_arch": [24]},
    "seed": 0,
    "device": "cpu",
}


# With a buffer of one and no exploration, neither model draws a random number.
DETERMINED = {
    "exploration_initial_eps": 0,
    "exploration_final_eps": 0,
    "learning_starts": 0,
    "buffer_size": 1,
    "batch_size": 1,
}


def small(env="CartPole-v1", policy="MlpPolicy", kind=AblationDQN, **changes):
    return kind(policy, env, **{**SMALL, **changes})


def weights(network):
    return torch.cat([parameter.detach().reshape(-1) for parameter in network.parameters()]).cpu().numpy()


def assert_same(ours, stock):
    assert (ours.num_timesteps, ours._n_updates) == (stock.num_timesteps, stock._n_updates)
    np.testing.assert_allclose(weights(ours.q_net), weights(stock.q_net), atol=2e-5)


class EveryStep(BaseCallback):
    def __init__(self, action=lambda callback: None):
        super().__init__()
        self.action, self.seen = action, []

    def _on_step(self):
        self.seen.append(self.action(self))
        return True


class Noise(gym.Env):
    """Random observations and rewards in the given spaces, with terminal and truncated steps."""

    def __init__(self, observations=5, actions=3):
        is_size = isinstance(observations, int)
        self.observation_space = spaces.Box(-2, 2, (observations,)) if is_size else observations
        self.action_space = spaces.Discrete(actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        luck = self.np_random.random()
        return self.observation_space.sample(), 3 * self.np_random.normal(), luck < 0.15, luck > 0.85, {}


class Chain(gym.Env):
    """States 0, 1, ... in order, whatever the action. `rewards[state][action]` is the reward."""

    def __init__(self, rewards, ending="terminated"):
        self.rewards, self.ending = rewards, ending
        self.observation_space, self.action_space = spaces.Discrete(len(rewards)), spaces.Discrete(len(rewards[0]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        reward, self.state = self.rewards[self.state][action], (self.state + 1) % len(self.rewards)
        over = self.state == 0
        return self.state, reward, over and self.ending == "terminated", over and self.ending == "truncated", {}


def tabular(env, **changes):
    """Textbook Q-learning, unless changed."""
    textbook = {"optimizer": "sgd", "loss": "mse", "max_grad_norm": None, "policy_kwargs": {}, "learning_starts": 0}
    return small(env, "TabularPolicy", **{**textbook, **changes})


def table(network):
    """Q by state and action."""
    return network.q_net[0].weight.detach().numpy().T.copy()


def set_table(network, values):
    network.q_net[0].weight.data[...] = torch.tensor(np.array(values, np.float32).T)


def add(model, state, action, reward, next_state, ending=None):
    info = {"TimeLimit.truncated": ending == "truncated"}
    arrays = (np.array([value]) for value in (state, next_state, action, reward, ending is not None))
    model.replay_buffer.add(*arrays, [info])
