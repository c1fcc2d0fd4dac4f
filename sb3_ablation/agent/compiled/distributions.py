"""C51 and QR-DQN, for both networks: from a batch's atoms to each transition's loss and its derivative.

A row of outputs has the actions' Q-values, and from `first` on each action's atoms, `span` apart: quantiles, or the
logs of probabilities. The target is the mixture of the next state's distributions under the bootstrap's policy.
"""

import math
from enum import IntEnum

import numpy as np

from sb3_ablation.agent.compiled.exponentials import exponential
from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.q_rows import best_action, row_of
from sb3_ablation.agent.compiled.records import doubles, floats, integers, matrix
from sb3_ablation.agent.compiled.simd import (
    LANES,
    choose_above,
    element,
    largest,
    load,
    multiply_add,
    store,
    total,
    where_above,
    zeros,
)

# The rows of `atoms.table`: 1 where there is an atom; C51's values or QR-DQN's fractions; and scratch.
REAL, POSITIONS, _MASSES, _PROBABILITIES = range(4)
_NO_WEIGHT = 1e-9


class Mixture(IntEnum):
    """The bootstraps that are the value of a policy, so that they have a distribution."""

    TARGET = 0
    ONLINE = 1
    DOUBLE = 2
    INVERSE_DOUBLE = 3
    MEAN = 4
    EXPECTED_SARSA = 5
    MUNCHAUSEN = 6


@inlined
def _normalise(atoms: Record, values: np.ndarray, row: int, start: int) -> np.float32:
    """Turn logits into the logs of probabilities, and return the mean."""
    table, tops = matrix(atoms.table), zeros(LANES) - np.inf
    for at in range(0, atoms.span, LANES):
        logits = choose_above(load(table, REAL, at, LANES), 0, load(values, row, start + at, LANES), -np.inf)
        tops = choose_above(logits, tops, logits, tops)
    top, sums, moments = largest(tops), zeros(LANES), zeros(LANES)
    for at in range(0, atoms.span, LANES):
        weights = where_above(load(table, REAL, at, LANES), 0, exponential(load(values, row, start + at, LANES) - top))
        sums, moments = sums + weights, multiply_add(weights, load(table, POSITIONS, at, LANES), moments)
    summed = total(sums)
    for at in range(0, atoms.span, LANES):
        store(values, row, start + at, load(values, row, start + at, LANES) - top - np.log(summed))
    return total(moments) / summed


@kernel
def summarise(atoms: Record, out: Record, rows: int, n_actions: int) -> None:
    """Give each row its Q-values."""
    values, table = matrix(out), matrix(atoms.table)
    for row in range(rows):
        for action in range(n_actions):
            start, sums = atoms.first + action * atoms.span, zeros(LANES)
            if atoms.is_categorical:
                values[row, action] = _normalise(atoms, values, row, start)
                continue
            for at in range(0, atoms.span, LANES):
                sums = sums + where_above(load(table, REAL, at, LANES), 0, load(values, row, start + at, LANES))
            values[row, action] = total(sums) / np.float32(atoms.count)


@inlined
def _weight_and_shift(agent: Record, i: int, action: int, best: int, next_q: np.ndarray) -> tuple[float, float]:
    """An action's share of the mixture, and what is added to its discounted atoms."""
    mixture, reward, n_actions = agent.atoms.mixture, np.float64(floats(agent.batch.returns)[i]), len(next_q)
    if mixture != Mixture.MUNCHAUSEN:
        epsilon = 1.0 if mixture == Mixture.MEAN else agent.clock.epsilon * (mixture == Mixture.EXPECTED_SARSA)
        return epsilon / n_actions + (1 - epsilon) * (action == best), reward
    temperature, summed = doubles(agent.own_target.constants)[0], 0.0
    for other in range(n_actions):
        summed += math.exp((next_q[other] - next_q[action]) / temperature)
    # With its entropy bonus, every action is worth the soft value, which the scalar target holds.
    return 1 / summed, floats(agent.batch.td_targets)[i] - floats(agent.batch.discounts)[i] * np.float64(next_q[action])


