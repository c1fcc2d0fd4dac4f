"""The agent's state as one nested record, which compiled code receives as a single address.

Passing some forty arrays into numba would cost more than a whole update. An ARRAY field points at memory that
belongs to SB3, torch or a `Lender`, and `matrix`, `floats`, `doubles` and `integers` view it as a numpy array.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array


def record_of(**fields: Any) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


# `element` is numpy's number for the dtype. `layout.py` checks it and the sizes before a kernel runs.
ARRAY = record_of(address=int, rows=int, columns=int, stride=int, element=int)

# A value that falls from start to end over `span`, which is a fraction of the budget or a number of steps.
SCHEDULE = record_of(start=float, end=float, span=float, in_steps=bool, delay_steps=int, exponential=bool)

RULE = record_of(
    n_envs=int,
    n_actions=int,
    n_outputs=int,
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
    passes=int,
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
    python_stages=int,
    collects=bool,
)

CLOCK = record_of(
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
    last_rollout_steps=int,
    stage=int,
    events=int,
    stopping=bool,
    pause_step=int,
    pause_episode=int,
    gradient_norm=float,
)

# The step in progress. `ended` counts the environments whose episode it ended.
TRANSITION = record_of(action=int, reward=float, ended=int, timed_out=bool)

# SB3's replay arrays, flattened to one row per step and environment.
MEMORY = record_of(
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

BATCH = record_of(
    size=int,
    rows=ARRAY,
    last_rows=ARRAY,
    actions=ARRAY,
    returns=ARRAY,
    discounts=ARRAY,
    weights=ARRAY,
    predictions=ARRAY,
    td_targets=ARRAY,
    errors=ARRAY,
    losses=ARRAY,
    derivatives=ARRAY,
    masses=ARRAY,
    q=ARRAY,
    target_q=ARRAY,
    next_q=ARRAY,
    next_target_q=ARRAY,
    q_gradient=ARRAY,
)

# `stamps` holds the version of the target network that gave each row of `values`. Where users' code could edit that
# network or the buffer in place, `target` and `observations` are copies to compare them with.
MEMO = record_of(version=int, stamps=ARRAY, values=ARRAY, unseen_rows=ARRAY, target=ARRAY, observations=ARRAY)

PARAMETERS = record_of(weights=ARRAY, bias=ARRAY, weight_sigma=ARRAY, bias_sigma=ARRAY)

# A distribution over returns, as `distributions.py` explains. Without one, `count` is 0.
ATOMS = record_of(count=int, first=int, span=int, is_categorical=bool, low=float, high=float, mixture=int, table=ARRAY)

# A noisy layer's two further passes, by address, and its latest noise. The weights that a backward pass finds in `used`
# are the drawn ones, or without noise the online ones.
_NOISE = {
    "draw": int,
    "finish": int,
    "rows_are_inputs": bool,
    "input_noise": ARRAY,
    "unit_noise": ARRAY,
    "used": PARAMETERS,
}

# A convolution's sizes, its tables from `layers/windows.py`, and its scratch for one row of the batch.
_CONVOLUTION = {
    **dict.fromkeys(("channels", "lanes", "frame_lanes"), int),
    **dict.fromkeys(("places", "origins", "window", "sum_rows", "weight_rows", "filters"), ARRAY),
    **dict.fromkeys(("tap_weights", "tap_sums", "nonzeros"), ARRAY),
    **dict.fromkeys(("tap_words", "tap_bits", "sources", "keys", "patches", "slots"), ARRAY),
    **dict.fromkeys(("first_patches", "patch_of", "members", "flags", "was_active"), ARRAY),
    **dict.fromkeys(("frame", "frame_delta", "sums", "sums_delta", "by_channel"), ARRAY),
}

# `delta` is the loss's derivative by the output. `layers/kind.py` explains the rest.
LAYER = record_of(
    forward=int,
    backward=int,
    fan_in=int,
    units=int,
    variety=int,
    constant=float,
    has_bias=bool,
    rectifies=bool,
    follows_relu=bool,
    online=PARAMETERS,
    target=PARAMETERS,
    gradient=PARAMETERS,
    input=ARRAY,
    output=ARRAY,
    delta=ARRAY,
    input_delta=ARRAY,
    real_units=ARRAY,
    ones=ARRAY,
    nothing=ARRAY,
    inverse_deviation=ARRAY,
    input_transposed=ARRAY,
    weights_transposed=ARRAY,
    delta_transposed=ARRAY,
    gradient_transposed=ARRAY,
    active=ARRAY,
    moved_at=ARRAY,
    line=ARRAY,
    atoms=ATOMS,
    **_NOISE,
    **_CONVOLUTION,
)

# `real` is 1 where the flat buffers hold a parameter, and 0 in their padding. It is given when users' code looks on.
NETWORK = record_of(
    layers=ARRAY, one_hot=bool, scales_pixels=bool, online=ARRAY, target=ARRAY, gradient=ARRAY, real=ARRAY
)

# Each parameter has a start and an end in the flat buffers, and its own count of steps, as in torch. With `rows_rest`,
# the weights of a layer that flags its rows move row by row, and their span here is empty. `moves` counts such steps.
# `unstored_squares` is the squared norm of any part of the latest gradient that is not in its buffer.
OPTIMIZER = record_of(
    kind=int,
    beta1=float,
    beta2=float,
    epsilon=float,
    weight_decay=float,
    decoupled=bool,
    momentum=float,
    nesterov=bool,
    mean=ARRAY,
    square=ARRAY,
    velocity=ARRAY,
    starts=ARRAY,
    ends=ARRAY,
    steps=ARRAY,
    rows_rest=bool,
    moves=int,
    unstored_squares=float,
)

# A function of the user's: the address of its loop over a batch, or 0, and the numbers that it is given.
OWN_RULE = record_of(address=int, constants=ARRAY)

# `journal` is a ring of the latest actions, by step. With `replays`, they are taken from it and no update is made.
AGENT = record_of(
    rule=RULE,
    clock=CLOCK,
    transition=TRANSITION,
    memory=MEMORY,
    batch=BATCH,
    memo=MEMO,
    network=NETWORK,
    optimizer=OPTIMIZER,
    own_target=OWN_RULE,
    own_loss=OWN_RULE,
    exploration_stream=ARRAY,
    sampling_stream=ARRAY,
    noise_stream=ARRAY,
    noise_levels=ARRAY,
    atoms=ATOMS,
    observation=ARRAY,
    next_observation=ARRAY,
    journal=ARRAY,
    replays=bool,
)


def _viewer(element: Any, dimensions: int, in_one_row: bool = False) -> Any:
    kind = types.Array(element, dimensions, "C")

    @intrinsic
    def view(_: Any, record: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            fields = builder.bitcast(arguments[0], cgutils.intp_t.as_pointer())
            address, rows, _, stride = (builder.load(builder.gep(fields, [cgutils.intp_t(i)])) for i in range(4))
            if in_one_row:
                rows, stride = cgutils.intp_t(1), builder.mul(rows, stride)
            array = context.make_array(kind)(context, builder)
            size = cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(element)))
            shape, strides = [rows, stride][:dimensions], [builder.mul(stride, size), size][-dimensions:]
            populate_array(array, builder.inttoptr(address, array.data.type), shape, strides, size, meminfo=None)
            return array._getvalue()

        return kind(record), generate

    return view


matrix = _viewer(types.float32, 2)  # as wide as the stride, so with any padding
flat = _viewer(types.float32, 2, in_one_row=True)
bytes_in = _viewer(types.uint8, 2)
signed_bytes_in = _viewer(types.int8, 2)
index_matrix = _viewer(types.uint32, 2)
indices = _viewer(types.uint32, 1)
floats = _viewer(types.float32, 1)
doubles = _viewer(types.float64, 1)
integers = _viewer(types.int64, 1)
integer_matrix = _viewer(types.int64, 2)
words = _viewer(types.uint64, 1)
layers_of = _viewer(numba.from_dtype(LAYER), 1)


def record_at(record: np.dtype) -> Any:
    """A compiled function that gives the record at an address."""
    kind = numba.from_dtype(record)

    @intrinsic
    def at(_: Any, address: Any) -> Any:
        return kind(types.int64), lambda context, builder, _, at: builder.inttoptr(at[0], context.get_value_type(kind))

    return at


agent_at = record_at(AGENT)


@intrinsic
def call(_: Any, function: Any, arguments: Any) -> Any:
    """Call the C function at an address. Its arguments, in a tuple, and its result are addresses or sizes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(cgutils.intp_t, [cgutils.intp_t] * len(arguments))
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), cgutils.unpack_tuple(builder, values[1]))

    return types.intp(types.intp, types.UniTuple(types.intp, len(arguments))), generate


@intrinsic
def call_kernel(_: Any, function: Any, arguments: Any) -> Any:
    """Call the kernel at an address, which returns nothing. By name, it would be compiled anew into each caller."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        convention, given = context.call_conv, cgutils.unpack_tuple(builder, values[1])
        pointer = builder.inttoptr(values[0], convention.get_function_type(types.none, arguments.types).as_pointer())
        status = convention.call_function(builder, pointer, types.none, arguments.types, given)[0]
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(types.intp, arguments), generate


@intrinsic
def address_of(_: Any, record: Any) -> Any:
    return types.intp(record), lambda _context, builder, _, values: builder.ptrtoint(values[0], cgutils.intp_t)
