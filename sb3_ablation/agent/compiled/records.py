"""The agent's state as one nested record, which compiled code receives as a single address.

Passing some forty arrays into numba would cost more than a whole update. An ARRAY field points at memory that
belongs to SB3, torch or a `Struct`, and `matrix`, `floats`, `doubles` and `integers` view it as a numpy array.
"""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array


def _record(**fields: Any) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


ARRAY = _record(address=int, rows=int, columns=int, stride=int)

# A value that falls from start to end over `span`, which is a fraction of the budget or a number of steps.
SCHEDULE = _record(start=float, end=float, span=float, in_steps=bool, delay_steps=int, exponential=bool)

RULE = _record(
    n_envs=int,
    n_actions=int,
    total_steps=int,
    total_episodes=int,
    learning_starts=int,
    train_every=int,
    train_by_episode=bool,
    gradient_steps=int,
    batch_size=int,
    gamma=float,
    n_steps=int,
    bootstrap=int,
    loss=int,
    sampling=int,
    priority_alpha=float,
    priority_beta=float,
    target_update_interval=int,
    freeze_target_once=bool,
    tau=float,
    max_grad_norm=float,
    epsilon=SCHEDULE,
    learning_rate=SCHEDULE,
)

CLOCK = _record(
    steps=int,
    episodes=int,
    updates=int,
    calls=int,
    updates_due=int,
    progress_remaining=float,
    epsilon=float,
    learning_rate=float,
    loss=float,
    position=int,
    full=bool,
    rollout_steps=int,
    rollout_episodes=int,
)

# SB3's replay arrays, flattened to one row per step and environment.
MEMORY = _record(
    capacity=int,
    observations=ARRAY,
    next_observations=ARRAY,
    actions=ARRAY,
    rewards=ARRAY,
    dones=ARRAY,
    timeouts=ARRAY,
    keeps_timeouts=bool,
    reward_scale=float,
    reward_limit=float,
    priorities=ARRAY,
)

BATCH = _record(
    size=int,
    rows=ARRAY,
    last_rows=ARRAY,
    actions=ARRAY,
    returns=ARRAY,
    discounts=ARRAY,
    weights=ARRAY,
    errors=ARRAY,
    masses=ARRAY,
    q=ARRAY,
    next_online_q=ARRAY,
    next_target_q=ARRAY,
    q_gradient=ARRAY,
)

# `stamps` holds the version of the target network that gave each row of `values`.
MEMO = _record(version=int, stamps=ARRAY, values=ARRAY, unseen_rows=ARRAY)

PARAMETERS = _record(weights=ARRAY, bias=ARRAY, gain=ARRAY, shift=ARRAY)

LAYER = _record(
    fan_in=int,
    units=int,
    has_bias=bool,
    has_norm=bool,
    norm_epsilon=float,
    online=PARAMETERS,
    target=PARAMETERS,
    gradient=PARAMETERS,
    input=ARRAY,
    output=ARRAY,
    delta=ARRAY,
    normalised=ARRAY,
    inverse_deviation=ARRAY,
    real_units=ARRAY,
    input_transposed=ARRAY,
    weights_transposed=ARRAY,
    delta_transposed=ARRAY,
    gradient_transposed=ARRAY,
)

NETWORK = _record(
    layers=ARRAY, one_hot=bool, dueling=bool, online=ARRAY, target=ARRAY, gradient=ARRAY, ones=ARRAY, nothing=ARRAY
)

OPTIMIZER = _record(
    kind=int, steps=int, beta1=float, beta2=float, epsilon=float, mean=ARRAY, square=ARRAY, step_tensors=ARRAY
)

AGENT = _record(
    rule=RULE,
    clock=CLOCK,
    memory=MEMORY,
    batch=BATCH,
    memo=MEMO,
    network=NETWORK,
    optimizer=OPTIMIZER,
    exploration_stream=ARRAY,
    sampling_stream=ARRAY,
    observation=ARRAY,
    next_observation=ARRAY,
)


class Struct:
    """Owns records, and keeps alive every array that they point at."""

    def __init__(self, kind: np.dtype, count: int = 1) -> None:
        self.records = np.zeros(count, kind)
        self.address: int = self.records.ctypes.data
        self._kept: list[np.ndarray] = []

    def assign(self, record: Any, **fields: Any) -> None:
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                self._kept.append(value)
                columns = 1 if value.ndim == 1 else value.shape[1]
                stride = max(value.strides[0] // value.itemsize, columns)
                value = (value.ctypes.data, len(value), columns, stride)
            record[name] = value


def _viewer(element: Any, dimensions: int) -> Any:
    kind = types.Array(element, dimensions, "C")

    @intrinsic
    def view(_: Any, record: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            fields = builder.bitcast(arguments[0], cgutils.intp_t.as_pointer())
            address, rows, _, stride = (builder.load(builder.gep(fields, [cgutils.intp_t(i)])) for i in range(4))
            array = context.make_array(kind)(context, builder)
            size = cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(element)))
            shape, strides = [rows, stride][:dimensions], [builder.mul(stride, size), size][-dimensions:]
            populate_array(array, builder.inttoptr(address, array.data.type), shape, strides, size, meminfo=None)
            return array._getvalue()

        return kind(record), generate

    return view


matrix = _viewer(types.float32, 2)  # as wide as the stride, so with any padding
floats = _viewer(types.float32, 1)
doubles = _viewer(types.float64, 1)
integers = _viewer(types.int64, 1)
words = _viewer(types.uint64, 1)
layers_of = _viewer(numba.from_dtype(LAYER), 1)


@intrinsic
def agent_at(_: Any, address: Any) -> Any:
    kind = numba.from_dtype(AGENT)
    return kind(types.int64), lambda context, builder, _, at: builder.inttoptr(at[0], context.get_value_type(kind))
