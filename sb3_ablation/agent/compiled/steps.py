"""The agent's step with the compiled network: choose an action, store the result, refresh the target, update."""

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.mlp import backward, forward, set_input
from sb3_ablation.agent.compiled.optimizers import descend, refresh_target
from sb3_ablation.agent.compiled.records import integers, matrix, words
from sb3_ablation.agent.compiled.replay import Sampling, draw_batch, prioritise_newest, store
from sb3_ablation.agent.compiled.schedule import REFRESH_TARGET, acting_epsilon, tick
from sb3_ablation.agent.compiled.streams import explore
from sb3_ablation.agent.compiled.target_memo import covers_buffer, forget_row, recall_target_values
from sb3_ablation.agent.compiled.td import apply_td_rule, best_action, networks_needed


@inlined
def evaluate(agent: Record, observation: Record) -> int:
    """Write one observation's Q-values to the first row of `batch.q`, and return the greedy action."""
    rows = integers(agent.batch.rows)
    rows[0] = 0
    set_input(agent.network, observation, rows, 1)
    forward(agent.network, np.bool_(False), np.int64(1), agent.batch.q)
    return best_action(matrix(agent.batch.q), 0, agent.rule.n_actions)


@inlined
def act(agent: Record) -> int:
    action = explore(words(agent.exploration_stream), acting_epsilon(agent.rule, agent.clock), agent.rule.n_actions)
    return action if action >= 0 else evaluate(agent, agent.observation)


@inlined
def count_step(agent: Record, episodes_ended: int) -> int:
    """What follows the storing of a step, whichever network learns from it."""
    if agent.rule.sampling == Sampling.PRIORITIZED:
        prioritise_newest(agent)
    return tick(agent.rule, agent.clock, episodes_ended)


@inlined
def observe(agent: Record, action: int, reward: float, terminated: bool, truncated: bool) -> int:
    """Take in the step that led to `agent.next_observation`, and return the events of `tick`."""
    forget_row(agent.memo, agent.clock.position)
    store(agent, action, reward, terminated, truncated)
    for i in range(agent.observation.columns):
        matrix(agent.observation)[0, i] = matrix(agent.next_observation)[0, i]
    events = count_step(agent, int(terminated or truncated))
    if events & REFRESH_TARGET:
        refresh_target(agent.network, agent.rule.tau)
        agent.memo.version += 1
    return events


@kernel
def train(agent: Record) -> None:
    """Make the updates that are due."""
    network, memory, batch, clock = agent.network, agent.memory, agent.batch, agent.clock
    loss = 0.0
    for _ in range(clock.updates_due):
        draw_batch(agent)
        needs_online, needs_target = networks_needed(agent)
        if needs_target and covers_buffer(agent):
            recall_target_values(agent)
            needs_target = False
        if needs_online or needs_target:
            set_input(network, memory.next_observations, integers(batch.last_rows), batch.size)
        if needs_online:
            forward(network, False, batch.size, batch.next_online_q)
        if needs_target:
            forward(network, True, batch.size, batch.next_target_q)
        set_input(network, memory.observations, integers(batch.rows), batch.size)
        forward(network, False, batch.size, batch.q)
        loss += apply_td_rule(agent)
        backward(network, batch.size)
        descend(network, agent.optimizer, clock.learning_rate, agent.rule.max_grad_norm)
    clock.loss, clock.updates_due = loss / clock.updates_due, 0
