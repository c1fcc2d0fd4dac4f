"""What every driver does apart from stepping: callbacks, pauses and episode logs."""

from collections.abc import Iterator
from typing import Any

from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_ablation.agent.callbacks import NEVER, PausingCallback
from sb3_ablation.agent.learner import Learner

# Under an episode budget, an episode with no time limit could go on for ever.
LONGEST_UNLIMITED_EPISODE = 100_000
_PER_STEP_HOOKS = ("on_step", "_on_step", "_on_rollout_start", "_on_rollout_end")


def _flatten(callback: BaseCallback) -> Iterator[BaseCallback]:
    if type(callback) is CallbackList:
        for member in callback.callbacks:
            yield from _flatten(member)
    elif type(callback) is not ConvertCallback or callback.callback is not None:
        yield callback


def _only_pauses(callback: BaseCallback) -> bool:
    hooks_kept = (getattr(type(callback), hook) is getattr(PausingCallback, hook) for hook in _PER_STEP_HOOKS)
    return isinstance(callback, PausingCallback) and all(hooks_kept)


def _has_rollout_hooks(callback: BaseCallback) -> bool:
    hooks = (f"{prefix}on_rollout_{edge}" for prefix in ("", "_") for edge in ("start", "end"))
    return any(getattr(getattr(callback, hook), "__func__", None) is not getattr(BaseCallback, hook) for hook in hooks)


class Session:
    """One call of `learn`."""

    def __init__(self, learner: Learner, callback: BaseCallback, log_interval: int | None) -> None:
        self.learner, self.model = learner, learner.model
        assert self.model.env is not None
        self.env: VecEnv = self.model.env
        members = list(_flatten(callback))
        self._pausing: list[Any] = [member for member in members if _only_pauses(member)]
        self.has_foreign_callbacks = any(not type(each).__module__.startswith("sb3_ablation.") for each in members)
        others = [member for member in members if not _only_pauses(member)]
        self.per_step: BaseCallback | None = others[0] if others else None
        if len(others) > 1:
            self.per_step = CallbackList(others)
            self.per_step.model = self.model
        self.has_rollout_hooks = any(_has_rollout_hooks(member) for member in others)
        self._log_interval = log_interval if self.model.logger.output_formats or others else None
        self._may_stall = self.model._total_episodes is not None and not all(self.env.env_is_wrapped(TimeLimit))
        self._last_episode_end = self.model.num_timesteps
        learner.notice_changes()  # callbacks have already seen training start
        self.pause()

    def step_locals(self, actions: Any, outcome: tuple[Any, ...]) -> dict[str, Any]:
        """What callbacks find in SB3's own loop."""
        new_obs, rewards, dones, infos = outcome
        return {
            "env": self.env,
            "replay_buffer": self.model.replay_buffer,
            "actions": actions,
            "buffer_actions": actions,
            "new_obs": new_obs,
            "rewards": rewards,
            "dones": dones,
            "infos": infos,
        }

    def start_rollout(self) -> None:
        if self.has_rollout_hooks and self.per_step is not None:
            self.per_step.on_rollout_start()
            self.learner.notice_changes()

    def end_rollout(self) -> None:
        """Afterwards the learner is up to date, so that the updates which follow see a callback's changes."""
        if self.has_rollout_hooks and self.per_step is not None:
            self.learner.publish()
            self.per_step.on_rollout_end()
            self.learner.notice_changes()
        if self.learner.stale:
            self.learner.publish()
            self.learner.rebind()

    def train_through_model(self) -> None:
        """Make the due updates by the model's `train`, which a subclass may replace with one that counts for itself."""
        model, learner = self.model, self.learner
        if due := int(learner.clock["updates_due"]):
            learner.clock["updates_due"] = model._updates_due = 0
            model.train(due, model.batch_size)
            learner.clock["updates"] = model._n_updates

    def pause(self) -> None:
        """Let the pausing callbacks act, and note the step and the episode count of the next pause."""
        model = self.model
        self.learner.publish()
        steps, episodes = [NEVER], [NEVER]
        for callback in self._pausing:
            callback.num_timesteps = model.num_timesteps
            callback.on_pause(model.num_timesteps)
            step, episode = callback.next_pause()
            steps.append(step)
            episodes.append(episode)
        if self.has_foreign_callbacks:
            self.learner.notice_changes()
        if self._may_stall:
            steps.append(self._last_episode_end + LONGEST_UNLIMITED_EPISODE * model.n_envs)
            if model.num_timesteps >= steps[-1]:
                raise RuntimeError(
                    f"No episode has ended in {LONGEST_UNLIMITED_EPISODE:,} steps, so total_episodes may never be "
                    "reached. Wrap the environment in gymnasium.wrappers.TimeLimit."
                )
        self.pause_step, self.pause_episode = min(steps), min(episodes)

    def episodes_until_log(self) -> int:
        return self._log_interval - self.model._episode_num % self._log_interval if self._log_interval else NEVER

    def log_episodes(self, count: int, last_steps: list[int], returns: list[float], lengths: list[int]) -> None:
        """Report the `count` episodes that have just ended. The lists hold those that a Monitor measured."""
        for callback in self._pausing:
            callback.on_episodes(last_steps, returns, lengths)
        self._last_episode_end = int(self.learner.clock["steps"])
        if self._log_interval and self.learner.clock["episodes"] % self._log_interval < count:
            self.learner.publish()
            self.model.dump_logs()

    def log_infos(self, infos: list[dict[str, Any]], dones: Any) -> None:
        self.model._update_info_buffer(infos, dones)
        episodes = [info["episode"] for info in infos if "episode" in info]
        steps = [int(self.learner.clock["steps"])] * len(episodes)
        self.log_episodes(sum(dones), steps, [each["r"] for each in episodes], [each["l"] for each in episodes])
