"""Read a torch policy as a network that the kernels compute exactly, or say why it is not one."""

from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn
from torch.optim import optimizer as optimizer_module

from sb3_ablation.agent.known_code import NotCompilable, require_known
from sb3_ablation.agent.policies import DuelingSum

OPTIMIZERS = {"adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop, "sgd": torch.optim.SGD}
# The options that the kernels implement, or that only choose how torch computes. Any other must be off.
_OPTIONS = {"lr", "betas", "alpha", "eps", "foreach", "fused"}
# With less, the zeros that pad the kernels' buffers would be divided by zero.
_SMALLEST_EPSILON = 1e-12
# Methods that build or describe a module, and that training never calls.
BUILDING = (
    "__init__", "_build", "make_q_net", "make_features_extractor", "_update_features_extractor", "init_weights",
    "_get_constructor_parameters", "reset_parameters", "extra_repr", "save", "load",
)  # fmt: skip
GLOBAL_HOOKS = [
    hooks
    for module in (nn.modules.module, optimizer_module)
    for name, hooks in vars(module).items()
    if name.startswith("_global_") and isinstance(hooks, dict) and "registration" not in name
]


@dataclass
class Layer:
    linear: nn.Linear
    norm: nn.LayerNorm | None = None

    def tensors(self) -> dict[str, torch.Tensor]:
        norm = {} if self.norm is None else {"gain": self.norm.weight, "shift": self.norm.bias}
        bias = {} if self.linear.bias is None else {"bias": self.linear.bias}
        return {"weights": self.linear.weight, **bias, **norm}

    def form(self) -> tuple[Any, ...]:
        return {name: tensor.shape for name, tensor in self.tensors().items()}, self.norm and self.norm.eps


@dataclass
class Architecture:
    online: list[Layer]
    target: list[Layer]
    dueling: bool


@cache
def _hook_names(attributes: tuple[str, ...]) -> list[str]:
    return [name for name in attributes if name.endswith("_hooks") and "state_dict" not in name]


def _has_hooks(thing: object) -> bool:
    return any(map(vars(thing).get, _hook_names(tuple(vars(thing)))))


def _require_module(module: nn.Module, kinds: tuple[type, ...], what: str = "") -> None:
    kind = next((kind for kind in kinds if isinstance(module, kind)), None)
    if kind is None:
        raise NotCompilable(f"the network has a {type(module).__name__} where the kernels have none")
    require_known(module, kind, what or f"the network's {type(module).__name__}", BUILDING)
    if _has_hooks(module) or module._compiled_call_impl is not None:
        raise NotCompilable("the network has hooks")


@cache
def _is_the_dueling_sum(forward: Any) -> bool:
    """`custom_policies` is there to be edited, so its code is tried and not trusted."""
    outputs = torch.tensor([[1.0, -4, 9, 64], [-32, 0, 2, -0.5]])
    return torch.allclose(forward(DuelingSum(), outputs), torch.tensor([[63.0, 58, 71], [-22.5, 9.5, 11.5]]))


def _read_layers(network: Any, inputs: int, actions: int) -> tuple[list[Layer], bool]:
    _require_module(network, (QNetwork,), "the Q-network")
    _require_module(network.features_extractor, (FlattenExtractor,))
    _require_module(flatten := network.features_extractor.flatten, (nn.Flatten,))
    _require_module(network.q_net, (nn.Sequential,))
    modules, layers = list(network.q_net), list[Layer]()
    if dueling := bool(modules) and isinstance(modules[-1], DuelingSum):
        _require_module(modules.pop(), (DuelingSum,))
    if (flatten.start_dim, flatten.end_dim) != (1, -1) or (dueling and not _is_the_dueling_sum(DuelingSum.forward)):
        raise NotCompilable("the network flattens or sums its own way")
    expected: tuple[type, ...] = (nn.Linear,)
    for module in modules:
        _require_module(module, expected)
        if isinstance(module, nn.Linear):
            layers.append(Layer(module))
            expected = (nn.LayerNorm, nn.ReLU)
        elif isinstance(module, nn.LayerNorm):
            layers[-1].norm, expected = module, (nn.ReLU,)
            if module.bias is None or module.weight is None or module.weight.shape != module.normalized_shape:
                raise NotCompilable("a LayerNorm has no bias")
        else:
            expected = (nn.Linear,)
    if nn.LayerNorm not in expected:
        raise NotCompilable("the network does not end in a linear layer")
    for layer in layers:
        weights, *vectors = layer.tensors().values()
        if weights.shape[1:] != (inputs,) or not len(weights) or any(each.shape != (len(weights),) for each in vectors):
            raise NotCompilable(f"a layer with weights of shape {tuple(weights.shape)} is given {inputs} inputs")
        inputs = len(weights)
    if inputs != actions + dueling:
        raise NotCompilable(f"the network has {inputs} outputs for {actions} actions")
    return layers, dueling


def _require_plain_tensors(online: list[torch.Tensor], target: list[torch.Tensor]) -> None:
    tensors = [*online, *target]
    if any(type(each) is not nn.Parameter or not each.is_cpu or each.dtype != torch.float32 for each in tensors):
        raise NotCompilable("the weights are not float32 parameters on the CPU")
    if len({each.data_ptr() for each in tensors}) < len(tensors):
        raise NotCompilable("layers share parameters")
    if any(not each.requires_grad or each._backward_hooks or each._post_accumulate_grad_hooks for each in online):
        raise NotCompilable("a parameter is frozen or has a hook")
    if any(GLOBAL_HOOKS) or torch.overrides.has_torch_function(online) or torch.is_autocast_enabled("cpu"):
        raise NotCompilable("torch has a global hook or mode")


def _require_plain_optimizer(optimizer: torch.optim.Optimizer, parameters: list[torch.Tensor]) -> None:
    if type(optimizer) not in OPTIMIZERS.values():
        raise NotCompilable(f"the optimiser is {type(optimizer).__name__}")
    require_known(optimizer, type(optimizer), "the optimiser")
    if _has_hooks(optimizer):
        raise NotCompilable("the optimiser has hooks")
    if [sorted(map(id, group["params"])) for group in optimizer.param_groups] != [sorted(map(id, parameters))]:
        raise NotCompilable("the optimiser has its own parameter groups")
    [group] = optimizer.param_groups
    if other := [name for name in optimizer.defaults if name not in _OPTIONS and group.get(name)]:
        raise NotCompilable(f"the optimiser has {other[0]}")
    numbers = [group.get("eps", 1), group.get("alpha", 0), *group.get("betas", ())]
    if not all(isinstance(each, Real) for each in numbers) or numbers[0] < _SMALLEST_EPSILON:
        raise NotCompilable(f"the optimiser's eps is under {_SMALLEST_EPSILON}, or an option is a tensor")
    states = [optimizer.state.get(each, {}) for each in parameters]
    for parameter, state in zip(parameters, states, strict=True):
        for name, value in state.items():
            shape = () if name == "step" else parameter.shape
            if type(value) is not torch.Tensor or (value.shape, value.dtype) != (shape, torch.float32):
                raise NotCompilable(f"the optimiser's {name} does not fit its parameter")
    addresses = [value.data_ptr() for state in states for value in state.values()]
    if len(set(addresses)) < len(addresses):
        raise NotCompilable("parameters share the optimiser's state")


def read_architecture(policy: DQNPolicy) -> Architecture:
    require_known(policy, DQNPolicy, "the policy", BUILDING)
    space = policy.observation_space
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiBinary) or is_image_space(space):
        raise NotCompilable(f"the observations are {'images' if is_image_space(space) else type(space).__name__}")
    if any(getattr(each, "observation_space", None) != space for each in (policy.q_net, policy.q_net_target)):
        raise NotCompilable("the Q-network is for other observations")
    sizes = spaces.flatdim(space), spaces.flatdim(policy.action_space)
    (online, dueling), (target, target_dueling) = (
        _read_layers(each, *sizes) for each in (policy.q_net, policy.q_net_target)
    )
    if ([each.form() for each in online], dueling) != ([each.form() for each in target], target_dueling):
        raise NotCompilable("the target network has another shape")
    parameters, target_parameters = (
        [p for layer in each for p in layer.tensors().values()] for each in (online, target)
    )
    _require_plain_tensors(parameters, target_parameters)
    _require_plain_optimizer(policy.optimizer, parameters)
    return Architecture(online, target, dueling)