@inlined
def _project(
    atoms: Record, source: np.ndarray, i: int, start: int, weight: float, shift: float, discount: float
) -> None:
    table, last = matrix(atoms.table), atoms.count - 1
    masses, spacing = table[_MASSES], (atoms.high - atoms.low) / last
    for at in range(0, atoms.span, LANES):
        store(table, _PROBABILITIES, at, exponential(load(source, i, start + at, LANES)) * weight)
    lowest = (shift + (discount - 1) * atoms.low) / spacing
    for atom in range(atoms.count):
        place, mass = lowest + discount * atom, element(table, _PROBABILITIES, atom)
        place = 0.0 if place < 0 else last if place > last else place
        below = np.uint64(min(int(place), last - 1) if place == place else 0)
        upper = np.float32(place - below) * mass
        masses[below] += mass - upper
        masses[below + np.uint64(1)] += upper


@inlined
def _cross_entropy(atoms: Record, q: np.ndarray, gradient: np.ndarray, i: int, taken: int) -> np.float32:
    table, losses = matrix(atoms.table), zeros(LANES)
    for at in range(0, atoms.span, LANES):
        logs, masses, real = (
            load(q, i, taken + at, LANES),
            load(table, _MASSES, at, LANES),
            load(table, REAL, at, LANES),
        )
        losses = losses - where_above(real, 0, masses * logs)
        store(gradient, i, taken + at, where_above(real, 0, exponential(logs) - masses))
        store(table, _MASSES, at, zeros(LANES))
    return total(losses)


@inlined
def _add_quantile_loss(
    agent: Record, source: np.ndarray, i: int, start: int, taken: int, weight: float, shift: float, discount: float
) -> np.float32:
    atoms, q, gradient, loss = agent.atoms, matrix(agent.batch.q), matrix(agent.batch.q_gradient), np.float32(0)
    table, scale, offset, factor = matrix(atoms.table), weight / atoms.count, np.float32(shift), np.float32(discount)
    for at in range(0, atoms.span, LANES):
        quantiles, fractions = load(q, i, taken + at, LANES), load(table, POSITIONS, at, LANES)
        losses = slopes = zeros(LANES)
        for atom in range(atoms.count):
            error = quantiles - (offset + factor * element(source, i, start + atom))
            capped = choose_above(error, 1, 1, choose_above(-1, error, -1, error))
            slope = choose_above(error, 0, 1 - fractions, fractions) * capped
            losses, slopes = multiply_add(slope, multiply_add(capped, -0.5, error), losses), slopes + slope
        real = load(table, REAL, at, LANES)
        store(gradient, i, taken + at, load(gradient, i, taken + at, LANES) + where_above(real, 0, slopes * scale))
        loss += total(where_above(real, 0, losses * scale))
    return loss


@kernel
def distributional_loss(agent: Record) -> np.float32:
    """The sum of the weighted losses. Each goes to `errors`, for priorities, and its derivative to `q_gradient`."""
    atoms, batch, n_actions, loss = agent.atoms, agent.batch, agent.rule.n_actions, np.float32(0)
    mixture, gradient = atoms.mixture, matrix(batch.q_gradient)
    online, target = matrix(batch.next_q), matrix(batch.next_target_q)
    chooser = online if mixture == Mixture.ONLINE or mixture == Mixture.DOUBLE else target
    source = online if mixture == Mixture.ONLINE or mixture == Mixture.INVERSE_DOUBLE else target
    for i in range(batch.size):
        next_q, discount, one = row_of(chooser, i, n_actions), np.float64(floats(batch.discounts)[i]), np.float32(0)
        best, taken = best_action(next_q), atoms.first + integers(batch.actions)[i] * atoms.span
        for action in range(n_actions):
            (weight, shift), start = (
                _weight_and_shift(agent, i, action, best, next_q),
                atoms.first + action * atoms.span,
            )
            if weight < _NO_WEIGHT:
                continue
            if atoms.is_categorical:
                _project(atoms, source, i, start, weight, shift, discount)
            else:
                one += _add_quantile_loss(agent, source, i, start, taken, weight, shift, discount)
        if atoms.is_categorical:
            one = _cross_entropy(atoms, matrix(batch.q), gradient, i, taken)
        importance, floats(batch.errors)[i] = floats(batch.weights)[i], one
        for at in range(taken, taken + atoms.span, LANES):
            store(gradient, i, at, load(gradient, i, at, LANES) * (importance / np.float32(batch.size)))
        loss += importance * one
    return loss
