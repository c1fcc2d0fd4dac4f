"""SB3's vector environments and buffers, for whatever the other drivers do not cover."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ablation.agent.compiled.steps import Stage
from sb3_ablation.agent.drivers.driver import Driver, Listener, Step, write_transition
from sb3_ablation.agent.learner import Learner
from sb3_ablation.agent.routes import own_methods, samples_its_own_way
from sb3_ablation.agent.torch_network import TorchNetwork
from sb3_ablation.envs.wrapping import KeepFinalObservation


class VectorDriver(Driver):
    collects = False

    def __init__(self, learner: Learner, listener: Listener) -> None:
        super().__init__(learner, listener)
        self._by_predict = "predict" in own_methods(self.model)
        self._by_sample = samples_its_own_way(self.model.action_space)
        self._stores_its_own_way = bool(own_methods(self.model))
        self._guarded: list[Any] = []

    def _choose_actions(self) -> np.ndarray:
        """One coin decides for all the environments, as in SB3. The kernels have tossed it."""
        model, learner, first = self.model, self.learner, self._action[0]
        if learner.agent["replays"]:
            return np.array([first])
        if self._by_predict and model.num_timesteps >= model.learning_starts:
            assert model._last_obs is not None and isinstance(learner.network, TorchNetwork)
            with learner.network.noise_in(model.q_net):
                return model.predict(model._last_obs, deterministic=False)[0]
        if first < 0:
            return learner.network.greedy_actions(model._last_obs)
        if self._by_sample:
            return np.array([model.action_space.sample() for _ in range(model.n_envs)])
        others = (learner.kernels.explore(model._streams[:1], 1.0, learner.n_actions) for _ in range(model.n_envs - 1))
        return np.array([first, *others])

    def _step_env(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        inner = self.env.unwrapped
        if type(inner) is not DummyVecEnv:
            return self.env.step(actions)
        envs = inner.envs
        if [each.env for each in self._guarded] != envs:
            self._guarded = list(map(KeepFinalObservation, envs))
        inner.envs = self._guarded  # only for the step, so that callbacks find the user's own
        try:
            return self.env.step(actions)
        finally:
            inner.envs = envs

    def proceed(self) -> int:
        learner = self.learner
        while (stage := learner.kernels.proceed(learner.address)) == Stage.STEP_ENV:
            learner.counters.publish()
            actions = self._choose_actions()
            if not self.listener.on_step((actions, *self._step_env(actions))):
                break
        return stage

    def hand_over(self, step: Step) -> None:
        model, buffer = self.model, self.model.replay_buffer
        assert buffer is not None
        *_, dones, infos = step
        expected = (buffer.pos + 1) % buffer.buffer_size
        model._update_info_buffer(infos, dones)
        model._store_transition(buffer, *step)
        if buffer.pos == expected:  # any other move is a change that the learner will notice
            self.learner.counters.read_buffer()
        self.ended = infos, dones
        write_transition(self._transition, 0, step[0].item(0), 0.0, np.count_nonzero(dones), False)
        self.learner.notice_changes(in_network=self._stores_its_own_way)
