"""The environment and the agent both run in compiled code, until Python is next needed."""

import time
from itertools import accumulate

import numpy as np

from sb3_ablation.agent.classic_control import recognise
from sb3_ablation.agent.compiled.steps import Stage
from sb3_ablation.agent.drivers.driver import Listener
from sb3_ablation.agent.drivers.gymnasium import GymnasiumDriver
from sb3_ablation.agent.learner import Learner

# Compiled code cannot see Ctrl-C, so a burst is doubled only while it takes less than this.
BURST_SECONDS = 0.05
EPISODES_PER_BURST = 1024


class CompiledDriver(GymnasiumDriver):
    def __init__(self, learner: Learner, listener: Listener) -> None:
        super().__init__(learner, listener)
        self._control, self._burst_steps = recognise(self.env.envs[0]), 256
        self._returns, self._lengths = np.zeros(EPISODES_PER_BURST), np.zeros(EPISODES_PER_BURST, np.int64)

    def proceed(self) -> int:
        clock = self.learner.clock
        self._load_observation()
        pause_step, pause_episode = int(clock["pause_step"]), int(clock["pause_episode"])
        while True:
            last_step, started = self.model.num_timesteps + self._burst_steps, time.perf_counter()
            clock["pause_step"] = min(pause_step, last_step)
            stage = self._burst()
            clock["pause_step"] = pause_step
            is_due = self.model.num_timesteps >= pause_step or self.model._episode_num >= pause_episode
            if stage != Stage.PAUSE or is_due or self.learner.exposure:  # the session then looks for changes
                return stage
            if time.perf_counter() - started < BURST_SECONDS:
                self._burst_steps *= 2

    def _burst(self) -> int:
        model, learner, control = self.model, self.learner, self._control
        first_step, age = model.num_timesteps, control.time_limit._elapsed_steps or 0
        stage, ended, new_age, must_reset = learner.kernels.run(
            learner.address,
            control.task,
            control.state(),
            control.max_steps,
            age,
            age * control.step_reward,
            control.core.np_random,
            self._returns[: self.listener.episodes_until_log()],
            self._lengths,
        )
        learner.counters.publish()
        control.time_limit._elapsed_steps = new_age
        if (monitor := control.monitor) is not None:
            monitor.total_steps += model.num_timesteps - first_step
            monitor.rewards, monitor.needs_reset = [control.step_reward] * new_age, must_reset
        if must_reset:
            self._observation[...] = self.env.envs[0].reset()[0]
        model._last_obs = self._observation[None].copy()
        if ended:
            self._account(first_step - age, self._returns[:ended].tolist(), self._lengths[:ended].tolist())
        return stage

    def _account(self, start: int, returns: list[float], lengths: list[int]) -> None:
        """Record episodes, the first of which began after step `start`, as the Monitor and SB3 would have."""
        count, monitor, recent = len(returns), self._control.monitor, self.model.ep_info_buffer
        if monitor is None:
            self.listener.on_episodes(count, [], [], [])
            return
        assert recent is not None
        elapsed = round(time.time() - monitor.t_start, 6)
        monitor.episode_returns += returns
        monitor.episode_lengths += lengths
        monitor.episode_times += [elapsed] * count
        kept = slice(-recent.maxlen if recent.maxlen and monitor.results_writer is None else 0, None)
        pairs = zip(returns[kept], lengths[kept], strict=True)
        rows = [{"r": earned, "l": length, "t": elapsed} for earned, length in pairs]
        recent.extend(rows)
        if monitor.results_writer is not None:
            for row in rows:
                monitor.results_writer.write_row(row)
        self.listener.on_episodes(count, list(accumulate(lengths, initial=start))[1:], returns, lengths)

    def end_episodes(self) -> None:
        """Each burst has accounted for its own."""
