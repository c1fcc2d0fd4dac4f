"""The compiled functions that Python calls, each with its one signature. `cache.load_kernels` compiles them."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import boolean, float32, float64, int64, types, uint64

from sb3_ablation.agent.compiled import dynamics, optimizers, replay, schedule, steps, streams, td
from sb3_ablation.agent.compiled.records import agent_at, matrix, words

SIGNATURES: dict[Callable[..., Any], tuple[Any, ...]] = {}
_Function = TypeVar("_Function", bound=Callable[..., Any])
_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")


def _entry(*arguments: Any) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        SIGNATURES[function] = arguments
        return function

    return register


# The rules, which the torch network and the vector driver call one by one.


@_entry(int64)
def follow_schedules(address: int) -> None:
    agent = agent_at(address)
    schedule.follow_schedules(agent.rule, agent.clock)


@_entry(uint64[::1], float64, int64)
def explore(stream: np.ndarray, epsilon: float, n_actions: int) -> int:
    return streams.explore(stream, epsilon, n_actions)


@_entry(int64)
def explore_in_training(address: int) -> int:
    agent = agent_at(address)
    epsilon = schedule.acting_epsilon(agent.rule, agent.clock)
    return streams.explore(words(agent.exploration_stream), epsilon, agent.rule.n_actions)


@_entry(int64, int64)
def count_step(address: int, episodes_ended: int) -> int:
    return steps.count_step(agent_at(address), episodes_ended)


@_entry(int64)
def draw_batch(address: int) -> None:
    replay.draw_batch(agent_at(address))


@_entry(int64)
def networks_needed(address: int) -> tuple[bool, bool]:
    return td.networks_needed(agent_at(address))


@_entry(int64)
def apply_td_rule(address: int) -> float:
    return td.apply_td_rule(agent_at(address))


# The compiled network.


@_entry(int64)
def evaluate(address: int) -> int:
    agent = agent_at(address)
    return steps.evaluate(agent, agent.next_observation)


@_entry(int64)
def act(address: int) -> int:
    return steps.act(agent_at(address))


@_entry(int64, int64, float64, boolean, boolean)
def observe(address: int, action: int, reward: float, terminated: bool, truncated: bool) -> int:
    return steps.observe(agent_at(address), action, reward, terminated, truncated)


@_entry(int64)
def refresh_target(address: int) -> None:
    agent = agent_at(address)
    optimizers.refresh_target(agent.network, agent.rule.tau)


@_entry(int64)
def train(address: int) -> None:
    agent = agent_at(address)
    if agent.clock.updates_due:
        steps.train(agent)


# The compiled network on a compiled environment.


@_entry(int64, int64, float64[::1], int64, int64, float64, _GENERATOR, int64, float64[::1], int64[::1])
def run(
    address: int,
    task: int,
    state: np.ndarray,
    time_limit: int,
    length: int,
    earned: float,
    generator: np.random.Generator,
    last_step: int,
    returns: np.ndarray,
    lengths: np.ndarray,
) -> tuple[int, int, bool, bool]:
    """Train until `last_step`, or until `returns` and `lengths` are full, in an episode that is `length` steps old.

    Return the episodes ended, the age of the current one, whether Gymnasium must reset it, and whether the budget is
    spent.
    """
    agent = agent_at(address)
    ended, must_reset, spent = 0, False, False
    while agent.clock.steps < last_step and ended < len(returns) and not must_reset and not spent:
        action = steps.act(agent)
        reward, terminated = dynamics.advance(task, state, action, matrix(agent.next_observation))
        length, earned = length + 1, earned + reward
        spent = steps.observe(agent, action, reward, terminated, length >= time_limit) & schedule.BUDGET_SPENT > 0
        if agent.clock.updates_due:
            steps.train(agent)
        if terminated or length >= time_limit:
            returns[ended], lengths[ended] = earned, length
            ended, length, earned = ended + 1, 0, 0.0
            must_reset = not dynamics.restart(task, state, generator, matrix(agent.observation))
    return ended, length, must_reset, spent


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
) -> int:
    """Play from `agent.next_observation` without learning, until the episode or the arrays end. Return its length."""
    agent = agent_at(address)
    for step in range(len(rewards)):
        greedy = steps.evaluate(agent, agent.next_observation)
        for action in range(agent.rule.n_actions):
            q[step, action] = matrix(agent.batch.q)[0, action]
        random = streams.explore(stream, epsilon, agent.rule.n_actions)
        actions[step] = random if random >= 0 else greedy
        rewards[step], terminated = dynamics.advance(task, state, actions[step], matrix(agent.next_observation))
        if terminated:
            return step + 1
    return len(rewards)
