"""One call of `learn`: the stages of a step that need Python, and the choice of a driver for the rest."""

from collections.abc import Callable
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, CallbackList

from sb3_ablation.agent.callbacks import NEVER
from sb3_ablation.agent.compiled.steps import Stage
from sb3_ablation.agent.drivers.compiled import CompiledDriver
from sb3_ablation.agent.drivers.driver import Driver, Listener, Step
from sb3_ablation.agent.drivers.exposure import has_rollout_hooks, is_plain_list, only_pauses, per_step_reason, within
from sb3_ablation.agent.drivers.gymnasium import GymnasiumDriver
from sb3_ablation.agent.drivers.vector import VectorDriver
from sb3_ablation.agent.learner import Exposure, Learner
from sb3_ablation.agent.routes import choose_path, has_own_logger, has_python_schedules, own_methods
from sb3_ablation.agent.torch_network import TorchNetwork
from sb3_ablation.envs.wrapping import every_copy_has_time_limit

# Under an episode budget, an episode with no time limit could go on for ever.
LONGEST_UNLIMITED_EPISODE = 100_000
STEPS_BETWEEN_THOROUGH_LOOKS = 2000
_DRIVERS = {"compiled": CompiledDriver, "gymnasium": GymnasiumDriver, "vector": VectorDriver}


