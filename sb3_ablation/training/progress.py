"""What a trial has learned, as plain data: all that playing its actions again does not rebuild."""

import json
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from sb3_ablation.agent.dqn import AblationDQN
from sb3_ablation.agent.validation import ValidationCallback
from sb3_ablation.agent.wrapper_state import pack, pack_attributes, restore_attributes, unpack

_NOT_DATA = ("policy", "q_net", "q_net_target", "replay_buffer", "locals", "globals", "parent")
_OF_VALIDATION = ("history", "best", "best_weights", "best_wrapper_state")


def _tensors(model: AblationDQN) -> list[torch.Tensor]:
    return [*model.policy.parameters(), *model.policy.buffers()]


def _holders(
    model: AblationDQN, validation: ValidationCallback, callbacks: Sequence[Any]
) -> list[tuple[Any, list[str]]]:
    """Each object with the attributes that are kept."""
    wholly = [model, *callbacks]
    return [
        *((each, [name for name in vars(each) if name not in _NOT_DATA]) for each in wholly),
        (model.replay_buffer, ["priority_tree"]),
        (model.logger, ["name_to_value", "name_to_count", "name_to_excluded"]),
        (validation, list(_OF_VALIDATION)),
        (validation.probes, ["_greedy"]),
    ]


def _generators(holder: Any) -> dict[str, Any]:
    return {name: each.bit_generator for name, each in vars(holder).items() if isinstance(each, np.random.Generator)}


def capture(model: AblationDQN, validation: ValidationCallback, callbacks: Sequence[Any]) -> dict[str, Any]:
    optimizer = model.policy.optimizer
    return {
        "tensors": [pack((each, each.grad, optimizer.state.get(each))) for each in _tensors(model)],
        "rates": [group["lr"] for group in optimizer.param_groups],
        "random": pack((np.random.get_state(), random.getstate(), torch.get_rng_state())),
        "attributes": [pack_attributes(*each) for each in _holders(model, validation, callbacks)],
        "generators": [{name: pack(one.state) for name, one in _generators(each).items()} for each in callbacks],
    }


def restore(
    model: AblationDQN, validation: ValidationCallback, callbacks: Sequence[Any], saved: dict[str, Any]
) -> None:
    optimizer = model.policy.optimizer
    optimizer.state.clear()
    for tensor, (values, gradient, state) in zip(_tensors(model), map(unpack, saved["tensors"]), strict=True):
        tensor.data.copy_(values)
        tensor.grad = gradient
        if state is not None:
            optimizer.state[tensor] = state
    for group, rate in zip(optimizer.param_groups, saved["rates"], strict=True):
        group["lr"] = rate
    of_numpy, of_python, of_torch = unpack(saved["random"])
    np.random.set_state(of_numpy)
    random.setstate(of_python)
    torch.set_rng_state(of_torch)
    for (holder, names), wanted in zip(_holders(model, validation, callbacks), saved["attributes"], strict=True):
        # One that is right already stays the same object, since others may hold it too.
        present = pack_attributes(holder, names)
        restore_attributes(
            holder,
            {name: each for name, each in wanted.items() if json.dumps(present.get(name, ())) != json.dumps(each)},
        )
    for callback, states in zip(callbacks, saved["generators"], strict=True):
        for name, generator in _generators(callback).items():
            generator.state = unpack(states[name])
