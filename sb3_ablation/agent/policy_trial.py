"""Print what each policy of `custom_policies` builds, for `inputs/policies.py` to compare with the released ones.

The kernels take only a network whose every method is known, so its structure and initial weights are all there is.
"""

import json
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN

from sb3_ablation.agent.architecture import read_architecture
from sb3_ablation.agent.known_code import NotCompilable
from sb3_ablation.agent.policies import POLICIES
from sb3_ablation.inputs.digests import digest_of
from sb3_ablation.inputs.policies import source_digest

_ARGUMENTS: list[dict[str, Any]] = [
    {},
    {"net_arch": [5, 3], "optimizer_class": torch.optim.RMSprop, "optimizer_kwargs": {"eps": 0.1}},
    {"net_arch": [4], "activation_fn": torch.nn.Tanh},
    {"bias": False, "initial_weight": 0.5},
    {"bias": True},
]


def _behaviour(kind: Any) -> tuple[str, float] | None:
    structures: list[Any] = []
    checksum = 0.0
    for space in (spaces.Box(-1, 1, (6,)), spaces.Discrete(4), spaces.Box(0, 1, (5, 4, 2))):
        for arguments in _ARGUMENTS:
            torch.manual_seed(0)
            try:
                policy = kind(space, spaces.Discrete(3), lambda _: 0.1, **arguments)
            except (TypeError, ValueError):
                structures.append("refused")
                continue
            try:
                read_architecture(policy)
            except NotCompilable:
                if "activation_fn" not in arguments:
                    return None
            weights = {name: tensor.numpy() for name, tensor in policy.state_dict().items()}
            layers = [
                (type(each).__name__, getattr(each, "eps", None))
                for each in policy.modules()
                if not list(each.children())
            ]
            options = [policy.optimizer.defaults.get(name) for name in ("betas", "alpha", "eps")]
            structures.append(
                [layers, type(policy.optimizer).__name__, options, {name: each.shape for name, each in weights.items()}]
            )
            checksum += sum(float(each.ravel() @ np.cos(np.arange(each.size))) for each in weights.values())
    return digest_of(structures), round(checksum, 6)


if __name__ == "__main__":
    found = {name: _behaviour(kind) for name, kind in POLICIES.items() if name not in DQN.policy_aliases}
    print(json.dumps({"source": source_digest(), "policies": found}, indent=1))
