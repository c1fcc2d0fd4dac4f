"""Measurements of the network on a fixed batch of states. docs/metrics.md defines them."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN
from torch import nn

from sb3_ablation.agent.dqn import AblationDQN
from sb3_ablation.agent.rainbow_parts import atoms_of, expectation_in
from sb3_ablation.agent.torch_network import as_the_model_sees_it, norm_of_gradients
from sb3_ablation.envs.names import import_name
from sb3_ablation.errors import InputError
from sb3_ablation.settings import EDGE_MASS, PROBES, column_of

STATES = 256
DORMANT_BELOW, RANK_SHARE = 0.1, 0.99


def dormant_share(layers: Sequence[np.ndarray]) -> float:
    """Each layer's activations are (states, units, ...)."""
    sizes = [np.abs(each).mean(axis=(0, *range(2, each.ndim))) for each in layers]
    if not sizes or not all(np.isfinite(each).all() for each in sizes):
        return math.nan
    return float(np.concatenate([each <= DORMANT_BELOW * each.mean() for each in sizes]).mean())


def effective_rank(features: np.ndarray) -> float:
    if not np.isfinite(features).all():
        return math.nan
    # The Gram matrix of the live units gives the singular values in a fraction of an SVD's time.
    live = features[:, features.any(axis=0)].astype(float)
    squares = np.linalg.eigvalsh(live.T @ live if live.shape[1] <= len(live) else live @ live.T)
    sums = np.sqrt(squares[::-1].clip(0)).cumsum()
    return float(np.searchsorted(sums, RANK_SHARE * sums[-1]) + 1) if len(sums) else 0.0


def action_gap(q: np.ndarray) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.diff(np.sort(q, axis=1)[:, -2:]).mean()) if q.shape[1] > 1 else math.nan


def _gradient_norm(model: DQN) -> float:
    if not isinstance(model, AblationDQN):
        return norm_of_gradients(model)
    with model.bound() as learner:
        return learner.gradient_norm()


@torch.no_grad()
def _edge_mass(model: DQN, observations: Any, actions: np.ndarray) -> float:
    probabilities = atoms_of(model.q_net, observations).softmax(dim=2).cpu().numpy()[np.arange(len(actions)), actions]
    return float(probabilities[:, [0, -1]].sum(axis=1).mean())


def _is_activation(module: nn.Module) -> bool:
    kinds = (kind for kind in type(module).__mro__ if kind.__module__ == nn.ReLU.__module__)
    return any(kinds) and not isinstance(module, nn.MultiheadAttention | nn.Softmax | nn.LogSoftmax)


class Probes:
    def __init__(self, asked: Sequence[Any]) -> None:
        self.names = list(map(column_of, asked))
        own = [each for each in asked if each not in PROBES]
        self.own: dict[str, Callable[..., Any]] = {
            column_of(each): each if callable(each) else import_name(each) for each in own
        }
        if wrong := [name for name, each in self.own.items() if not callable(each)]:
            raise InputError(f"validation.probes: {wrong[0]} should be a function of a model and observations.")
        self._greedy: np.ndarray | None = None

    def check(self, model: DQN) -> None:
        """A categorical network gets one more."""
        if getattr(expectation_in(model.q_net), "value_range", None) and EDGE_MASS not in self.names:
            self.names.append(EDGE_MASS)
        if "grad_norm" in self.names and not isinstance(model, AblationDQN) and model.max_grad_norm != math.inf:
            raise InputError(
                "validation.probes: stock SB3 keeps only the clipped gradient, so grad_norm needs no clipping."
            )

    def measure(self, model: DQN, states: Any) -> dict[str, float]:
        """`states` is a batch of observations, as the environment gives them."""
        if model.policy.training:
            model.policy.set_training_mode(False)
        observations, layers = model.policy.obs_to_tensor(as_the_model_sees_it(model, states))[0], list[np.ndarray]()
        hooks = [
            each.register_forward_hook(lambda _, __, output: layers.append(output.float().cpu().numpy()))
            for each in filter(_is_activation, model.q_net.modules())
        ]
        try:
            with torch.no_grad():
                q = model.q_net(observations).float().cpu().numpy()
        finally:
            for hook in hooks:
                hook.remove()
        before, self._greedy = self._greedy, q.argmax(axis=1)
        built_in = {
            "dormant": lambda: dormant_share(layers),
            "rank": lambda: effective_rank(layers[-1].reshape(len(q), -1)) if layers else math.nan,
            "grad_norm": lambda: _gradient_norm(model),
            "churn": lambda: math.nan if before is None else float((before != self._greedy).mean()),
            "action_gap": lambda: action_gap(q),
            EDGE_MASS: lambda: _edge_mass(model, observations, q.argmax(axis=1)),
        }
        return {
            name: self._call(name, model, observations) if name in self.own else built_in[name]() for name in self.names
        }

    def _call(self, name: str, model: DQN, observations: Any) -> float:
        value = self.own[name](model, copy.deepcopy(observations))
        try:
            return float(value.detach() if torch.is_tensor(value) else value)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"validation.probes: {name} should return one number (got {repr(value)[:60]}).") from None