class Session:
    def __init__(self, learner: Learner, callback: BaseCallback, log_interval: int | None) -> None:
        self._learner, self._model, self._clock = learner, learner.model, learner.clock
        self._callback, self._asked_log_interval = callback, log_interval
        self._last_episode_end = self._last_thorough_look = self._model.num_timesteps
        self._stepping_reason, self._watches_network = "", learner.exposure == Exposure.CALLBACKS
        self._handlers: dict[int, Callable[[], None]] = {
            Stage.START_ROLLOUT: self._start_rollout,
            Stage.FOLLOW_SCHEDULES: learner.follow_python_schedules,
            Stage.REFRESH_TARGET: self._refresh_target,
            Stage.END_EPISODE: lambda: self._driver.end_episodes(),
            Stage.END_ROLLOUT: self._end_rollout,
            Stage.UPDATE: self._update,
            Stage.PAUSE: self._pause,
        }

    def run(self) -> None:
        learner = self._learner
        learner.notice_changes()  # callbacks have seen training start
        self._plan()
        self._do(Stage.PAUSE)
        if self._clock["updates_due"]:  # a callback stopped the last call of `learn` before them
            self._do(Stage.UPDATE)
        try:
            while (stage := self._driver.proceed()) != Stage.FINISH:
                if stage != Stage.STEP_ENV:  # which a driver returns when another has taken over
                    self._do(stage)
        finally:  # a model is often saved after Ctrl-C
            learner.counters.uncounted_steps = 0
            learner.counters.publish()
        self._do(Stage.PAUSE)
        learner.refuse_missed_changes()

    def _do(self, stage: int) -> None:
        learner = self._learner
        learner.counters.publish()
        self._handlers[stage]()
        learner.notice_changes(self._watches_network)
        if learner.bindings != self._planned_for:
            self._plan()

    def _plan(self) -> None:
        """Choose the driver and the stages that need Python, for the model and the callbacks as they now are."""
        learner, model = self._learner, self._model
        callbacks = list(within(self._callback))
        members = [each for each in callbacks if not is_plain_list(each)]
        if learner.agent["replays"]:  # the others would see an untrained network, and might store it
            members = [each for each in members if getattr(each, "follows_replay", False)]
        self._pausing: list[Any] = list(filter(only_pauses, members))
        others = [each for each in members if not only_pauses(each)]
        self._per_step: BaseCallback | None = others[0] if others else None
        if len(others) > 1:
            self._per_step = CallbackList(others)
            self._per_step.model = model
        self._stepping_reason = per_step_reason(self._callback) or self._stepping_reason
        path = choose_path(model, learner.torch_reason, self._stepping_reason)
        if path.driver != "compiled":  # that driver could not take over in the middle of a step
            self._stepping_reason = path.reason
        if model.verbose and path != model.training_path:
            print(f"Training with the {path}")
        vars(model)["training_path"] = path

        env = model.env
        assert env is not None
        if model._last_obs is None:  # `set_env` asks for a reset
            self._reset_env()
        is_logged = model.logger.output_formats or others or has_own_logger(model) or own_methods(model)
        self._log_interval = self._asked_log_interval if is_logged else None
        self._may_stall = model._total_episodes is not None and not every_copy_has_time_limit(env)
        self._locals: dict[str, Any] = {"env": env, "replay_buffer": model.replay_buffer}
        listener = Listener(self._on_step, bool(learner.exposure), self._log_episodes, self._episodes_until_log)
        previous: Driver | None = vars(self).get("_driver")
        self._driver: Driver = _DRIVERS[path.driver](learner, listener)
        if previous is not None:
            self._driver.ended = previous.ended

        on_torch, self._has_rollout_hooks = learner.compiled is None, any(map(has_rollout_hooks, others))
        in_python = {
            Stage.START_ROLLOUT: self._has_rollout_hooks or on_torch,
            Stage.FOLLOW_SCHEDULES: has_python_schedules(model),
            Stage.REFRESH_TARGET: on_torch,
            Stage.END_ROLLOUT: self._has_rollout_hooks,
            Stage.UPDATE: on_torch,
        }
        learner.agent["rule"]["python_stages"] = sum(stage for stage, is_needed in in_python.items() if is_needed)
        learner.agent["rule"]["collects"] = self._driver.collects
        if self._driver.collects:
            learner.remember_target_values()
        lists = [(each.callbacks, ()) for each in callbacks if is_plain_list(each)]  # type: ignore[attr-defined]
        learner.also_watch([*lists, *self._driver.watched])
        self._planned_for = learner.bindings
        learner.notice_changes()  # a reset may have run the user's code

    def _reset_env(self) -> None:
        model = self._model
        assert model.env is not None
        model._last_obs = model.env.reset()  # type: ignore[assignment]
        if (normaliser := model.get_vec_normalize_env()) is not None:
            model._last_original_obs = normaliser.get_original_obs()

    def _on_step(self, step: Step) -> bool:
        learner, callback, driver, last_obs = self._learner, self._per_step, self._driver, self._model._last_obs
        learner.counters.show_step(self._model.n_envs)
        if callback is not None:
            seen = self._locals
            seen["buffer_actions"], seen["new_obs"], seen["rewards"], seen["dones"], seen["infos"] = step
            seen["actions"] = step[0]
            callback.update_locals(seen)
            if not callback.on_step():
                self._clock["stopping"] = True
        learner.notice_changes(self._watches_network)
        if learner.bindings == self._planned_for:
            driver.hand_over(step)
        else:
            self._hand_over_to_new_driver(step, last_obs)
        learner.counters.uncounted_steps = 0
        if learner.bindings != self._planned_for:  # by the user's own `_store_transition`
            self._plan()
        return self._driver is driver

    def _hand_over_to_new_driver(self, step: Step, last_obs: Any) -> None:
        model, old_env = self._model, self._driver.env
        self._plan()
        if model.env is old_env:
            self._driver.hand_over(step)
            return
        # The step was taken in the old environment, and the next one starts in the new.
        first_obs, model._last_obs = model._last_obs, last_obs
        self._driver.hand_over(step)
        if first_obs is not last_obs:
            model._last_obs, self._clock["pause_step"] = first_obs, 0  # a driver reads it after a pause

    def _start_rollout(self) -> None:
        if self._learner.compiled is None:
            self._model.policy.set_training_mode(False)
        if self._has_rollout_hooks and self._per_step is not None:
            self._per_step.on_rollout_start()

    def _end_rollout(self) -> None:
        assert self._per_step is not None
        self._per_step.on_rollout_end()

    def _refresh_target(self) -> None:
        assert isinstance(self._learner.network, TorchNetwork)
        self._learner.network.refresh_target()

    def _update(self) -> None:
        """By the model's `train`, which a subclass may replace with one that counts for itself."""
        model, due = self._model, self._model._updates_due
        self._clock["updates_due"] = 0
        self._learner.counters.publish()
        model.train(batch_size=model.batch_size, gradient_steps=due)

    def _pause(self) -> None:
        """Let the pausing callbacks act, and note the step and the episode count of the next pause."""
        model, steps, episodes = self._model, [NEVER], [NEVER]
        if self._learner.exposure:
            if model.num_timesteps >= self._last_thorough_look + STEPS_BETWEEN_THOROUGH_LOOKS:
                self._learner.refuse_missed_changes()
                self._last_thorough_look = model.num_timesteps
            steps.append(self._last_thorough_look + STEPS_BETWEEN_THOROUGH_LOOKS)
        for callback in self._pausing:
            callback.num_timesteps = model.num_timesteps
            callback.on_pause(model.num_timesteps)
            step, episode = callback.next_pause()
            steps.append(step)
            episodes.append(episode)
        if self._may_stall:
            steps.append(self._last_episode_end + LONGEST_UNLIMITED_EPISODE * model.n_envs)
            if model.num_timesteps >= steps[-1]:
                raise RuntimeError(
                    f"No episode has ended in {LONGEST_UNLIMITED_EPISODE:,} steps, so total_episodes may never be "
                    "reached. Wrap the environment in gymnasium.wrappers.TimeLimit."
                )
        self._clock["pause_step"], self._clock["pause_episode"] = min(steps), min(episodes)

    def _episodes_until_log(self) -> int:
        return self._log_interval - self._model._episode_num % self._log_interval if self._log_interval else NEVER

    def _log_episodes(self, count: int, last_steps: list[int], returns: list[float], lengths: list[int]) -> None:
        """Report the `count` episodes that have just ended. The lists hold those that a Monitor measured."""
        for callback in self._pausing:
            callback.on_episodes(last_steps, returns, lengths)
        self._last_episode_end = self._model.num_timesteps
        if self._log_interval and self._model._episode_num % self._log_interval < count:
            self._model.dump_logs()
