"""Build a trial's SB3 model and environment from its settings."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_ablation.agent.dqn import AblationDQN
from sb3_ablation.agent.policies import find_policy
from sb3_ablation.agent.randomness import private_randomness
from sb3_ablation.envs.making import make_env
from sb3_ablation.envs.names import import_class, import_name
from sb3_ablation.envs.spaces import check_spaces
from sb3_ablation.envs.wrapping import KeepFinalObservation
from sb3_ablation.grids.named_code import full_name, names_a_class, own_names
from sb3_ablation.results.format import Weights
from sb3_ablation.settings import LinearRate, TrialSettings, calls_in
from sb3_ablation.switches import Switches


def _with_classes(keywords: Mapping[str, Any]) -> dict[str, Any]:
    def resolve(key: str, value: Any) -> Any:
        if not names_a_class(key, value):
            return _with_classes(value) if isinstance(value, Mapping) else value
        return import_name(full_name(value))

    return {key: resolve(key, value) for key, value in keywords.items()}


def seeded_env(settings: TrialSettings, seed: int, **more_kwargs: Any) -> gym.Env:
    """Each one of a seed has the same task, even if the constructor draws it."""
    with private_randomness(seed if settings.env_kwargs or own_names(settings) else None):
        return make_env(settings, **more_kwargs)


def build_model(settings: TrialSettings, env: gym.Env | VecEnv, seed: int) -> DQN:
    check_spaces(env.observation_space, env.action_space)
    settings = settings.model_copy(deep=True)  # a user's code may change the arguments that it is given
    agent = settings.agent
    arguments = {**dict(agent), "policy_kwargs": _with_classes(agent.policy_kwargs), "env": env, "seed": seed}
    if isinstance(rate := agent.learning_rate, LinearRate):
        arguments["learning_rate"] = LinearSchedule(rate.start, rate.end, rate.end_fraction)
    if agent.policy == "MlpPolicy" and isinstance(env.observation_space, spaces.Dict):
        arguments["policy"] = "MultiInputPolicy"
    arguments["replay_buffer_class"] = agent.replay_buffer_class and import_class(agent.replay_buffer_class, BaseBuffer)
    arguments["replay_buffer_kwargs"] = dict(agent.replay_buffer_kwargs)  # SB3 adds to it
    for name, own in calls_in(settings.agent_class):
        return import_class(name, AblationDQN)(**arguments | own)
    if agent.engine != "sb3":
        return AblationDQN(**arguments)
    arguments |= {"policy": find_policy(arguments["policy"]), "max_grad_norm": agent.max_grad_norm or math.inf}
    arguments["env"] = env if isinstance(env, VecEnv) else KeepFinalObservation(env)
    model = DQN(**{name: value for name, value in arguments.items() if name not in Switches.model_fields})
    model.set_logger(Logger(None, []))
    return model


def set_weights(model: DQN, weights: Weights) -> None:
    tensors = {name: torch.tensor(array) for name, array in weights.items()}
    model.q_net.load_state_dict(tensors)
    model.q_net_target.load_state_dict(tensors)
