"""The compiled network on any one Gymnasium environment, with any SB3 callback."""

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ablation.agent.compiled.schedule import BUDGET_SPENT, ROLLOUT_OVER
from sb3_ablation.agent.compiled_network import CompiledNetwork
from sb3_ablation.agent.drivers.session import Session
from sb3_ablation.agent.drivers.vector import take_in


def drive(session: Session) -> bool:
    """Steps the environment itself: DummyVecEnv's copying would cost more than the update."""
    model, learner, callback, vector = session.model, session.learner, session.per_step, session.env
    network, kernels, address = learner.network, learner.kernels, learner.address
    assert isinstance(vector, DummyVecEnv) and isinstance(network, CompiledNetwork)
    env, attributes, dtype = vector.envs[0], vars(model), vector.observation_space.dtype
    # Callbacks share these, so an edit, which this driver would ignore, raises an error.
    all_actions, both_dones = np.arange(learner.n_actions), np.array([False, True])
    all_actions.flags.writeable = both_dones.flags.writeable = False
    as_numpy, action_arrays, done_arrays = list(all_actions), list(all_actions[:, None]), list(both_dones[:, None])
    steps, episodes, going = model.num_timesteps, model._episode_num, True
    observation = np.asarray(model._last_obs)[0]
    network.observation[...] = observation
    try:
        while not learner.stale and learner.network is network:
            action = kernels.act(address)
            reached, reward, terminated, truncated, info = env.step(as_numpy[action])
            observation, done = reached, bool(terminated or truncated)
            steps += 1
            if done:
                reached = np.array(reached)  # a reset may overwrite the environment's own array
                observation, vector.reset_infos[0] = env.reset()
            if callback is not None:
                info = {**info, "TimeLimit.truncated": bool(truncated and not terminated)}
                if done:
                    info["terminal_observation"] = reached
                # SB3 stores these as a callback leaves them, so `new_obs` is a view of `observation`.
                observation, rewards = np.array(observation, dtype), np.empty(1, np.float32)
                new_obs, rewards[0] = observation[None], reward
                outcome = new_obs, rewards, done_arrays[done], [info]
                attributes["num_timesteps"] = steps
                callback.update_locals(session.step_locals(action_arrays[action], outcome))
                going = callback.on_step()
                learner.notice_changes()
                if learner.stale:  # the changed model may need another path, and that driver suits any
                    return take_in(session, action_arrays[action], outcome, going)
                reward, attributes["_last_obs"] = rewards.item(), new_obs
                reached = info["terminal_observation"] if done else observation
            network.next_observation[...] = reached
            events = kernels.observe(address, action, float(reward), bool(terminated), bool(truncated))
            if learner.has_python_schedules:
                learner.follow_python_schedules()
            if done:
                network.observation[...] = observation
                episodes += 1
                session.log_infos([info], [True])
            if not going:
                return True
            if events & ROLLOUT_OVER:
                if session.has_rollout_hooks or learner.stale:
                    session.end_rollout()
                learner.network.train()
            if steps >= session.pause_step or episodes >= session.pause_episode:
                session.pause()
            elif callback is not None:
                learner.publish()
            if events & BUDGET_SPENT:
                return True
            if events & ROLLOUT_OVER and session.has_rollout_hooks:
                session.start_rollout()
        return False
    finally:
        attributes["_last_obs"] = np.array([observation], dtype)
