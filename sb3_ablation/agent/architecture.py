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

from sb3_ablation.agent.compiled.layers import activation
from sb3_ablation.agent.compiled.layers.kind import Layer
from sb3_ablation.agent.compiled.network import ACTIVATION, DENSE, DUELING, HEAD, LAYER_NORM
from sb3_ablation.agent.known_code import NotCompilable, require_known
from sb3_ablation.agent.policies import DuelingSum

_KINDS: dict[Any, Any] = {
    nn.Linear: DENSE,
    nn.LayerNorm: LAYER_NORM,
    activation.MODULES: ACTIVATION,
    DuelingSum: DUELING,
}
# The modules that may come after each kind. A layer that works in place must not follow one that needs its own output.
_FOLLOWERS: dict[Any, tuple[type, ...]] = {
    DENSE: (nn.LayerNorm, nn.ReLU, *activation.MODULES),
    LAYER_NORM: (nn.ReLU, *activation.MODULES),
    ACTIVATION: (nn.Linear,),
    HEAD: (DuelingSum,),
    DUELING: (),
}
OPTIMIZERS = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "rmsprop": torch.optim.RMSprop,
    "sgd": torch.optim.SGD,
}
# The options that the kernels implement, or that only choose how torch computes. Any other must be off.
_OPTIONS = {
    "lr",
    "betas",
    "alpha",
    "eps",
    "foreach",
    "fused",
    "weight_decay",
    "decoupled_weight_decay",
    "momentum",
    "nesterov",
    "centered",
}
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
class Architecture:
    online: list[Layer]
    target: list[Layer]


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


def _read_layers(network: Any, inputs: int, actions: int) -> list[Layer]:
    _require_module(network, (QNetwork,), "the Q-network")
    _require_module(network.features_extractor, (FlattenExtractor,))
    _require_module(flatten := network.features_extractor.flatten, (nn.Flatten,))
    _require_module(network.q_net, (nn.Sequential,))
    if (flatten.start_dim, flatten.end_dim) != (1, -1):
        raise NotCompilable("the network flattens its own way")
    modules, layers = list(network.q_net), list[Layer]()
    head = max((index for index, each in enumerate(modules) if isinstance(each, nn.Linear)), default=0)
    expected: tuple[type, ...] = (nn.Linear,)
    for index, module in enumerate(modules):
        _require_module(module, expected)
        if isinstance(module, nn.ReLU):
            layers[-1].rectifies, expected = True, (nn.Linear,)
            continue
        kind = HEAD if index == head else next(kind for known, kind in _KINDS.items() if isinstance(module, known))
        layers.append(Layer(kind, inputs, is_first=not layers, **kind.read(module, inputs)))
        inputs, expected = layers[-1].units, _FOLLOWERS[kind]
    if not layers or inputs != actions:
        raise NotCompilable(f"the network has {inputs} outputs for {actions} actions")
    return layers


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
    numbers = [
        group.get("eps", 1),
        *(group.get(name, 0) for name in ("alpha", "weight_decay", "momentum")),
        *group.get("betas", ()),
    ]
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
    online, target = (_read_layers(each, *sizes) for each in (policy.q_net, policy.q_net_target))
    if [each.form() for each in online] != [each.form() for each in target]:
        raise NotCompilable("the target network has another shape")
    parameters, target_parameters = ([p for layer in each for p in layer.tensors.values()] for each in (online, target))
    _require_plain_tensors(parameters, target_parameters)
    _require_plain_optimizer(policy.optimizer, parameters)
    return Architecture(online, target)
