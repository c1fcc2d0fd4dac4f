"""The compiled network on any one Gymnasium environment, with any SB3 callback."""

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ablation.agent.compiled.schedule import BUDGET_SPENT, ROLLOUT_OVER
from sb3_ablation.agent.compiled_network import CompiledNetwork
from sb3_ablation.agent.drivers.session import Session


def drive(session: Session) -> bool:
    """Steps the environment itself: DummyVecEnv's copying would cost more than the update."""
    model, learner, callback, vector = session.model, session.learner, session.per_step, session.env
    network, kernels, address = learner.network, learner.kernels, learner.address
    assert isinstance(vector, DummyVecEnv) and isinstance(network, CompiledNetwork)
    env, attributes, dtype = vector.envs[0], vars(model), vector.observation_space.dtype
    # Copying an array is quicker than making one.
    action_arrays, done_arrays = list(np.arange(learner.n_actions)[:, None]), list(np.array([[False], [True]]))
    as_numpy = list(np.arange(learner.n_actions))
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
                new_obs, actions = np.array(observation, dtype)[None], action_arrays[action].copy()
                attributes["num_timesteps"] = steps
                callback.update_locals(
                    {
                        "env": vector,
                        "replay_buffer": model.replay_buffer,
                        "actions": actions,
                        "buffer_actions": actions,
                        "new_obs": new_obs,
                        "rewards": (rewards := np.array([reward], np.float32)),
                        "dones": done_arrays[done].copy(),
                        "infos": [info],
                    }
                )
                going = callback.on_step()
                reward, attributes["_last_obs"] = rewards[0], new_obs  # SB3 stores a reward that a callback edits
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
                if callback is not None:
                    callback.on_rollout_end()
                if learner.stale:  # a callback changed the model, and this update must already see it
                    learner.publish()
                    learner.rebind()
                learner.network.train()
            if steps >= session.pause_step or episodes >= session.pause_episode:
                session.pause()
            elif callback is not None:
                learner.publish()
            if events & BUDGET_SPENT:
                return True
            if events & ROLLOUT_OVER and callback is not None:
                callback.on_rollout_start()
        return False
    finally:
        attributes["_last_obs"] = np.array([observation], dtype)
