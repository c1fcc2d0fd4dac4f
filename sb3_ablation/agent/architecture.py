"""Read a torch policy as a network that the kernels compute exactly, or say why it is not one."""

from dataclasses import dataclass
from functools import cache

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn

from custom_policies.dueling import DuelingSum

# The optimisers that the kernels implement, and the options that they must leave off.
OPTIMIZERS = {"adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop, "sgd": torch.optim.SGD}
_OTHER_OPTIONS = ("weight_decay", "amsgrad", "maximize", "momentum", "centered", "capturable", "differentiable")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class NotCompilable(Exception):
    """The message says what the compiled code would not reproduce."""


@dataclass
class Layer:
    linear: nn.Linear
    norm: nn.LayerNorm | None = None


@dataclass
class Architecture:
    online: list[Layer]
    target: list[Layer]
    dueling: bool


@cache
def _methods(kind: type) -> frozenset[str]:
    return frozenset(name for name in dir(kind) if callable(getattr(kind, name, None)))


def is_patched(thing: object) -> bool:
    """Whether one of the object's methods was replaced on the instance."""
    return not _methods(type(thing)).isdisjoint(vars(thing))  # type: ignore[arg-type]


def _read_layers(network: nn.Module) -> tuple[list[Layer], bool]:
    if type(network) is not QNetwork or type(network.features_extractor) is not FlattenExtractor:
        raise NotCompilable("the policy has its own Q-network or features extractor")
    if any(is_patched(part) or any(vars(part)[hooks] for hooks in _HOOKS) for part in network.modules()):
        raise NotCompilable("the network has hooks")
    if type(network.q_net) is not nn.Sequential:
        raise NotCompilable(f"the network has a {type(network.q_net).__name__}")
    modules = list(network.q_net)
    dueling = type(modules[-1]) is DuelingSum
    layers: list[Layer] = []
    expected: tuple[type, ...] = (nn.Linear,)
    for module in modules[:-1] if dueling else modules:
        if type(module) not in expected:
            raise NotCompilable(f"the network has a {type(module).__name__} where the kernels have none")
        if isinstance(module, nn.Linear):
            layers.append(Layer(module))
            expected = (nn.LayerNorm, nn.ReLU)
        elif isinstance(module, nn.LayerNorm):
            layers[-1].norm, expected = module, (nn.ReLU,)
            if module.bias is None:
                raise NotCompilable("a LayerNorm has no bias")
        else:
            expected = (nn.Linear,)
    if nn.LayerNorm not in expected:
        raise NotCompilable("the network does not end in a linear layer")
    parameters = [parameter for _, parameter in network.named_parameters(remove_duplicate=False)]
    if len(set(parameters)) < len(parameters):
        raise NotCompilable("layers share parameters")
    return layers, dueling


def read_architecture(policy: DQNPolicy) -> Architecture:
    space = policy.observation_space
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiBinary) or is_image_space(space):
        raise NotCompilable(f"the observations are {'images' if is_image_space(space) else type(space).__name__}")
    if type(policy)._predict is not DQNPolicy._predict or is_patched(policy):
        raise NotCompilable("the policy chooses actions its own way")
    (online, dueling), (target, _) = _read_layers(policy.q_net), _read_layers(policy.q_net_target)
    parameters = list(policy.q_net.parameters())
    if any(p.device.type != "cpu" or p.dtype != torch.float32 for p in parameters):
        raise NotCompilable("the weights are not float32 on the CPU")
    if any(not p.requires_grad or p._backward_hooks for p in parameters):
        raise NotCompilable("a parameter is frozen or has a hook")
    optimizer, groups = policy.optimizer, policy.optimizer.param_groups
    if type(optimizer) not in OPTIMIZERS.values() or any(groups[0].get(option) for option in _OTHER_OPTIONS):
        raise NotCompilable(f"the optimiser is {type(optimizer).__name__}, not plain Adam, RMSprop or SGD")
    if len(groups) != 1 or set(groups[0]["params"]) != set(parameters):
        raise NotCompilable("the optimiser has its own parameter groups")
    if is_patched(optimizer) or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        raise NotCompilable("the optimiser has hooks")
    return Architecture(online, target, dueling)
