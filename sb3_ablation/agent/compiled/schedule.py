"""What is due when: epsilon, the learning rate, target refreshes, updates and the end of the budget."""

import math

from sb3_ablation.agent.compiled.jit import Record, inlined

# What `tick` reports, as bits.
REFRESH_TARGET, ROLLOUT_OVER, BUDGET_SPENT = 1, 2, 4


@inlined
def scheduled(schedule: Record, clock: Record) -> float:
    elapsed = float(max(clock.steps - schedule.delay_steps, 0)) if schedule.in_steps else 1 - clock.progress_remaining
    if schedule.span == 0:
        return schedule.end
    if schedule.exponential:
        return schedule.end + (schedule.start - schedule.end) * math.exp(-elapsed / schedule.span)
    if elapsed > schedule.span:
        return schedule.end
    return schedule.start + elapsed * (schedule.end - schedule.start) / schedule.span


@inlined
def follow_schedules(rule: Record, clock: Record) -> None:
    if rule.total_episodes > 0:
        clock.progress_remaining = 1 - clock.episodes / rule.total_episodes
    elif rule.total_steps > 0:
        clock.progress_remaining = 1 - clock.steps / rule.total_steps
    clock.epsilon = scheduled(rule.epsilon, clock)
    clock.learning_rate = scheduled(rule.learning_rate, clock)


@inlined
def acting_epsilon(rule: Record, clock: Record) -> float:
    return 1.0 if clock.steps < rule.learning_starts else clock.epsilon


@inlined
def updates_after_rollout(rule: Record, clock: Record) -> int:
    if clock.steps <= rule.learning_starts:
        return 0
    return rule.gradient_steps if rule.gradient_steps >= 0 else clock.last_rollout_steps * rule.n_envs


@inlined
def tick(rule: Record, clock: Record, episodes_ended: int) -> int:
    """Count one step of every environment, as SB3 does, and set `clock.updates_due`."""
    clock.calls += 1
    clock.steps += rule.n_envs
    clock.episodes += episodes_ended
    clock.rollout_steps += 1
    clock.rollout_episodes += episodes_ended
    follow_schedules(rule, clock)

    events = 0
    if not rule.freeze_target_once and clock.calls % max(rule.target_update_interval // rule.n_envs, 1) == 0:
        events |= REFRESH_TARGET
    episodes_spent = 0 < rule.total_episodes <= clock.episodes
    collected = clock.rollout_episodes if rule.train_by_episode else clock.rollout_steps
    if collected >= rule.train_every or episodes_spent:
        events |= ROLLOUT_OVER
        clock.last_rollout_steps, clock.rollout_steps, clock.rollout_episodes = clock.rollout_steps, 0, 0
        clock.updates_due = updates_after_rollout(rule, clock)
        if episodes_spent or clock.steps >= rule.total_steps:
            events |= BUDGET_SPENT
    return events
