"""Lay a policy's parameters and optimiser state out for the kernels, which then train them in place."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_ablation.agent.architecture import OPTIMIZERS, Layer, read_architecture
from sb3_ablation.agent.compiled.cache import load_kernels
from sb3_ablation.agent.compiled.optimizers import CHUNK, Optimizer
from sb3_ablation.agent.compiled.products import BLOCK, padded
from sb3_ablation.agent.compiled.records import LAYER, Struct
from sb3_ablation.agent.compiled.simd import LANES

# torch's names for the running mean of the gradient and of its square.
_MOMENTS = {"adam": {"mean": "exp_avg", "square": "exp_avg_sq"}, "rmsprop": {"square": "square_avg"}, "sgd": {}}


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _stride(columns: int) -> int:
    """Rows a large power of two apart would all compete for the same few cache sets."""
    return columns + LANES if columns % 256 == 0 else columns


def _aligned_zeros(count: int) -> np.ndarray:
    spare = np.zeros(count + LANES, np.float32)
    skipped = -spare.ctypes.data // 4 % LANES
    return spare[skipped : skipped + count]


def _as_matrix(flat: np.ndarray, rows: int, columns: int) -> np.ndarray:
    return flat[: rows * _stride(columns)].reshape(rows, _stride(columns))[:, :columns]


def scratch_matrix(rows: int, columns: int) -> np.ndarray:
    """Zeros, padded to whole tiles and strips."""
    rows, columns = _round_up(rows, LANES), padded(columns)
    return _as_matrix(_aligned_zeros(rows * _stride(columns)), rows, columns)


def _tensors(layer: Layer) -> dict[str, torch.Tensor]:
    norm = {} if layer.norm is None else {"gain": layer.norm.weight, "shift": layer.norm.bias}
    bias = {} if layer.linear.bias is None else {"bias": layer.linear.bias}
    return {"weights": layer.linear.weight, **bias, **norm}


class CompiledNetwork:
    """From construction until `release`, torch's tensors are views of the kernels' flat buffers."""

    def __init__(self, policy: DQNPolicy, agent: Struct) -> None:
        self._kernels, self._agent, self._policy = load_kernels(), agent, policy
        self._architecture = read_architecture(policy)
        record = agent.records[0]
        self._address = agent.address
        self._n_actions = int(record["rule"]["n_actions"])
        self._layers = Struct(LAYER, len(self._architecture.online))
        self._slots: list[dict[str, tuple[int, int, int]]] = []
        self._size = 0
        self._parameters = list(policy.q_net.parameters())
        self._allocate_slots()
        self._bind_parameters(record)
        self._bind_activations(record)
        self._bind_optimizer(record)
        # The kernels read observations from here. These are views of them in the shape that the environment has.
        shape = policy.observation_space.shape
        assert shape is not None
        rows = np.zeros((2, 1, math.prod(shape)), np.float32)
        agent.assign(record, observation=rows[0], next_observation=rows[1])
        self.observation, self.next_observation = rows[0].reshape(shape), rows[1].reshape(shape)

    def _allocate_slots(self) -> None:
        """Give each parameter its start, rows and columns in a flat buffer."""
        layers = self._architecture.online
        for layer in layers:
            units, fan_in = layer.linear.weight.shape
            # Rows of inner layers are padded as well, since the backward pass transposes them tile by tile.
            rows = fan_in if layer is layers[0] else _round_up(fan_in, LANES)
            shapes = dict.fromkeys(["weights", "bias", *_tensors(layer)], (1, padded(units)))
            shapes["weights"] = (units, padded(fan_in)) if layer is layers[-1] else (rows, padded(units))
            self._slots.append({})
            for name, (rows, columns) in shapes.items():
                self._slots[-1][name] = (self._size, rows, columns)
                self._size += rows * _stride(columns)
        self._size = _round_up(self._size, CHUNK)

    def _slot(self, flat: np.ndarray, index: int, name: str) -> np.ndarray:
        start, rows, columns = self._slots[index][name]
        return _as_matrix(flat[start:], rows, columns)

    def _move(self, tensor: torch.Tensor, flat: np.ndarray, index: int, name: str) -> torch.Tensor:
        """Copy a tensor into its slot, and return the view of the slot that has the tensor's shape."""
        slot = self._slot(flat, index, name)
        if name == "weights":
            view = (slot if index == len(self._slots) - 1 else slot.T)[: tensor.shape[0], : tensor.shape[1]]
        else:
            view = slot[0, : len(tensor)]
        view[...] = tensor.detach().numpy()
        return torch.from_numpy(view)

    def _bind_parameters(self, record: Any) -> None:
        roles = {"online": self._architecture.online, "target": self._architecture.target, "gradient": []}
        for role, layers in roles.items():
            flat = _aligned_zeros(self._size)
            self._agent.assign(record["network"], **{role: flat[None]})
            for index, slots in enumerate(self._slots):
                views = {name: self._slot(flat, index, name) for name in slots}
                self._layers.assign(self._layers.records[index][role], **views)
            for index, layer in enumerate(layers):
                for name, tensor in _tensors(layer).items():
                    tensor.data = self._move(tensor, flat, index, name)

    def _bind_activations(self, record: Any) -> None:
        layers, rows = self._architecture.online, int(record["rule"]["batch_size"])
        inputs = scratch_matrix(rows, layers[0].linear.in_features)
        for index, (layer, fields) in enumerate(zip(layers, self._layers.records, strict=True)):
            units, fan_in = layer.linear.weight.shape
            output = scratch_matrix(rows, units)
            arrays = {"input": inputs, "output": output, "delta": scratch_matrix(rows, units)}
            arrays["delta_transposed"] = scratch_matrix(units, rows)
            if layer is not layers[-1] and layers[index + 1].linear.out_features <= BLOCK:
                # A product of one block reads each activation just before it writes its derivative. In one
                # array they take half the cache.
                arrays["delta"] = output
            if layer is layers[-1]:
                self._q = output[0, : self._n_actions]
                self._agent.assign(record["batch"], q=output, q_gradient=arrays["delta"])
            else:
                arrays["input_transposed"] = scratch_matrix(fan_in, rows)
                if layer is not layers[0]:
                    arrays["weights_transposed"] = scratch_matrix(units, fan_in)
                    # Deeper layers are sparser. With a large batch, skipping their zeros repays one more transpose.
                    if rows >= BLOCK and layer.norm is None:
                        arrays["gradient_transposed"] = scratch_matrix(units, fan_in)
            if layer.norm is not None:
                arrays |= {"normalised": scratch_matrix(rows, units), "inverse_deviation": np.zeros(rows, np.float32)}
                arrays["real_units"] = (np.arange(padded(units)) < units).astype(np.float32)[None]
                self._layers.assign(fields, has_norm=True, norm_epsilon=layer.norm.eps)
            self._layers.assign(fields, fan_in=fan_in, units=units, has_bias=layer.linear.bias is not None, **arrays)
            inputs = output
        self._agent.assign(
            record["network"],
            layers=self._layers.records,
            ones=np.ones((1, padded(rows)), np.float32),
            one_hot=isinstance(self._policy.observation_space, spaces.Discrete),
            dueling=self._architecture.dueling,
        )

    def _bind_optimizer(self, record: Any) -> None:
        optimizer = self._policy.optimizer
        kind = next(name for name, known in OPTIMIZERS.items() if type(optimizer) is known)
        options = optimizer.param_groups[0]
        beta1, beta2 = options.get("betas", (0.0, options.get("alpha", 0.0)))
        fields = record["optimizer"]
        self._agent.assign(
            fields, kind=Optimizer[kind.upper()], beta1=beta1, beta2=beta2, epsilon=options.get("eps", 0)
        )
        if not _MOMENTS[kind]:
            return
        moments = {field: _aligned_zeros(self._size) for field in _MOMENTS[kind]}
        layers = enumerate(self._architecture.online)
        parameters = [(index, name, tensor) for index, layer in layers for name, tensor in _tensors(layer).items()]
        # Each parameter needs a counter of its own: torch would add one to a shared counter for every parameter.
        steps = np.zeros(len(parameters), np.float32)
        for position, (index, name, parameter) in enumerate(parameters):
            before = optimizer.state.get(parameter, {})
            steps[position] = float(before.get("step", 0))
            optimizer.state[parameter] = {"step": torch.from_numpy(steps[position, ...])}
            for field, key in _MOMENTS[kind].items():
                moment = before[key] if key in before else torch.zeros_like(parameter)
                optimizer.state[parameter][key] = self._move(moment, moments[field], index, name)
        flats = {field: flat[None] for field, flat in moments.items()}
        self._agent.assign(fields, steps=int(steps[0]), step_tensors=steps, **flats)

    def release(self) -> None:
        """Give torch plain tensors again, since parts of it and of other libraries refuse strided views."""
        for parameter in self._policy.parameters():
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
        for state in self._policy.optimizer.state.values():
            state.update({key: value.clone(memory_format=torch.contiguous_format) for key, value in state.items()})

    def outline(self) -> tuple[Any, ...]:
        """It changes if a tensor is replaced or frozen, or the optimiser is replaced or emptied."""
        optimizer = self._policy.optimizer
        return [each.requires_grad and each.data_ptr() for each in self._parameters], optimizer, len(optimizer.state)

    def q_values(self, observation: Any) -> np.ndarray:
        self.next_observation[...] = observation
        self._kernels.evaluate(self._address)
        return self._q.copy()

    def greedy_actions(self, observations: Any) -> np.ndarray:
        return np.array([self.q_values(observation).argmax() for observation in observations])

    def refresh_target(self) -> None:
        self._kernels.refresh_target(self._address)

    def train(self) -> None:
        self._kernels.train(self._address)
