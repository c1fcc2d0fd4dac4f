"""The order of the agent's step, for every driver and network: act, store, count, refresh the target, update."""

from enum import IntEnum

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, inlined, kernel
from sb3_ablation.agent.compiled.network import forward
from sb3_ablation.agent.compiled.observations import set_input, store_observation
from sb3_ablation.agent.compiled.optimizers import refresh_target
from sb3_ablation.agent.compiled.q_rows import best_action, row_of
from sb3_ablation.agent.compiled.records import indices, integers, matrix, words
from sb3_ablation.agent.compiled.replay import Sampling, prioritise_newest, remember
from sb3_ablation.agent.compiled.schedule import (
    BUDGET_SPENT,
    REFRESH_TARGET,
    ROLLOUT_OVER,
    acting_epsilon,
    tick,
    updates_after_rollout,
)
from sb3_ablation.agent.compiled.streams import explore
from sb3_ablation.agent.compiled.target_memo import forget_row
from sb3_ablation.agent.compiled.update import train


class Stage(IntEnum):
    """The parts of a step that `proceed` can leave to its caller, in their order. Each is a bit."""

    START_ROLLOUT = 1
    STEP_ENV = 2
    FOLLOW_SCHEDULES = 4
    REFRESH_TARGET = 8
    END_EPISODE = 16
    END_ROLLOUT = 32
    UPDATE = 64
    PAUSE = 128
    FINISH = 256


@inlined
def evaluate(agent: Record, observation: Record, with_noise: bool) -> int:
    """Write one observation's Q-values to the first row of `batch.q`, and return the greedy action."""
    rows = integers(agent.batch.rows)
    rows[0] = 0
    set_input(agent.network, observation, rows, 1)
    forward(agent, np.bool_(False), np.int64(1), agent.batch.q, np.bool_(with_noise))
    return best_action(row_of(matrix(agent.batch.q), 0, agent.rule.n_actions))


@inlined
def _in_journal(agent: Record) -> np.uint64:
    return np.uint64(agent.clock.steps & (agent.journal.rows - 1))


@inlined
def _act(agent: Record) -> int:
    """A driver that collects for itself gets the random action, or -1 if it should be greedy."""
    action = explore(words(agent.exploration_stream), acting_epsilon(agent.rule, agent.clock), agent.rule.n_actions)
    if agent.replays:
        return indices(agent.journal)[_in_journal(agent)]
    return evaluate(agent, agent.observation, True) if action < 0 and agent.rule.collects else action


@inlined
def _store_and_count(agent: Record) -> int:
    indices(agent.journal)[_in_journal(agent)] = agent.transition.action
    if agent.rule.collects:
        forget_row(agent.memo, agent.clock.position)
        remember(agent)
        store_observation(agent.observation, 0, agent.next_observation)
    if agent.rule.sampling == Sampling.PRIORITIZED:
        prioritise_newest(agent)
    return tick(agent.rule, agent.clock, agent.transition.ended)


@inlined
def _leave_to_caller(agent: Record, stage: Stage) -> int:
    agent.clock.stage = stage.value
    return stage.value


@kernel
def proceed(agent: Record) -> int:
    """Go on from the stage that the caller has just done, and return the next one that it must do.

    The caller always steps the environment, ends episodes and pauses. It does the others in `rule.python_stages`.
    """
    rule, clock = agent.rule, agent.clock
    done, in_python = clock.stage, rule.python_stages
    if done == Stage.STEP_ENV:
        clock.events = _store_and_count(agent)
        if in_python & Stage.FOLLOW_SCHEDULES:
            return _leave_to_caller(agent, Stage.FOLLOW_SCHEDULES)
    if done >= Stage.STEP_ENV:
        if done < Stage.REFRESH_TARGET and clock.events & REFRESH_TARGET:
            if in_python & Stage.REFRESH_TARGET:
                return _leave_to_caller(agent, Stage.REFRESH_TARGET)
            refresh_target(agent.network, rule.tau)
            agent.memo.version += 1
        if done < Stage.END_EPISODE and agent.transition.ended:
            return _leave_to_caller(agent, Stage.END_EPISODE)
        if clock.stopping:
            return _leave_to_caller(agent, Stage.FINISH)
        if done < Stage.END_ROLLOUT and clock.events & ROLLOUT_OVER and in_python & Stage.END_ROLLOUT:
            return _leave_to_caller(agent, Stage.END_ROLLOUT)
        if done == Stage.END_ROLLOUT:  # a callback may have changed the settings
            clock.updates_due = updates_after_rollout(rule, clock)
        if agent.replays:
            clock.updates_due = 0
        if done < Stage.UPDATE and clock.updates_due:
            if in_python & Stage.UPDATE:
                return _leave_to_caller(agent, Stage.UPDATE)
            train(agent, clock.updates_due)
            clock.updates_due = 0
        if done < Stage.PAUSE and (clock.steps >= clock.pause_step or clock.episodes >= clock.pause_episode):
            return _leave_to_caller(agent, Stage.PAUSE)
        if clock.events & BUDGET_SPENT:
            return _leave_to_caller(agent, Stage.FINISH)
    if done != Stage.START_ROLLOUT and clock.rollout_steps == 0 and in_python & Stage.START_ROLLOUT:
        return _leave_to_caller(agent, Stage.START_ROLLOUT)
    agent.transition.action = _act(agent)
    return _leave_to_caller(agent, Stage.STEP_ENV)
