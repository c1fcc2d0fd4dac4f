"""Read a torch policy as a network that the kernels compute exactly, or say why it is not one."""

from dataclasses import dataclass, replace
from itertools import zip_longest
from numbers import Real
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn
from torch.optim import optimizer as optimizer_module

from sb3_ablation.agent.compiled.layers import activation, dense, online_dense, patches
from sb3_ablation.agent.compiled.layers.kind import Layer, in_order
from sb3_ablation.agent.compiled.layers.kinds import (
    ACTIVATION,
    ATOM_DENSE,
    ATOMS,
    CONVOLUTION,
    DENSE,
    DUELING,
    HEAD,
    LAYER_NORM,
    ONLINE_DENSE,
    PATCH_DENSE,
    PATCHES,
    RESCALE,
)
from sb3_ablation.agent.known_code import NotCompilable, require_known
from sb3_ablation.agent.policies import DuelingSum, Expectation, NoisyLinear, Rescale
from sb3_ablation.agent.tracing import BUILDING, Trace, has_hooks, require_module

_KINDS: dict[type, Any] = {
    NoisyLinear: DENSE,
    nn.Linear: DENSE,
    nn.Conv2d: CONVOLUTION,
    nn.LayerNorm: LAYER_NORM,
    **dict.fromkeys((nn.ReLU, *activation.MODULES), ACTIVATION),
    DuelingSum: DUELING,
    Expectation: ATOMS,
    Rescale: RESCALE,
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
# The multiplications of a batch in its convolutions, up to which the kernels beat torch.
_MOST_BESIDE_ONE_CORE, _MOST_BESIDE_MANY_CORES = 300e6, 20e6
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
    scales_pixels: bool  # SB3 divides images by 255

    def forms(self) -> list[dict[str, Any]]:
        return [each.form() for each in self.online]

    def require_faster(self, batch_size: int, beside_gpu: bool = False) -> None:
        """By limits that `make bench` checks, and not by a timing here, which would let one seed give two runs."""
        sizes = [each.geometry for each in self.online if each.kind is CONVOLUTION]
        work = batch_size * sum(each.depth * each.positions * each.lanes for each in sizes)
        if work > (_MOST_BESIDE_MANY_CORES if beside_gpu or torch.get_num_threads() > 1 else _MOST_BESIDE_ONE_CORE):
            raise NotCompilable("the convolutions are large enough for torch to be as fast")


def _traced_layers(network: Any, shape: tuple[int, ...]) -> list[Layer]:
    layers: list[Layer] = []

    def add(module: nn.Module, order: np.ndarray) -> tuple[int, ...]:
        kind = next(kind for known, kind in _KINDS.items() if isinstance(module, known))
        fields = (dense.read_noisy if isinstance(module, NoisyLinear) else kind.read)(module, order)
        layers.append(Layer(kind, order.size, is_first=not layers, **fields))
        return layers[-1].shape

    require_module(network, QNetwork, "the Q-network")
    trace = Trace(tuple(_KINDS), add)
    values = trace.through(network.q_net, trace.through(network.features_extractor, trace.start(shape)))
    if len(in_order(trace.order_of(values))) != 1:
        raise NotCompilable("the network's output is not flat")
    return layers


def _is_binary(space: spaces.Space) -> bool:
    return not isinstance(space, spaces.Box) or (
        space.dtype.kind != "f" and space.low.min() >= 0 and space.high.max() <= 1
    )


def _specialise(layers: list[Layer], space: spaces.Space, batch_size: int) -> None:
    """Each of these kinds is right for any batch, and faster for some."""
    for before, layer in zip([None, *layers], layers, strict=False):
        if layer.is_noisy:
            continue
        if layer.kind is DENSE and batch_size == 1 and online_dense.suits(layer, before):
            layer.kind = ONLINE_DENSE
        elif (
            layer.kind is DENSE
            and before
            and before.kind is CONVOLUTION
            and _is_binary(space)
            and patches.suits(before, layer)
        ):
            before.kind, layer.kind, layer.geometry = PATCHES, PATCH_DENSE, before.geometry


def _with_head(layers: list[Layer]) -> list[Layer]:
    """A network ends in a linear layer, perhaps a dueling sum, and perhaps an expectation."""
    body = list(layers)
    atoms, dueling = (body.pop() if body and body[-1].kind is kind else None for kind in (ATOMS, DUELING))
    if not body or body[-1].kind is not DENSE or any(each.kind in (ATOMS, DUELING) for each in body):
        raise NotCompilable("the network does not end in a linear layer")
    if dueling and dueling.variety != (atoms.geometry[0] if atoms else 1):
        raise NotCompilable("the dueling sum is for another number of atoms")
    body[-1].kind = ATOM_DENSE if atoms else HEAD
    return [*body, replace(atoms, fan_in=body[-1].units, variety=int(bool(dueling)))] if atoms else layers


def _read_layers(network: Any, space: spaces.Space, actions: int) -> list[Layer]:
    shape = (int(space.n),) if isinstance(space, spaces.Discrete) else space.shape or ()
    traced, layers = _traced_layers(network, shape), list[Layer]()
    for layer, following in zip_longest(traced, traced[1:]):
        # The next layer then applies the ReLU's derivative, which one that works in place could not.
        can_merge = (
            layers
            and layers[-1].kind in (DENSE, CONVOLUTION, LAYER_NORM)
            and following
            and following.kind in (DENSE, CONVOLUTION)
        )
        if can_merge and activation.is_relu(layer):
            layers[-1].rectifies = True
        else:
            layers.append(layer)
    layers = _with_head(layers)
    if layers[-1].units != actions:
        raise NotCompilable(f"the network has {layers[-1].units} outputs for {actions} actions")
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
    if has_hooks(optimizer):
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


def read_architecture(policy: DQNPolicy, batch_size: int = 1) -> Architecture:
    require_known(policy, DQNPolicy, "the policy", BUILDING)
    space = policy.observation_space
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiBinary):
        raise NotCompilable(f"the observations are {type(space).__name__}")
    # `in` tries identity first, which spares Gymnasium's slow comparison.
    if any(getattr(each, "observation_space", None) not in [space] for each in (policy.q_net, policy.q_net_target)):
        raise NotCompilable("the Q-network is for other observations")
    sizes = space, spaces.flatdim(policy.action_space)
    online, target = (_read_layers(each, *sizes) for each in (policy.q_net, policy.q_net_target))
    scales = [is_image_space(space) and each.normalize_images for each in (policy.q_net, policy.q_net_target)]
    if [each.form() for each in online] != [each.form() for each in target] or scales[0] != scales[1]:
        raise NotCompilable("the target network has another shape")
    parameters, target_parameters = ([p for layer in each for p in layer.tensors.values()] for each in (online, target))
    _require_plain_tensors(parameters, target_parameters)
    _require_plain_optimizer(policy.optimizer, parameters)
    _specialise(online, space, batch_size)
    return Architecture(online, target, bool(scales[0]))
