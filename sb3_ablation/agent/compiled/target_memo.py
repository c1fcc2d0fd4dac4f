"""Remember the target network's values. It is frozen between refreshes, so a row drawn twice needs one forward pass.

A row's values do not depend on the rest of its batch, so the run is the same, bit for bit, with or without this.
"""

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.moments import CHUNK
from sb3_ablation.agent.compiled.network import forward
from sb3_ablation.agent.compiled.observations import copy_row, set_input, update_copy
from sb3_ablation.agent.compiled.records import integers, matrix
from sb3_ablation.agent.compiled.simd import load, nonzero_bits, store


@inlined
def forget_row(memo: Record, row: int) -> None:
    if row < memo.stamps.rows:
        integers(memo.stamps)[row] = memo.version - 1


@inlined
def covers_buffer(agent: Record) -> bool:
    return agent.memo.stamps.rows >= (agent.memory.capacity if agent.clock.full else agent.clock.position)


@kernel
def _forget_what_was_edited(agent: Record) -> None:
    memo, rows = agent.memo, integers(agent.batch.last_rows)
    seen, actual, differences = matrix(memo.target), matrix(agent.network.target), 0
    for at in range(0, memo.target.columns, CHUNK):
        differences |= nonzero_bits(load(seen, 0, at, CHUNK) - load(actual, 0, at, CHUNK))
        store(seen, 0, at, load(actual, 0, at, CHUNK))
    memo.version += differences != 0
    for row in rows[: agent.batch.size]:
        if update_copy(memo.observations, agent.memory.next_observations, row):
            forget_row(memo, row)


@kernel
def recall_target_values(agent: Record) -> None:
    """Fill `batch.next_target_q`, computing only the rows that this target network has not seen."""
    memo, batch, n_actions = agent.memo, agent.batch, agent.rule.n_actions
    if memo.target.rows:
        _forget_what_was_edited(agent)
    rows, stamps, unseen = integers(batch.last_rows), integers(memo.stamps), integers(memo.unseen_rows)
    values, q, version, size, count = matrix(memo.values), matrix(batch.next_target_q), memo.version, batch.size, 0
    for i in range(size):
        unseen[count] = rows[i]
        count += stamps[rows[i]] != version
        stamps[rows[i]] = version
    set_input(agent.network, agent.memory.next_observations, unseen, count)
    forward(agent, np.bool_(True), count, batch.next_target_q, np.bool_(False))
    if agent.atoms.count:
        for i in range(count):
            copy_row(values[unseen[i]], q[i], agent.rule.n_outputs)
        for i in range(size):
            copy_row(q[i], values[rows[i]], agent.rule.n_outputs)
        return
    for action in range(n_actions):
        for i in range(count):
            values[unseen[i], action] = q[i, action]
        for i in range(size):
            q[i, action] = values[rows[i], action]
