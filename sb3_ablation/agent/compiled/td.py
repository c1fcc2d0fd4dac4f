"""The TD rule: from a batch's Q-values to the loss and its derivative."""

from enum import IntEnum
from typing import Any

import numpy as np

from sb3_ablation.agent.compiled import rules
from sb3_ablation.agent.compiled.distributions import distributional_loss
from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.q_rows import row_of
from sb3_ablation.agent.compiled.records import address_of, call, floats, integers, matrix
from sb3_ablation.agent.compiled.replay import Sampling, reprioritise
from sb3_ablation.agent.compiled.simd import LANES, element, store, zeros


class Bootstrap(IntEnum):
    """The rules that are compiled into the kernels. Any other is called by its address."""

    TARGET = 0
    ONLINE = 1
    DOUBLE = 2
    INVERSE_DOUBLE = 3
    MEAN = 4


class Loss(IntEnum):
    HUBER = 0
    MSE = 1


class OwnRuleFailed(Exception):
    """Compiled code cannot say more. `own_rules.py` finds the line."""


_target, _online, _double, _inverse_double, _mean, _huber, _mse = (
    inlined(getattr(rules, each.name.lower())) for each in (*Bootstrap, *Loss)
)


@inlined
def _built_in_targets(agent: Record) -> None:
    batch, bootstrap, n_actions = agent.batch, agent.rule.bootstrap, agent.rule.n_actions
    returns, discounts, td_targets = floats(batch.returns), floats(batch.discounts), floats(batch.td_targets)
    online, target = matrix(batch.next_q), matrix(batch.next_target_q)
    for i in range(batch.size):
        reward, discount, next_q, next_target_q = (
            returns[i],
            discounts[i],
            row_of(online, i, n_actions),
            row_of(target, i, n_actions),
        )
        if bootstrap == Bootstrap.TARGET:
            td_targets[i] = _target(reward, discount, next_target_q)
        elif bootstrap == Bootstrap.ONLINE:
            td_targets[i] = _online(reward, discount, next_q)
        elif bootstrap == Bootstrap.DOUBLE:
            td_targets[i] = _double(reward, discount, next_q, next_target_q)
        elif bootstrap == Bootstrap.INVERSE_DOUBLE:
            td_targets[i] = _inverse_double(reward, discount, next_q, next_target_q)
        else:
            td_targets[i] = _mean(reward, discount, next_target_q)


@inlined
def _call_own(rule: Any, agent: Record) -> None:
    if call(rule.address, (address_of(agent),)):
        raise OwnRuleFailed


@inlined
def _scalar_loss(agent: Record) -> np.float32:
    rule, batch = agent.rule, agent.batch
    gradient, actions, weights = matrix(batch.q_gradient), integers(batch.actions), floats(batch.weights)
    predictions, td_targets, errors = floats(batch.predictions), floats(batch.td_targets), floats(batch.errors)
    size, share, loss = batch.size, np.float32(1 / batch.size), np.float32(0)
    has_own_loss, is_huber = agent.own_loss.address != 0, rule.loss == Loss.HUBER
    if has_own_loss:
        _call_own(agent.own_loss, agent)
    losses, derivatives = floats(batch.losses), floats(batch.derivatives)
    for i in range(size):
        error = errors[i] = predictions[i] - td_targets[i]
        one, derivative = (losses[i], derivatives[i]) if has_own_loss else _huber(error) if is_huber else _mse(error)
        loss += weights[i] * one
        gradient[i, np.uint64(actions[i])] = weights[i] * derivative * share
    return loss


@kernel
def apply_td_rule(agent: Record) -> float:
    """Write the derivative of the mean loss by each output, count the update, and return the loss."""
    rule, batch = agent.rule, agent.batch
    q, gradient, actions = matrix(batch.q), matrix(batch.q_gradient), integers(batch.actions)
    predictions, size, n_actions = floats(batch.predictions), batch.size, rule.n_actions
    for column in range(0, rule.n_outputs, LANES):
        for i in range(size):
            store(gradient, i, column, zeros(LANES))
    for i in range(size):
        if not 0 <= actions[i] < n_actions:
            raise IndexError("The replay buffer holds an action that this model does not have.")
        predictions[i] = element(q, i, actions[i])
    if agent.own_target.address:
        _call_own(agent.own_target, agent)
    else:
        _built_in_targets(agent)
    loss = distributional_loss(agent) if agent.atoms.count else _scalar_loss(agent)
    if rule.sampling == Sampling.PRIORITIZED:
        reprioritise(agent)
    agent.clock.updates += 1
    return float(loss * np.float32(1 / size))
