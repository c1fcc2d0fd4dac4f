"""Build a trial's SB3 model from its settings, untrained or with stored weights."""

import math
from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal

import gymnasium as gym
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule

from sb3_ablation.agent.dqn import AblationDQN, find_policy
from sb3_ablation.agent.refusals import check_spaces
from sb3_ablation.envs.making import make_env
from sb3_ablation.envs.names import import_name
from sb3_ablation.errors import InputError
from sb3_ablation.grids.sources import names_a_class
from sb3_ablation.results.format import Weights, read_snapshot
from sb3_ablation.results.loading import Results, load_results
from sb3_ablation.settings import LinearRate, Switches, TrialSettings


def _with_classes(keywords: Mapping[str, Any]) -> dict[str, Any]:
    def resolve(key: str, value: Any) -> Any:
        if not names_a_class(key, value):
            return _with_classes(value) if isinstance(value, Mapping) else value
        # The zoo writes nn.Tanh and th.optim.RMSprop.
        first, _, rest = value.partition(".")
        short = {"nn": f"torch.nn.{rest}", "th": f"torch.{rest}"}
        return import_name(short.get(first, value) if rest or ":" in value else f"torch.nn.{value}")

    return {key: resolve(key, value) for key, value in keywords.items()}


def build_model(settings: TrialSettings, env: gym.Env, seed: int) -> DQN:
    check_spaces(env.observation_space, env.action_space)
    agent = settings.agent
    arguments = {**dict(agent), "policy_kwargs": _with_classes(agent.policy_kwargs), "env": env, "seed": seed}
    if isinstance(rate := agent.learning_rate, LinearRate):
        arguments["learning_rate"] = LinearSchedule(rate.start, rate.end, rate.end_fraction)
    if agent.policy == "MlpPolicy" and isinstance(env.observation_space, spaces.Dict):
        arguments["policy"] = "MultiInputPolicy"
    if agent.engine != "sb3":
        return AblationDQN(**arguments)
    arguments |= {"policy": find_policy(arguments["policy"]), "max_grad_norm": agent.max_grad_norm or math.inf}
    model = DQN(**{name: value for name, value in arguments.items() if name not in Switches.model_fields})
    model.set_logger(Logger(None, []))
    return model


def set_weights(model: DQN, weights: Weights) -> None:
    tensors = {name: torch.tensor(array) for name, array in weights.items()}
    model.q_net.load_state_dict(tensors)
    model.q_net_target.load_state_dict(tensors)


def load_model(
    results: Results | str | PathLike[str],
    variant: str | None = None,
    seed: int | None = None,
    snapshot: Literal["best", "final"] = "best",
    env: str | None = None,
) -> DQN:
    """Rebuild a stored agent as an SB3 model. The first variant, seed and environment are the default.

    It imports the modules that the trial's settings name. The optimiser and the buffer start empty.
    """
    if snapshot not in ("best", "final"):
        raise InputError(f"snapshot: should be 'best' or 'final' (got {snapshot!r}).")
    results = results if isinstance(results, Results) else load_results(results)
    runs, trial = results.find(variant, seed, env)
    if not trial.has_snapshots:
        why = "it was imported from the RL Zoo" if runs.entry.imported else "its grid has snapshots off"
        raise InputError(f"snapshot: {runs.label} has no stored weights, because {why}.")
    settings = TrialSettings.parse(trial.settings)
    model = build_model(settings, make_env(settings), trial.seed)
    set_weights(model, read_snapshot(results.files[trial.id], snapshot))
    model.exploration_rate = settings.validation.epsilon
    return model
