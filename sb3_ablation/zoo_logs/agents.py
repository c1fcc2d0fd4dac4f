"""Measure the agents that the RL Zoo saved, from their weights alone."""

import io
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

from sb3_ablation.envs.making import make_env
from sb3_ablation.errors import InputError
from sb3_ablation.results.format import Snapshot, Weights
from sb3_ablation.settings import TrialSettings, ValidationSettings
from sb3_ablation.training.models import build_model
from sb3_ablation.training.trial import evaluate_snapshots
from sb3_ablation.zoo_logs.reading import ZooRun, open_archive

_ACTIVATIONS = {"ReLU", "Tanh", "ELU", "LeakyReLU", "GELU", "SiLU"}


def _read_weights(path: Path) -> Weights:
    with open_archive(path) as archive:
        state = torch.load(io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=True)
    return {name.removeprefix("q_net."): tensor.numpy() for name, tensor in state.items() if name.startswith("q_net.")}


def _safe_settings(run: ZooRun, weights: Weights) -> TrialSettings:
    """Settings in which no name from the logs is imported. The widths come from the weights themselves."""
    given, agent = run.settings, run.settings["agent"]
    spec, keywords = gym.registry.get(given["env"]), agent["policy_kwargs"]
    if spec is None or not str(spec.entry_point).startswith("gymnasium.envs."):
        raise InputError(f"{given['env']} is not one of this Gymnasium's own environments")
    changed = [key for key in ("wrappers", "env_kwargs") if given[key]]
    changed += [
        key for key in agent if key in ("zoo.normalize", "zoo.frame_stack", "zoo.vec_env_wrapper", "zoo.policy_kwargs")
    ]
    changed += [key for key in keywords if key.startswith("features_extractor")]
    activation = str(keywords.get("activation_fn", "ReLU")).rpartition(".")[2]
    if changed or agent["policy"] != "MlpPolicy" or activation not in _ACTIVATIONS:
        raise InputError(
            f"its {changed[0].removeprefix('zoo.') if changed else 'policy'} would have to be rebuilt from the logs"
        )
    widths = [len(array) for name, array in weights.items() if name.endswith("bias")][:-1]
    network = {"net_arch": widths, "activation_fn": f"torch.nn.{activation}"}
    ours = {"gamma": agent["gamma"], "buffer_size": 1, "batch_size": 1, "policy_kwargs": network}
    return TrialSettings.parse({"env": spec.id, "steps": 1, "agent": ours})


def measure_agents(run: ZooRun, files: dict[str, Path]) -> np.ndarray:
    """Play each saved agent greedily, as the zoo evaluates it."""
    snapshots = {which: Snapshot(_read_weights(path), []) for which, path in files.items()}
    settings = _safe_settings(run, next(iter(snapshots.values())).weights)
    with closing(make_env(settings)) as env:
        model = build_model(settings, env, run.seed % 2**32)
        return evaluate_snapshots(model, env, snapshots, ValidationSettings().final_episodes, epsilon=0.0)
