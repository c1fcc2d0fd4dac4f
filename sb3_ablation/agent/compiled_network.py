"""Lay a policy's parameters and optimiser state out for the kernels, which then train them in place."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, maybe_transpose
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_ablation.agent.architecture import GLOBAL_HOOKS, OPTIMIZERS, Architecture
from sb3_ablation.agent.compiled.cache import load_kernels
from sb3_ablation.agent.compiled.layers.kind import Layer
from sb3_ablation.agent.compiled.layers.kinds import HEAD, LAYER_NORM, PATCH_DENSE
from sb3_ablation.agent.compiled.layout import Lender, aligned_zeros, as_matrix, scratch_matrix
from sb3_ablation.agent.compiled.moments import CHUNK, Optimizer
from sb3_ablation.agent.compiled.noise import draw_weights, sigma_gradients
from sb3_ablation.agent.compiled.products import BLOCK, padded, round_up, stride_of
from sb3_ablation.agent.compiled.records import LAYER
from sb3_ablation.agent.loans import Loans
from sb3_ablation.agent.snapshots import Snapshot, containers_in

# A module's mode changes no compiled layer, and SB3 sets the learning rate before each update.
_FREE_KEYS = ("training", "lr")


def _moments(kind: Optimizer, options: dict[str, Any]) -> dict[str, str]:
    """torch's name for each running sum that the optimiser keeps."""
    if kind == Optimizer.ADAM:
        return {"mean": "exp_avg", "square": "exp_avg_sq"}
    wanted = {
        ("square", "square_avg"): kind == Optimizer.RMSPROP,
        ("mean", "grad_avg"): kind == Optimizer.RMSPROP and options["centered"],
        ("velocity", "momentum_buffer"): options["momentum"],
    }
    return dict(names for names, is_kept in wanted.items() if is_kept)


def _each_tensor(layers: list[Layer]) -> Iterator[tuple[int, str, torch.Tensor]]:
    return ((index, *named) for index, layer in enumerate(layers) for named in layer.tensors.items())


