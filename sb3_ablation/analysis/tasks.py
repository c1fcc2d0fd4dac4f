"""What is known of each environment, and the groups of variants whose validation returns can be compared."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sb3_ablation.analysis.scores import column
from sb3_ablation.grids.schema import AnalysisSettings
from sb3_ablation.results.format import Trial
from sb3_ablation.results.loading import Results, VariantRuns

# The default margins: this share of the score range, and of Q's feasible range.
MARGIN_SHARE = 0.1


class Facts(NamedTuple):
    floor: float  # the return of an agent that fails at once, or never reaches the goal
    solved: float  # Gymnasium's reward threshold
    rewards: tuple[float, float] | None


FACTS = {
    "CartPole-v0": Facts(0, 195, (1, 1)),
    "CartPole-v1": Facts(0, 475, (1, 1)),
    "Acrobot-v1": Facts(-500, -100, (-1, 0)),
    "MountainCar-v0": Facts(-200, -110, (-1, -1)),
    "LunarLander-v3": Facts(-200, 200, None),  # its floor is roughly a random policy's; its shaping has no stated bound
    "FrozenLake-v1": Facts(0, 0.7, (0, 1)),
    "FrozenLake8x8-v1": Facts(0, 0.85, (0, 1)),
    "Taxi-v4": Facts(-200, 8, (-10, 20)),
}


def facts_of(variant: VariantRuns) -> Facts | None:
    """None for an altered environment, whose rewards may be anything."""
    altered = any(variant.settings.get(key) for key in ("env_kwargs", "wrappers"))
    return None if altered else FACTS.get(variant.env)


def is_standard(variant: VariantRuns) -> bool:
    """Whether its returns are on the scale that others publish."""
    return facts_of(variant) is not None and not variant.settings.get("max_episode_steps")


def scores_of(variant: VariantRuns, score: Callable[[Trial], float]) -> np.ndarray:
    return np.array([score(trial) for trial in variant.trials], float)


class QRange(NamedTuple):
    low: float
    high: float
    margin: float


@dataclass
class Task:
    """The variants that share an environment and a validation epsilon."""

    env: str
    epsilon: float
    title: str
    variants: list[VariantRuns]
    asked: dict[int, AnalysisSettings]  # by source folder
    score_range: tuple[float, float]
    score_rule: str
    threshold: float | None
    margin: float | None

    def normalised(self, returns: np.ndarray) -> np.ndarray:
        return (returns - self.score_range[0]) / (self.score_range[1] - self.score_range[0])

    def q_range(self, variant: VariantRuns) -> QRange | None:
        """Every discounted sum of rewards lies inside it. It includes 0, the value after an episode's end."""
        asked, facts, gamma = self.asked[variant.source], facts_of(variant), variant.agent.get("gamma", 1)
        rewards = asked.reward_range or (facts.rewards if facts else None)
        if rewards is None or gamma >= 1:
            return None
        low, high = (round(reward / (1 - gamma), 9) for reward in (min(rewards[0], 0), max(rewards[1], 0)))
        return QRange(low, high, MARGIN_SHARE * (high - low) if asked.q_margin is None else asked.q_margin)


def _task(
    env: str, epsilon: float, title: str, variants: list[VariantRuns], asked: dict[int, AnalysisSettings]
) -> Task:
    first = asked[variants[0].source]
    facts = FACTS[env] if all(map(is_standard, variants)) else None
    if first.score_range:
        score_range, rule = first.score_range, "the grid's score_range"
    elif facts:
        score_range, rule = (facts.floor, facts.solved), "a failing agent's return to Gymnasium's reward threshold"
    else:
        seen = np.concatenate([column(trial.validations, "return") for each in variants for trial in each.trials])
        low, high = (
            float(extreme(seen[np.isfinite(seen)], initial=start))
            for extreme, start in ((np.min, math.inf), (np.max, -math.inf))
        )
        low = low if math.isfinite(low) else 0
        score_range, rule = (
            (low, high if high > low else low + 1),
            "the lowest to the highest validation return in this report",
        )
    # A margin that came from the results themselves would not be a stated one.
    margin = first.margin or (MARGIN_SHARE * (score_range[1] - score_range[0]) if first.score_range or facts else None)
    threshold = first.threshold if first.threshold is not None else facts.solved if facts else None
    return Task(env, epsilon, title, variants, asked, score_range, rule, threshold, margin)


def tasks_of(results: Results) -> list[Task]:
    asked = {source: AnalysisSettings.parse(manifest.analysis) for source, manifest in enumerate(results.manifests)}
    groups: dict[tuple[str, float], list[VariantRuns]] = {}
    for variant in results.variants:
        if variant.trials:
            groups.setdefault((variant.env, variant.settings["validation"]["epsilon"]), []).append(variant)
    envs = [env for env, _ in groups]
    return [
        _task(
            env, epsilon, env if envs.count(env) == 1 else f"{env}, {return_kind(epsilon)} validation", variants, asked
        )
        for (env, epsilon), variants in groups.items()
    ]


def return_kind(epsilon: float) -> str:
    return f"epsilon {epsilon:g}" if epsilon else "greedy"
