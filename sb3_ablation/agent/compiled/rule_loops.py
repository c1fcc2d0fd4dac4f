"""Apply a user's TD target or loss to each transition of a batch. One loop serves both numba and Python."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined
from sb3_ablation.agent.compiled.records import doubles, floats, integers, matrix

Jit = Callable[[Any], Any]
Getter = Callable[..., Any]  # from the arrays of `inputs_of`, a row, and a change to the prediction
_VECTORS = {"reward": 0, "discount": 1, "action": 2}
_MATRICES = {"q": 3, "target_q": 4, "next_q": 5, "next_target_q": 6}
_PREDICTIONS, _TD_TARGETS, _LOSSES, _DERIVATIVES, _CONSTANTS, _EPSILON, _N_ACTIONS, _SIZE = range(7, 15)


@inlined
def inputs_of(agent: Record, of_loss: bool) -> tuple[Any, ...]:
    batch = agent.batch
    return (
        floats(batch.returns), floats(batch.discounts), integers(batch.actions),
        matrix(batch.q), matrix(batch.target_q), matrix(batch.next_q), matrix(batch.next_target_q),
        floats(batch.predictions), floats(batch.td_targets), floats(batch.losses), floats(batch.derivatives),
        doubles((agent.own_loss if of_loss else agent.own_target).constants),
        agent.clock.epsilon, agent.rule.n_actions, batch.size,
    )  # fmt: skip


def _element(place: int) -> Getter:
    return lambda inputs, i, _: inputs[place][i]


def _row(place: int) -> Getter:
    return lambda inputs, i, _: inputs[place][i][: inputs[_N_ACTIONS]]


def number(index: int, kind: type) -> Getter:
    """An argument that can change without a new compilation."""
    return lambda inputs, _i, _: kind(inputs[_CONSTANTS][index])


TARGET_ARGUMENTS: dict[str, Getter] = {
    **{name: _element(place) for name, place in _VECTORS.items()},
    "epsilon": lambda inputs, _i, _: inputs[_EPSILON],
    **{name: _row(place) for name, place in _MATRICES.items()},
}
LOSS_ARGUMENTS: dict[str, Getter] = {
    "error": lambda inputs, i, change: np.float64(inputs[_PREDICTIONS][i] - inputs[_TD_TARGETS][i]) + change,
    "prediction": lambda inputs, i, change: np.float64(inputs[_PREDICTIONS][i]) + change,
    "td_target": lambda inputs, i, _: np.float64(inputs[_TD_TARGETS][i]),
}


def loop_of(function: Callable[..., Any], getters: Sequence[Getter], is_loss: bool, jit: Jit) -> Callable[..., None]:
    def append(earlier: Any, getter: Any) -> Any:
        return jit(lambda inputs, i, change: earlier(inputs, i, change) + (getter(inputs, i, change),))  # noqa: RUF005

    arguments = reduce(append, map(jit, getters), jit(lambda _inputs, _i, _change: ()))

    def targets(inputs: Any) -> None:
        for i in range(inputs[_SIZE]):
            inputs[_TD_TARGETS][i] = float(function(*arguments(inputs, i, 0.0)))

    def losses(inputs: Any) -> None:
        for i in range(inputs[_SIZE]):
            loss = function(*arguments(inputs, i, 0.0))
            if isinstance(loss, tuple):
                inputs[_LOSSES][i], inputs[_DERIVATIVES][i] = loss
            else:  # a central difference in float64 is exact to float32's precision
                step = 1e-6 * max(1.0, abs(np.float64(inputs[_PREDICTIONS][i] - inputs[_TD_TARGETS][i])))
                rise = function(*arguments(inputs, i, step)) - function(*arguments(inputs, i, -step))
                inputs[_LOSSES][i], inputs[_DERIVATIVES][i] = loss, rise / (2 * step)

    return jit(losses if is_loss else targets)
