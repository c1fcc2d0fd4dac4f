"""The environment and the agent both run in compiled code, until Python is next needed."""

import time
from itertools import accumulate

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ablation.agent.classic_control import ClassicControl, recognise
from sb3_ablation.agent.compiled_network import CompiledNetwork
from sb3_ablation.agent.drivers.session import Session

# Compiled code cannot see Ctrl-C, so a burst is doubled only while it takes less than this.
BURST_SECONDS = 0.05
EPISODES_PER_BURST = 1024


def drive(session: Session) -> bool:
    model, learner, network = session.model, session.learner, session.learner.network
    assert isinstance(session.env, DummyVecEnv) and isinstance(network, CompiledNetwork)
    env = session.env.envs[0]
    control = recognise(env)
    returns, lengths = np.zeros(EPISODES_PER_BURST), np.zeros(EPISODES_PER_BURST, np.int64)
    network.observation[...] = np.asarray(model._last_obs)[0]
    burst_steps, spent = 256, False
    while not spent and not learner.stale:
        first_step, age, started = model.num_timesteps, control.time_limit._elapsed_steps or 0, time.perf_counter()
        most = min(session.pause_episode - model._episode_num, session.episodes_until_log(), EPISODES_PER_BURST)
        ended, new_age, must_reset, spent = learner.kernels.run(
            learner.address,
            control.task,
            control.state(),
            control.max_steps,
            age,
            age * control.step_reward,
            control.core.np_random,
            max(min(session.pause_step, first_step + burst_steps), first_step + 1),
            returns[: max(most, 1)],
            lengths,
        )
        learner.publish()
        if model.num_timesteps - first_step == burst_steps and time.perf_counter() - started < BURST_SECONDS:
            burst_steps *= 2
        _account(session, control, first_step - age, returns[:ended].tolist(), lengths[:ended].tolist())
        if control.monitor is not None:
            control.monitor.total_steps += model.num_timesteps - first_step
            control.monitor.rewards = [control.step_reward] * new_age
        control.time_limit._elapsed_steps = new_age
        if must_reset:
            network.observation[...] = env.reset()[0]
        model._last_obs = network.observation[None].copy()
        if model.num_timesteps >= session.pause_step or model._episode_num >= session.pause_episode:
            session.pause()
            if session.has_foreign_callbacks:  # one may have altered the environment, so choose the driver again
                break
    return spent


def _account(session: Session, control: ClassicControl, start: int, returns: list[float], lengths: list[int]) -> None:
    """Record episodes, the first of which began after step `start`, as the Monitor and SB3 would have."""
    if not returns:
        return
    count, monitor, recent = len(returns), control.monitor, session.model.ep_info_buffer
    if monitor is None:
        session.log_episodes(count, [], [], [])
        return
    assert recent is not None
    elapsed = round(time.time() - monitor.t_start, 6)
    monitor.episode_returns += returns
    monitor.episode_lengths += lengths
    monitor.episode_times += [elapsed] * count
    rows = [{"r": earned, "l": length, "t": elapsed} for earned, length in zip(returns, lengths, strict=True)]
    recent.extend(rows)
    if monitor.results_writer is not None:
        for row in rows:
            monitor.results_writer.write_row(row)
    session.log_episodes(count, list(accumulate(lengths, initial=start))[1:], returns, lengths)