class CompiledNetwork:
    """From construction until its loans end, torch's tensors are views of the kernels' flat buffers."""

    def __init__(self, policy: DQNPolicy, architecture: Architecture, records: np.ndarray) -> None:
        self.policy, self._architecture, self._kernels = policy, architecture, load_kernels()
        self._agent, self._address, self._lend = records[0], records.ctypes.data, Lender()
        self.layers = np.zeros(len(architecture.online), LAYER)
        self.loans, self._has_other_tensors = Loans(partial(self._kernels.settle, self._address)), False
        self.layout, self.forms = (self.layers, architecture.online), architecture.forms()
        self._parameters = [tensor for *_, tensor in _each_tensor(architecture.online)]
        self._allocate_slots()
        self._bind_parameters()
        self._bind_optimizer()
        # The kernels read observations from here. These are views of them in the shape that the environment has.
        shape = policy.observation_space.shape
        assert shape is not None
        rows = np.zeros((2, 1, math.prod(shape)), np.float32)
        self._lend(self._agent, observation=rows[0], next_observation=rows[1])
        self.observation, self.next_observation = rows[0].reshape(shape), rows[1].reshape(shape)
        one_hot = isinstance(policy.observation_space, spaces.Discrete)
        self._lend(
            self._agent["network"], layers=self.layers, one_hot=one_hot, scales_pixels=architecture.scales_pixels
        )
        self._is_image = is_image_space(policy.observation_space)

    def _allocate_slots(self) -> None:
        """Give each parameter its start, rows and columns in a flat buffer."""
        self._slots: list[dict[str, tuple[int, int, int]]] = []
        size = 0
        for layer in self._architecture.online:
            self._slots.append({})
            for name, (rows, columns) in layer.slots().items():
                self._slots[-1][name] = (size, rows, columns)
                size += rows * stride_of(columns)
        self._size = round_up(size, CHUNK)

    def _slot(self, flat: np.ndarray, index: int, name: str) -> np.ndarray:
        start, rows, columns = self._slots[index][name]
        return as_matrix(flat[start:], rows, columns)

    def _view(self, flat: np.ndarray, index: int, name: str, tensor: torch.Tensor) -> np.ndarray:
        """The part of a tensor's slot that has its shape."""
        slot = self._slot(flat, index, name)
        kind, shape = self._architecture.online[index].kind, tuple(tensor.shape)
        return (
            slot[0, : tensor.numel()].reshape(shape)
            if len(shape) == 1 or kind is LAYER_NORM
            else kind.view(slot, shape)
        )

    def _bind_parameters(self) -> None:
        roles = {"online": self._architecture.online, "target": self._architecture.target, "gradient": []}
        self._flats = {role: aligned_zeros(self._size) for role in roles}
        for role, flat in self._flats.items():
            self._lend(self._agent["network"], **{role: flat[None]})
            for index, slots in enumerate(self._slots):
                self._lend(self.layers[index][role], **{name: self._slot(flat, index, name) for name in slots})
            for place in _each_tensor(roles[role]):
                self.loans.add(place[-1], self._view(flat, *place))

    def _bind_optimizer(self) -> None:
        self._agent["optimizer"] = 0
        optimizer, fields = self.policy.optimizer, self._agent["optimizer"]
        name = next(name for name, known in OPTIMIZERS.items() if type(optimizer) is known)
        kind = Optimizer[name.upper().replace("ADAMW", "ADAM")]
        options, places = optimizer.param_groups[0], list(_each_tensor(self._architecture.online))
        beta1, beta2 = options.get("betas", (0.0, options.get("alpha", 0.0)))
        self._lend(fields, kind=kind, beta1=beta1, beta2=beta2, epsilon=options.get("eps", 0))
        self._lend(fields, weight_decay=options["weight_decay"], decoupled=options.get("decoupled_weight_decay", False))
        if kind != Optimizer.ADAM:
            self._lend(fields, momentum=options["momentum"], nesterov=kind == Optimizer.SGD and options["nesterov"])
        keys = _moments(kind, options)
        moments, steps = {field: aligned_zeros(self._size) for field in keys}, np.zeros(len(places), np.float32)
        for position, place in enumerate(places if moments else ()):
            slots = {} if kind == Optimizer.SGD else {"step": steps[position, ...]}
            slots |= {key: self._view(moments[field], *place) for field, key in keys.items()}
            state = optimizer.state[place[-1]]
            for key, slot in slots.items():
                if key not in state:
                    state[key] = torch.zeros(slot.shape, dtype=torch.float32)
                self.loans.add(state[key], slot)
        slots_used = [self._slots[index][name] for index, name, _ in places]
        starts = np.array([start for start, _, _ in slots_used], np.int64)
        ends = starts + [rows * stride_of(columns) for _, rows, columns in slots_used]
        fields["rows_rest"] = kind != Optimizer.ADAM and not (fields["momentum"] or fields["weight_decay"])
        for position, (index, name, _) in enumerate(places):
            if (layer := self._architecture.online[index]).kind.flags_rows and name == "weights":
                flags = np.full(-(-layer.fan_in // BLOCK), -1, np.int64)
                self._lend(self.layers[index], active=flags, moved_at=np.zeros(layer.fan_in, np.int64))
                ends[position] = starts[position] if fields["rows_rest"] else ends[position]
        self._lend(
            fields, starts=starts, ends=ends, steps=steps, **{name: flat[None] for name, flat in moments.items()}
        )

    def make_room(self, lend: Lender) -> None:
        """Allocate the activations of a batch."""
        layers, rows = self._architecture.online, int(self._agent["rule"]["batch_size"])
        counts: dict[str, np.ndarray] = {}
        head = max(index for index, layer in enumerate(layers) if layer.kind.mixes_units)
        shapes = (rows, layers[0].fan_in), *(each.kind.outputs(each, rows) for each in layers[: head + 1])
        values = [scratch_matrix(*shape) for shape in shapes]
        values += values[-1:] * (len(layers) - 1 - head)  # from the head on, layers work in the Q-values
        delta, ones = scratch_matrix(*shapes[-1]), np.ones((1, padded(rows)), np.float32)
        self._q = values[-1][0, : layers[-1].units]
        lend(self._agent["batch"], q=values[-1], q_gradient=delta)
        for index, layer in reversed(list(enumerate(layers))):
            record, follows_relu = self.layers[index], index > 0 and layers[index - 1].rectifies
            lend(record, input=values[index], output=values[index + 1], delta=delta, ones=ones)
            lend(record, follows_relu=follows_relu)
            for name, shape in layer.kind.counts(layer, rows).items():
                lend(record, **{name: counts.setdefault(name, np.zeros(shape, np.int64))})
            self._describe(lend, record, layer, rows)
            if layer.kind.mixes_units and index > 0:
                # A product of one block reads each activation just before it writes its derivative. In one array
                # they take half the cache.
                in_place = follows_relu and (layer.units <= BLOCK or layer.kind is PATCH_DENSE)
                delta = values[index] if in_place else scratch_matrix(*shapes[index])
            if index > 0:
                lend(record, input_delta=delta)

    def _describe(self, lend: Lender, record: Any, layer: Layer, rows: int) -> None:
        """What a layer has of its own, whatever its neighbours."""
        record["atoms"], record["used"], addresses = self._agent["atoms"], record["online"], self._kernels.addresses
        scratch = {"gradient_transposed": (0, 1)} | layer.kind.scratch(layer, rows)
        lend(record, **{name: scratch_matrix(*shape) for name, shape in scratch.items()}, **layer.kind.tables(layer))
        lend(record, **{name: getattr(layer, name) for name in ("fan_in", "units", "variety", "constant", "rectifies")})
        lend(record, forward=addresses[layer.kind.forward], backward=addresses[layer.kind.backward])
        real_units = (np.arange(padded(layer.units)) < layer.units).astype(np.float32)[None]
        lend(record, has_bias="bias" in layer.tensors, real_units=real_units)
        if layer.is_noisy:
            lend(record["used"], **{name: scratch_matrix(*shape) for name, shape in layer.kind.slots(layer).items()})
            lend(record, input_noise=scratch_matrix(1, layer.fan_in), unit_noise=scratch_matrix(1, layer.units))
            lend(
                record,
                draw=addresses[draw_weights],
                finish=addresses[sigma_gradients],
                rows_are_inputs=layer.kind is not HEAD,
            )

    def show_gradients(self) -> None:
        """For users' code, which may read `.grad`, or restore weights that have diverged."""
        real = aligned_zeros(self._size)
        for place in _each_tensor(self._architecture.online):
            self._view(real, *place)[...] = 1
            if place[-1].grad is None:
                place[-1].grad = torch.zeros_like(place[-1], memory_format=torch.contiguous_format)
            self.loans.add(place[-1].grad, self._view(self._flats["gradient"], *place))
        self._lend(self._agent["network"], real=real[None])

    def start_watching(self) -> None:
        hooks = [
            hooks for each in self._parameters for hooks in (each._backward_hooks, each._post_accumulate_grad_hooks)
        ]
        self._snapshot = Snapshot([(each, _FREE_KEYS) for each in containers_in([self.policy, *GLOBAL_HOOKS, *hooks])])
        self.loans.guard()

    def has_changed(self) -> bool:
        """Whether anything but values has changed since `start_watching`. Call it before the kernels run again."""
        if self.loans.touched and not self.loans.take_back():
            self._has_other_tensors = True
        return self._has_other_tensors or self._snapshot.has_changed()

    def unclipped_gradient_norm(self) -> float:
        return math.hypot(
            np.linalg.norm(self._flats["gradient"]), math.sqrt(self._agent["optimizer"]["unstored_squares"])
        )

    def q_values(self, observation: Any, with_noise: bool = False) -> np.ndarray:
        if self._is_image:
            observation = maybe_transpose(np.asarray(observation), self.policy.observation_space)
        self.next_observation[...] = observation
        self._kernels.evaluate(self._address, with_noise)
        return self._q.copy()

    def greedy_actions(self, observations: Any) -> np.ndarray:
        return np.array([self.q_values(observation, with_noise=True).argmax() for observation in observations])

    def train(self, updates: int) -> None:
        self._kernels.train(self._address, updates)
