"""SB3's vector environments and buffers, for whatever the other drivers do not cover."""

from typing import Any

import numpy as np

from sb3_ablation.agent.compiled.schedule import BUDGET_SPENT, REFRESH_TARGET, ROLLOUT_OVER
from sb3_ablation.agent.drivers.session import Session
from sb3_ablation.agent.path import overrides


def _choose_actions(session: Session, by_predict: bool) -> np.ndarray:
    """One coin decides for all the environments, as in SB3."""
    model, learner = session.model, session.learner
    if by_predict and model.num_timesteps >= model.learning_starts:
        assert model._last_obs is not None
        return model.predict(model._last_obs, deterministic=False)[0]
    first = learner.kernels.explore_in_training(learner.address)
    if first < 0:
        return learner.network.greedy_actions(model._last_obs)
    others = (learner.kernels.explore(model._streams[:1], 1.0, learner.n_actions) for _ in range(model.n_envs - 1))
    return np.array([first, *others])


def take_in(session: Session, actions: np.ndarray, outcome: tuple[Any, ...], going: bool) -> bool:
    """Store and learn from a step that the callbacks have seen. Returns whether training is over."""
    model, learner = session.model, session.learner
    new_obs, rewards, dones, infos = outcome
    if learner.stale:
        learner.rebind()
    assert model.replay_buffer is not None
    model._store_transition(model.replay_buffer, actions, new_obs, rewards, dones, infos)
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
        session.end_rollout()
        session.train_through_model()
    if model.num_timesteps >= session.pause_step or model._episode_num >= session.pause_episode:
        session.pause()
    if events & ROLLOUT_OVER and not events & BUDGET_SPENT:
        session.start_rollout()
    return bool(events & BUDGET_SPENT)


def drive(session: Session) -> bool:
    model, learner, callback, env = session.model, session.learner, session.per_step, session.env
    going, by_predict = True, overrides(model, "predict")
    while not learner.stale:
        actions = _choose_actions(session, by_predict)
        outcome = env.step(actions)
        model.num_timesteps += env.num_envs
        if callback is not None:
            callback.update_locals(session.step_locals(actions, outcome))
            going = callback.on_step()
            learner.notice_changes()
        if take_in(session, actions, outcome, going):
            return True
    return False
