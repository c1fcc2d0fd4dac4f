"""The TD rule: from a batch's Q-values to the loss and its derivative."""

from enum import IntEnum

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.records import floats, integers, matrix
from sb3_ablation.agent.compiled.replay import Sampling, reprioritise
from sb3_ablation.agent.compiled.simd import LANES, element, store, zeros


class Bootstrap(IntEnum):
    TARGET = 0
    ONLINE = 1
    DOUBLE = 2
    INVERSE_DOUBLE = 3
    MEAN = 4


class Loss(IntEnum):
    HUBER = 0
    MSE = 1


@inlined
def best_action(q: np.ndarray, row: int, n_actions: int) -> int:
    """As torch.argmax: the first of equal values wins, and NaN beats any number."""
    best, best_value = 0, element(q, row, 0)
    for action in range(1, n_actions):
        value = element(q, row, action)
        better = (not value <= best_value) & (best_value == best_value)
        best, best_value = (action if better else best), (value if better else best_value)
    return best


@inlined
def networks_needed(agent: Record) -> tuple[bool, bool]:
    """Whether the next states' values are needed from the online network, and from the target network."""
    rule = agent.rule
    thawed = rule.freeze_target_once and agent.clock.updates >= rule.target_update_interval
    if rule.bootstrap == Bootstrap.ONLINE or thawed:
        return True, False
    return (rule.bootstrap == Bootstrap.DOUBLE) | (rule.bootstrap == Bootstrap.INVERSE_DOUBLE), True


@inlined
def next_value(bootstrap: int, online: np.ndarray, target: np.ndarray, row: int, n_actions: int) -> np.float32:
    if bootstrap == Bootstrap.MEAN:
        summed = np.float32(0)
        for action in range(n_actions):
            summed += element(target, row, action)
        return summed / np.float32(n_actions)
    if bootstrap == Bootstrap.DOUBLE:
        return element(target, row, best_action(online, row, n_actions))
    if bootstrap == Bootstrap.INVERSE_DOUBLE:
        return element(online, row, best_action(target, row, n_actions))
    return element(target, row, best_action(target, row, n_actions))


@kernel
def apply_td_rule(agent: Record) -> float:
    """Write the derivative of the mean loss by each Q-value, count the update, and return the loss."""
    rule, batch = agent.rule, agent.batch
    q, gradient, online = matrix(batch.q), matrix(batch.q_gradient), matrix(batch.next_online_q)
    target = matrix(batch.next_target_q if networks_needed(agent)[1] else batch.next_online_q)
    actions, returns, discounts = integers(batch.actions), floats(batch.returns), floats(batch.discounts)
    weights, errors = floats(batch.weights), floats(batch.errors)
    size, bootstrap, n_actions, share = batch.size, rule.bootstrap, rule.n_actions, np.float32(1 / batch.size)
    # Huber's derivative is the error, capped at 1. Half the squared error has the same with no cap.
    cap = np.float32(1 if rule.loss == Loss.HUBER else np.inf)
    loss = np.float32(0)
    for column in range(0, n_actions, LANES):
        for i in range(size):
            store(gradient, i, column, zeros(LANES))
    for i in range(size):
        if not 0 <= actions[i] < n_actions:
            raise IndexError("The replay buffer holds an action that this model does not have.")
        td_target = returns[i] + discounts[i] * next_value(bootstrap, online, target, i, n_actions)
        error = errors[i] = element(q, i, actions[i]) - td_target
        derivative = -cap if error < -cap else error
        derivative = cap if derivative > cap else derivative
        loss += weights[i] * derivative * (error - derivative * np.float32(0.5))
        gradient[i, actions[i]] = weights[i] * derivative * share
    if rule.sampling == Sampling.PRIORITIZED:
        reprioritise(agent)
    agent.clock.updates += 1
    return float(loss * share)
