"""Callbacks that say when they next want control, so that the compiled driver can run until then."""

from typing import Any

from rich.progress import Progress
from stable_baselines3.common.callbacks import BaseCallback

# A step or an episode that no run reaches.
NEVER = 2**60


def budget_of(model: Any) -> tuple[str, int]:
    """The unit and the size of the budget that the model is learning under."""
    episodes = getattr(model, "_total_episodes", None)
    return ("episodes", episodes) if episodes else ("steps", model._total_timesteps)


def monitored_episodes(infos: Any, dones: Any, step: int) -> tuple[list[int], list[float], list[int]]:
    """The last steps, returns and lengths of the episodes that a Monitor has seen end."""
    episodes = [info["episode"] for info, done in zip(infos, dones, strict=True) if done and "episode" in info]
    return [step] * len(episodes), [each["r"] for each in episodes], [each["l"] for each in episodes]


class PausingCallback(BaseCallback):
    """Acts between steps. AblationDQN calls `on_pause` and `on_episodes` directly; stock SB3 does so by `_on_step`."""

    only_reads = False  # one of ours that runs no code of the user's, so the model need not be watched for changes
    follows_replay = False  # it is called while a trial plays its checkpoint's actions again

    def next_pause(self) -> tuple[int, int]:
        """The step and the episode count; training pauses at whichever comes first."""
        raise NotImplementedError

    def on_pause(self, step: int) -> None:
        """Called when `step` has been stored and trained on. It may also be called when nothing is due."""
        raise NotImplementedError

    def on_episodes(self, last_steps: list[int], returns: list[float], lengths: list[int]) -> None:
        """Called with the training episodes that have ended."""

    def _on_step(self) -> bool:
        # SB3 calls this before it stores the step, so the model is as the previous step left it.
        self.on_pause(self.num_timesteps - self.model.n_envs)
        if any(self.locals["dones"]):
            self.on_episodes(*monitored_episodes(self.locals["infos"], self.locals["dones"], self.num_timesteps))
        return True


class ProgressBar(PausingCallback):
    only_reads = True

    def _on_training_start(self) -> None:
        self._unit, total = budget_of(self.model)
        self._bar = Progress()
        self._first = self._position()
        self._task = self._bar.add_task(self._unit, total=total - self._first)
        self._bar.start()

    def _position(self) -> int:
        return self.model._episode_num if self._unit == "episodes" else self.model.num_timesteps

    def next_pause(self) -> tuple[int, int]:
        return self.model.num_timesteps + 500, NEVER

    def on_pause(self, step: int) -> None:
        self._bar.update(self._task, completed=self._position() - self._first)

    def _on_training_end(self) -> None:
        self.on_pause(self.model.num_timesteps)
        self._bar.stop()
