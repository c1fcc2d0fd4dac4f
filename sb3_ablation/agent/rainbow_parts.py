"""Find a model's distribution and its noisy layers, on either network, and describe them to the kernels."""

from functools import cache
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN
from torch import nn

from sb3_ablation.agent.compiled.distributions import POSITIONS, REAL, Mixture
from sb3_ablation.agent.compiled.layout import Lender
from sb3_ablation.agent.compiled.noise import LEVELS
from sb3_ablation.agent.compiled.products import round_up
from sb3_ablation.agent.compiled.simd import LANES
from sb3_ablation.agent.policies import Expectation, NoisyLinear


def noisy_layers(network: nn.Module) -> list[Any]:
    return [each for each in network.modules() if isinstance(each, NoisyLinear)]


def expectation_in(network: nn.Module) -> Any:
    """None unless the network is distributional."""
    return next((each for each in network.modules() if isinstance(each, Expectation)), None)


def atoms_of(network: nn.Module, observations: Any) -> torch.Tensor:
    """(observations, actions, atoms): what the Q-values are the expectation of."""
    seen, expectation = list[torch.Tensor](), expectation_in(network)
    with expectation.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        network(observations)
    return seen[0].unflatten(1, (-1, expectation.atoms))


def objection_to_distribution(model: Any) -> str:
    online, target = map(expectation_in, (model.q_net, model.q_net_target))
    if len({each and (each.atoms, each.value_range) for each in (online, target)}) > 1:
        return "policy: its target network has another distribution."
    bootstrap, loss = (getattr(each, "__name__", str(each)) for each in (model.bootstrap, model.loss))
    if online is not None and str(model.bootstrap).upper() not in Mixture.__members__:
        return (
            f"bootstrap: {bootstrap} gives one number, which has no meaning for policy_kwargs.distribution. These "
            f"have: {', '.join(each.name.lower() for each in Mixture)}."
        )
    if online is not None and model.loss != "huber":
        return f"loss: {loss} has no meaning for policy_kwargs.distribution, which has its own. Leave it at huber."
    return ""


@cache
def _noise_levels() -> np.ndarray:
    normal = torch.special.ndtri((torch.arange(LEVELS, dtype=torch.float64, device="cpu") + 0.5) / LEVELS).numpy()
    return (np.sign(normal) * np.sqrt(np.abs(normal))).astype(np.float32)


def bind_parts(lend: Lender, agent: Any, model: DQN) -> None:
    agent["atoms"] = agent["noise_levels"] = 0
    if noisy_layers(model.policy):
        lend(agent, noise_levels=_noise_levels())
    if (expectation := expectation_in(model.q_net)) is None:
        return
    count, ends = expectation.atoms, expectation.value_range
    table = np.zeros((4, round_up(count, LANES)), np.float32)
    table[REAL, :count] = 1
    low, high = ends or (0, 0)
    table[POSITIONS, :count] = np.linspace(low, high, count) if ends else (np.arange(count) + 0.5) / count
    lend(agent["atoms"], count=count, span=table.shape[1], first=round_up(int(agent["rule"]["n_actions"]), LANES))
    lend(agent["atoms"], is_categorical=bool(ends), low=low, high=high, table=table)
    agent["atoms"]["mixture"] = Mixture[vars(model)["bootstrap"].upper()]
