"""Storing transitions in SB3's replay arrays, and drawing batches of n-step returns from them."""

from enum import IntEnum

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.observations import store_observation
from sb3_ablation.agent.compiled.records import doubles, floats, integers, words
from sb3_ablation.agent.compiled.streams import uniform

PRIORITY_FLOOR = 1e-6


class Sampling(IntEnum):
    UNIFORM = 0
    NEWEST = 1
    PRIORITIZED = 2


@inlined
def remember(agent: Record) -> None:
    """Add the step from `agent.observation` to `agent.next_observation`, as SB3's ReplayBuffer.add does."""
    memory, clock, transition = agent.memory, agent.clock, agent.transition
    row = clock.position
    store_observation(memory.observations, row, agent.observation)
    store_observation(memory.next_observations, row, agent.next_observation)
    integers(memory.actions)[row] = transition.action
    floats(memory.rewards)[row] = transition.reward
    floats(memory.dones)[row] = transition.ended
    floats(memory.timeouts)[row] = memory.keeps_timeouts and transition.timed_out
    clock.position += 1
    if clock.position == memory.capacity:
        clock.position, clock.full = 0, True


@inlined
def _newest_step(agent: Record) -> int:
    return (agent.clock.position if agent.clock.position > 0 else agent.memory.capacity) - 1


@kernel
def draw_batch(agent: Record) -> None:
    """Choose the batch's rows, and fill in their actions, returns, discounts and importance weights."""
    rule, clock, batch = agent.rule, agent.clock, agent.batch
    rows, stream = integers(batch.rows), words(agent.sampling_stream)
    stored = (agent.memory.capacity if clock.full else clock.position) * rule.n_envs
    if stored == 0:
        raise ValueError("An update is due, and the replay buffer is empty.")
    batch.size = rule.batch_size
    if rule.sampling == Sampling.PRIORITIZED:
        _draw_by_priority(agent, stored)
    elif rule.sampling == Sampling.NEWEST:
        batch.size = min(rule.batch_size, stored)
        for i in range(batch.size):
            row = clock.position * rule.n_envs - batch.size + i
            rows[i] = row + stored if row < 0 else row
    else:
        for i in range(batch.size):
            rows[i] = int(uniform(stream) * stored)
    _sum_returns(agent)


@inlined
def _sum_returns(agent: Record) -> None:
    """Follow each row for n steps, or to the end of its episode, or to the newest transition."""
    rule, memory, batch = agent.rule, agent.memory, agent.batch
    rewards, dones, timeouts = floats(memory.rewards), floats(memory.dones), floats(memory.timeouts)
    rows, last_rows = integers(batch.rows), integers(batch.last_rows)
    actions, stored_actions = integers(batch.actions), integers(memory.actions)
    returns, discounts = floats(batch.returns), floats(batch.discounts)
    n_envs, n_steps, gamma, scale, limit = (
        rule.n_envs,
        rule.n_steps,
        rule.gamma,
        memory.reward_scale,
        memory.reward_limit,
    )
    newest = _newest_step(agent) * n_envs
    for i in range(batch.size):
        row, summed, discount = rows[i], 0.0, 1.0
        actions[i] = stored_actions[row]
        for step in range(1, n_steps + 1):
            summed += discount * min(max(rewards[row] * scale, -limit), limit)
            discount *= gamma
            if step == n_steps or dones[row] or newest <= row < newest + n_envs:
                break
            row = row + n_envs if row + n_envs < len(rewards) else row + n_envs - len(rewards)
        last_rows[i], returns[i] = row, summed
        discounts[i] = discount * (1 - dones[row] * (1 - timeouts[row]))  # a time limit still bootstraps


# Priorities form a sum tree: node i has the children 2i and 2i + 1, the second half of the array is the leaves, and
# the spare node 0 holds the largest priority so far. Whole batches move a level at a time, which hides memory latency.


@inlined
def _draw_by_priority(agent: Record, stored: int) -> None:
    """One row from each of `size` equal slices of the total priority (Schaul et al., 2016)."""
    batch, tree = agent.batch, doubles(agent.memory.priorities)
    nodes, masses, weights = integers(batch.rows), doubles(batch.masses), floats(batch.weights)
    size, leaves = batch.size, len(tree) // 2
    for i in range(size):
        nodes[i], masses[i] = 1, (i + uniform(words(agent.sampling_stream))) * (tree[1] / size)
    while nodes[0] < leaves:
        for i in range(size):
            left = tree[np.uint64(2 * nodes[i])]
            right = masses[i] >= left
            masses[i] -= left * right
            nodes[i] = 2 * nodes[i] + right
    smallest = np.inf
    for i in range(size):
        nodes[i] = min(nodes[i] - leaves, stored - 1)  # rounding can step past the last stored leaf
        smallest = min(smallest, tree[leaves + nodes[i]])
    beta = np.float32(1 - (1 - agent.rule.priority_beta) * max(agent.clock.progress_remaining, 0))
    for i in range(size):
        weights[i] = np.float32(smallest / tree[leaves + nodes[i]]) ** beta


@inlined
def _add_up(tree: np.ndarray, row: int, level: int) -> None:
    node = np.uint64((len(tree) // 2 + row) >> level)
    tree[node] = tree[node + node] + tree[node + node + np.uint64(1)]


@kernel
def reprioritise(agent: Record) -> None:
    """Give the batch's rows the priority of their new TD errors."""
    tree, rows, errors = doubles(agent.memory.priorities), integers(agent.batch.rows), floats(agent.batch.errors)
    size, leaves, alpha = agent.batch.size, len(tree) // 2, np.float32(agent.rule.priority_alpha)
    for i in range(size):
        priority = np.float32(abs(errors[i]) + PRIORITY_FLOOR) ** alpha
        if priority < np.inf:  # a diverged error would poison every sum above it
            tree[leaves + rows[i]] = priority
            tree[0] = max(tree[0], priority)
    level = 1
    while leaves >> level:
        for i in range(size):
            _add_up(tree, rows[i], level)
        level += 1


@kernel
def prioritise_newest(agent: Record) -> None:
    """New transitions get the largest priority so far, so that each is likely to be seen."""
    tree, n_envs = doubles(agent.memory.priorities), agent.rule.n_envs
    for row in range(_newest_step(agent) * n_envs, (_newest_step(agent) + 1) * n_envs):
        tree[len(tree) // 2 + row] = tree[0]
        level = 1
        while len(tree) // 2 >> level:
            _add_up(tree, row, level)
            level += 1
