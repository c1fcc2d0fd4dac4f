"""The compiled network on any one Gymnasium environment, with any SB3 callback."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from sb3_ablation.agent.classic_control import EPISODE_STATE, recognise
from sb3_ablation.agent.compiled.steps import Stage
from sb3_ablation.agent.drivers.driver import Driver, Listener, Step, write_transition
from sb3_ablation.agent.known_code import NotCompilable
from sb3_ablation.agent.learner import Exposure, Learner
from sb3_ablation.agent.snapshots import attributes_of

_STEP_ENV = Stage.STEP_ENV.value


class GymnasiumDriver(Driver):
    """Steps the environment itself: DummyVecEnv's copying would cost more than the update."""

    env: Any

    def __init__(self, learner: Learner, listener: Listener) -> None:
        super().__init__(learner, listener)
        assert learner.compiled is not None
        self._observation, self._next_observation = learner.compiled.observation, learner.compiled.next_observation
        self._attributes, self._dtype = vars(self.model), self.env.observation_space.dtype
        actions = np.arange(learner.n_actions)
        self._actions, self._action_arrays = list(actions), list(actions[:, None])
        self._done_arrays = list(np.array([[False], [True]]))
        self._step_env: Callable[[Any], Any] = lambda action: self.env.envs[0].step(action)
        self.watched = [(vars(self.env), ()), (self.env.envs, ())]
        if learner.exposure == Exposure.CALLBACKS and self.model.engine == "auto":
            with suppress(NotCompilable):
                control = recognise(self.env.envs[0])
                self._step_env = control.stepper()
                self.watched += [(attributes_of(part), EPISODE_STATE) for part in control.parts()]

    def _load_observation(self) -> None:
        if self.learner.clock["stage"] != _STEP_ENV:  # or else it is still to be stored
            self._observation[...] = self._attributes["_last_obs"]

    def proceed(self) -> int:
        self._load_observation()
        return self._proceed_in_view() if self.listener.sees_every_step else self._proceed_unseen()

    def _proceed_unseen(self) -> int:
        proceed, address, env, dtype = self.learner.kernels.proceed, self.learner.address, self.env.envs[0], self._dtype
        action, transition, next_observation, actions = (
            self._action,
            self._transition,
            self._next_observation,
            self._actions,
        )
        is_rounded, observation = dtype.kind != "f", self._attributes["_last_obs"][0]
        try:
            while (stage := proceed(address)) == _STEP_ENV:
                observation, reward, terminated, truncated, info = env.step(actions[action[0]])
                next_observation[...] = np.asarray(observation, dtype) if is_rounded else observation
                done = bool(terminated or truncated)
                write_transition(transition, 0, action[0], reward, done, done and not terminated)
                if done:
                    self.ended = [info], [True]
                    observation, self.env.reset_infos[0] = env.reset()
            return stage
        finally:
            self._attributes["_last_obs"] = self._as_batch(observation)

    def _as_batch(self, observation: Any) -> np.ndarray:
        batch = np.empty((1, *self._observation.shape), self._dtype)
        batch[0] = observation
        return batch

    def _proceed_in_view(self) -> int:
        proceed, address, publish = self.learner.kernels.proceed, self.learner.address, self.learner.counters.publish
        on_step, action, step_env, as_batch = self.listener.on_step, self._action, self._step_env, self._as_batch
        while (stage := proceed(address)) == _STEP_ENV:
            publish()
            observation, reward, terminated, truncated, info = step_env(self._actions[action[0]])
            done, rewards = bool(terminated or truncated), np.empty(1, np.float32)
            info, rewards[0] = {**info, "TimeLimit.truncated": done and not terminated}, reward
            if done:
                info["terminal_observation"] = as_batch(observation)[0]  # a reset may overwrite the environment's array
                observation, self.env.reset_infos[0] = self.env.envs[0].reset()
            actions, dones = self._action_arrays[action[0]].copy(), self._done_arrays[done].copy()
            if not on_step((actions, as_batch(observation), rewards, dones, [info])):
                break
        return stage

    def hand_over(self, step: Step) -> None:
        actions, new_obs, rewards, dones, [info] = step
        self._observation[...], self._attributes["_last_obs"] = self._attributes["_last_obs"], new_obs
        if done := dones.item():
            self.ended = [info], dones
        self._next_observation[...] = info.get("terminal_observation", new_obs) if done else new_obs
        write_transition(
            self._transition, 0, actions.item(), rewards.item(), done, info.get("TimeLimit.truncated", False)
        )

    def end_episodes(self) -> None:
        self.model._update_info_buffer(*self.ended)
        super().end_episodes()
