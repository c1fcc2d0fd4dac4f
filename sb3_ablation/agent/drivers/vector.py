"""SB3's vector environments and buffers, for whatever the other drivers do not cover."""

from typing import Any

import numpy as np

from sb3_ablation.agent.compiled.schedule import BUDGET_SPENT, REFRESH_TARGET, ROLLOUT_OVER
from sb3_ablation.agent.drivers.session import Session


def _choose_actions(session: Session) -> np.ndarray:
    """One coin decides for all the environments, as in SB3."""
    model, learner = session.model, session.learner
    first = learner.kernels.explore_in_training(learner.address)
    if first < 0:
        return learner.network.greedy_actions(model._last_obs)
    others = (learner.kernels.explore(model._streams[:1], 1.0, learner.n_actions) for _ in range(model.n_envs - 1))
    return np.array([first, *others])


def drive(session: Session) -> bool:
    model, learner, callback, env = session.model, session.learner, session.per_step, session.env
    going = True
    while True:
        if learner.stale:
            learner.rebind()
        replay_buffer = model.replay_buffer
        assert replay_buffer is not None
        actions = buffer_actions = _choose_actions(session)
        new_obs: Any
        new_obs, rewards, dones, infos = env.step(actions)
        model.num_timesteps += env.num_envs
        if callback is not None:
            callback.update_locals(locals())
            going = callback.on_step()
        model._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
        learner.follow_buffer()
        events = learner.kernels.count_step(learner.address, int(dones.sum()))
        learner.follow_python_schedules()
        if events & REFRESH_TARGET:
            learner.network.refresh_target()
        learner.publish()
        if dones.any():
            session.log_infos(infos, dones)
        if not going:
            return True
        if events & ROLLOUT_OVER:
            if callback is not None:
                callback.on_rollout_end()
            if learner.stale:
                learner.rebind()
            if model._updates_due:
                model.train(model._updates_due, model.batch_size)
                learner.clock["updates_due"] = 0  # an overriding train need not know of it
        if model.num_timesteps >= session.pause_step or model._episode_num >= session.pause_episode:
            session.pause()
        if events & BUDGET_SPENT:
            return True
        if events & ROLLOUT_OVER and callback is not None:
            callback.on_rollout_start()
