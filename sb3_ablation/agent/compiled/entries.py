"""The compiled functions that Python calls, each with its one signature. `cache.load_kernels` compiles them."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import float32, float64, from_dtype, int64, types, uint64

from sb3_ablation.agent.compiled import (
    containers,
    distributions,
    dynamics,
    noise,
    replay,
    resting_rows,
    rule_loops,
    schedule,
    steps,
    streams,
    td,
    update,
)
from sb3_ablation.agent.compiled.layers.kinds import KINDS
from sb3_ablation.agent.compiled.records import AGENT, ARRAY, LAYER, PARAMETERS, agent_at, matrix
from sb3_ablation.agent.compiled.steps import Stage

SIGNATURES: dict[Callable[..., Any], tuple[tuple[Any, ...], bool]] = {}
_AGENT, _ARRAY, _LAYER, _PARAMETERS = map(from_dtype, (AGENT, ARRAY, LAYER, PARAMETERS))
# The network calls these by address.
PASS_SIGNATURES = {
    **{kind.forward: (_LAYER, _PARAMETERS, int64, _ARRAY) for kind in KINDS},
    **{kind.backward: (_LAYER, int64, _AGENT) for kind in KINDS},
    noise.draw_weights: (_LAYER, _PARAMETERS, int64, _AGENT),
    noise.sigma_gradients: (_LAYER, int64, _AGENT),
}
_Function = TypeVar("_Function", bound=Callable[..., Any])
_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")


def _entry(*arguments: Any, nogil: bool = True) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        SIGNATURES[function] = arguments, nogil
        return function

    return register


# The step, and the rules that the torch network and the vector driver call one by one.


@_entry(int64)
def follow_schedules(address: int) -> None:
    agent = agent_at(address)
    schedule.follow_schedules(agent.rule, agent.clock)


@_entry(uint64[::1], float64, int64)
def explore(stream: np.ndarray, epsilon: float, n_actions: int) -> int:
    return streams.explore(stream, epsilon, n_actions)


@_entry(int64)
def proceed(address: int) -> int:
    return steps.proceed(agent_at(address))


@_entry(int64)
def draw_batch(address: int) -> None:
    replay.draw_batch(agent_at(address))


@_entry(int64)
def apply_td_rule(address: int) -> float:
    return td.apply_td_rule(agent_at(address))


@_entry(int64, _ARRAY)
def summarise(address: int, out: Any) -> None:
    agent = agent_at(address)
    distributions.summarise(agent.atoms, out, agent.batch.size, agent.rule.n_actions)


@_entry(int64, float32[::1])
def draw_noise(address: int, out: np.ndarray) -> None:
    noise.draw_noise(agent_at(address), out, len(out))


@_entry(int64, types.boolean)
def rule_inputs(address: int, of_loss: bool) -> tuple[Any, ...]:
    return rule_loops.inputs_of(agent_at(address), of_loss)


# The compiled network.


@_entry(int64, types.boolean)
def evaluate(address: int, with_noise: bool) -> int:
    agent = agent_at(address)
    return steps.evaluate(agent, agent.next_observation, with_noise)


@_entry(int64, int64)
def train(address: int, updates: int) -> None:
    update.train(agent_at(address), updates)


@_entry(int64)
def settle(address: int) -> None:
    agent = agent_at(address)
    resting_rows.settle(agent.network, agent.optimizer)


# The compiled network on a compiled environment.


@_entry(int64, int64, float64[::1], int64, int64, float64, _GENERATOR, float64[::1], int64[::1])
def run(
    address: int,
    task: int,
    state: np.ndarray,
    time_limit: int,
    length: int,
    earned: float,
    generator: np.random.Generator,
    returns: np.ndarray,
    lengths: np.ndarray,
) -> tuple[int, int, int, bool]:
    """Do the environment's stages, in an episode that is `length` steps old, until Python is needed.

    Return the stage reached, the episodes ended, the age of the current one, and whether Gymnasium must reset it.
    """
    agent = agent_at(address)
    transition, ended = agent.transition, 0
    while True:
        stage = steps.proceed(agent)
        if stage == Stage.STEP_ENV:
            reward, terminated = dynamics.advance(task, state, transition.action, matrix(agent.next_observation))
            length, earned = length + 1, earned + reward
            transition.reward, transition.timed_out = reward, length >= time_limit and not terminated
            transition.ended = terminated or transition.timed_out
        elif stage == Stage.END_EPISODE:
            returns[ended], lengths[ended] = earned, length
            ended, length, earned = ended + 1, 0, 0.0
            must_reset = not dynamics.restart(task, state, generator, matrix(agent.observation))
            if must_reset or ended == len(returns):
                return stage, ended, length, must_reset
        else:
            return stage, ended, length, False


@_entry(int64, float64[::1], int64, float32[:, ::1])
def advance(task: int, state: np.ndarray, action: int, observation: np.ndarray) -> bool:
    """Take one step, and return whether it was terminal."""
    return dynamics.advance(task, state, action, observation)[1]


@_entry(int64, int64, float64[::1], uint64[::1], float64, float32[:, ::1], int64[::1], float64[::1])
def play(
    address: int,
    task: int,
    state: np.ndarray,
    stream: np.ndarray,
    epsilon: float,
    q: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
) -> tuple[int, bool]:
    """Play from `agent.next_observation` without learning. Return the steps taken, and whether it terminated."""
    agent = agent_at(address)
    for step in range(len(rewards)):
        greedy = steps.evaluate(agent, agent.next_observation, np.bool_(False))
        for action in range(agent.rule.n_actions):
            q[step, action] = matrix(agent.batch.q)[0, action]
        random = streams.explore(stream, epsilon, agent.rule.n_actions)
        actions[step] = random if random >= 0 else greedy
        rewards[step], terminated = dynamics.advance(task, state, actions[step], matrix(agent.next_observation))
        if terminated:
            return step + 1, True
    return len(rewards), False


@_entry(int64, nogil=False)
def has_changed(address: int) -> bool:
    return containers.has_changed(containers.snapshot_at(address))
