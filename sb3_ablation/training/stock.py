"""`engine: sb3`: a trial's budget and exploration on unmodified SB3."""

from typing import Any

from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import LinearSchedule

from sb3_ablation.agent.callbacks import NEVER
from sb3_ablation.settings import TrialSettings


class _StopAfterEpisodes(BaseCallback):
    """SB3's own stopper drops the last transition. This one lets it be trained on, and discards the step after it."""

    def __init__(self, episodes: int) -> None:
        super().__init__()
        self._episodes = episodes

    def _on_step(self) -> bool:
        model: Any = self.model
        if model._episode_num < self._episodes:
            return True
        # Unless a rollout has just ended, the last transitions are still waiting for their updates.
        waiting = self.locals["num_collected_steps"] - 1
        updates = model.gradient_steps if model.gradient_steps >= 0 else waiting
        if waiting and updates and model.num_timesteps - 1 > model.learning_starts:
            model.train(updates, model.batch_size)
        return False

    def _on_training_end(self) -> None:
        self.model.num_timesteps -= 1


def learn_with_stock_sb3(model: DQN, settings: TrialSettings, callbacks: list[BaseCallback]) -> None:
    agent, episodes = settings.agent, settings.episodes
    if episodes is not None:
        vars(model)["_total_episodes"] = episodes  # where callbacks look for the budget
        callbacks = [_StopAfterEpisodes(episodes), *callbacks]

        def by_episodes(schedule: Any) -> Any:
            return lambda _: schedule(1 - model._episode_num / episodes)

        model.lr_schedule, model.exploration_schedule = map(
            by_episodes, (model.lr_schedule, model.exploration_schedule)
        )
    if (steps := agent.exploration_steps) is not None:
        line = LinearSchedule(agent.exploration_initial_eps, agent.exploration_final_eps, 1.0)
        model.exploration_schedule = lambda _: line(1 - model.num_timesteps / steps)
    model.learn(settings.steps or NEVER, callbacks)
