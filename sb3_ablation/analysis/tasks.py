"""What is known of each environment, and the groups of variants whose validation returns can be compared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sb3_ablation.analysis.numbers import measured
from sb3_ablation.analysis.scores import LAST_TRAINING_EPISODES, column, final_return, mean, untrained_return
from sb3_ablation.envs.facts import FACTS, facts_of, is_standard, misfits
from sb3_ablation.grids.schema import AnalysisSettings
from sb3_ablation.grids.variants import NO_LABELS, Labels
from sb3_ablation.results.format import Trial
from sb3_ablation.results.loading import Results
from sb3_ablation.results.runs import VariantRuns

# The default margins: this share of the score range, and of Q's feasible range.
MARGIN_SHARE = 0.1
# A normalised mean return from which there is no room left to do better.
CEILING = 0.98


def scores_of(variant: VariantRuns, score: Callable[[Trial], float]) -> np.ndarray:
    return np.array([score(trial) for trial in variant.trials], float)


class Scale(NamedTuple):
    """The scores that count as 0 and 1, where environments are compared."""

    low: float
    high: float

    @classmethod
    def spanning(cls, values: np.ndarray) -> "Scale":
        values = values[np.isfinite(values)]
        low, high = (float(values.min()), float(values.max())) if len(values) else (0, 0)
        return cls(low, high if high > low + 1e-300 else max(low + 1, np.nextafter(low, np.inf)))

    def share(self, difference: Any) -> Any:
        return difference / 2 / (self.high / 2 - self.low / 2)  # halves, so that no difference overflows

    def normalised(self, values: Any) -> Any:
        with np.errstate(over="ignore"):
            return 2 * self.share(values / 2 - self.low / 2)


class QRange(NamedTuple):
    low: float
    high: float
    margin: float


def q_range_of(settings: Mapping[str, Any], analysis: Mapping[str, Any]) -> QRange | None:
    """Every discounted sum of rewards lies inside it. It includes 0, the value after an episode's end."""
    facts, gamma, margin = facts_of(settings), settings["agent"].get("gamma", 1), analysis.get("q_margin")
    rewards = analysis.get("reward_range") or (facts.rewards if facts else None)
    if rewards is None or gamma >= 1:
        return None
    low, high = (round(reward / (1 - gamma), 9) for reward in (min(rewards[0], 0), max(rewards[1], 0)))
    return QRange(low, high, MARGIN_SHARE * (high - low) if margin is None else margin)


def threshold_of(settings: Mapping[str, Any], analysis: Mapping[str, Any]) -> float | None:
    if analysis.get("threshold") is None and is_standard(settings):
        return FACTS[settings["env"]].solved
    return analysis.get("threshold")


@dataclass(eq=False)
class Task:
    """The variants that share an environment and a validation epsilon."""

    env: str
    epsilon: float
    name: str  # the environment's, with the kind of validation if the results have several
    title: str  # the same in the user's words
    variants: list[VariantRuns]
    asked: dict[int, AnalysisSettings]  # by source folder
    scale: Scale
    score_rule: str
    threshold: float | None
    margin: float | None
    has_stated_range: bool
    notes: list[str] = field(default_factory=list)

    @property
    def analysis(self) -> AnalysisSettings:
        return self.asked[self.variants[0].source]

    @property
    def training_episodes(self) -> int:
        return self.analysis.training_episodes or LAST_TRAINING_EPISODES

    def floor_of(self, variant: VariantRuns) -> str:
        """The word floor if its runs end within the margin of an untrained or a failing agent, or else nothing."""
        final, untrained = (mean(measured(scores_of(variant, score))) for score in (final_return, untrained_return))
        start = np.nanmax([untrained, self.scale.low if self.has_stated_range else -np.inf])
        has_learned = self.margin is None or not final < start + self.margin
        has_learned = has_learned or (self.threshold is not None and untrained < self.threshold <= final)
        return "" if has_learned else "floor"

    def limit_of(self, variant: VariantRuns) -> str:
        """The word ceiling if its runs end at the top of the stated range; or else as `floor_of`."""
        final = self.scale.normalised(np.array(mean(measured(scores_of(variant, final_return)))))
        return "ceiling" if self.has_stated_range and final >= CEILING else self.floor_of(variant)

    def q_range(self, variant: VariantRuns) -> QRange | None:
        return q_range_of(variant.settings, self.asked[variant.source].model_dump())


def _asked(results: Results, variant: VariantRuns, returns: np.ndarray, notes: list[str]) -> AnalysisSettings:
    """The grid's `analysis` for this environment, without any of its scale that must be meant for another."""
    manifest, own = results.manifests[variant.source], variant.entry.analysis
    shared = {key: value for key, value in manifest.analysis.items() if key not in own}
    is_shared = len({each.task or each.settings["env"] for each in manifest.variants}) > 1
    if is_shared and (found := misfits(shared, variant.settings, returns.tolist())):
        notes.append(
            f"The grid's shared analysis is not used for {variant.env}, since its {next(iter(found))} does not fit: "
            f"{next(iter(found.values()))}. Give each entry of env its own."
        )
        shared = {}
    return AnalysisSettings.parse(shared | own)


def _task(results: Results, env: str, epsilon: float, names: tuple[str, str], variants: list[VariantRuns]) -> Task:
    seen = np.concatenate([column(trial.validations, "return") for each in variants for trial in each.trials])
    seen, notes = seen[np.isfinite(seen)], list[str]()
    extremes = np.array([seen.min(), seen.max()] if len(seen) else [])
    firsts = {each.source: each for each in reversed(variants)}
    asked = {source: _asked(results, each, extremes, notes) for source, each in firsts.items()}
    first = asked[variants[0].source]
    facts = facts_of(variants[0].settings) if all(is_standard(each.settings) for each in variants) else None
    if first.score_range:
        scale, rule = Scale(*first.score_range), "the grid's score_range"
    elif facts:
        scale, rule = Scale(facts.floor, facts.solved), "a failing agent's return to Gymnasium's reward threshold"
    else:
        scale, rule = Scale.spanning(extremes), "the lowest to the highest validation return in this report"
    # A margin that came from the results themselves would not be a stated one.
    margin = first.margin or (MARGIN_SHARE * (scale.high - scale.low) if first.score_range or facts else None)
    threshold = first.threshold if first.threshold is not None else facts.solved if facts else None
    return Task(
        env,
        epsilon,
        *names,
        variants,
        asked,
        scale,
        rule,
        threshold,
        margin,
        bool(first.score_range or facts),
        notes,
    )


def tasks_of(results: Results, labels: Labels = NO_LABELS) -> list[Task]:
    groups: dict[tuple[str, float], list[VariantRuns]] = {}
    for variant in results.variants:
        if variant.trials:
            groups.setdefault((variant.env, variant.settings["validation"]["epsilon"]), []).append(variant)
    envs = [env for env, _ in groups]
    tasks = []
    for (env, epsilon), variants in groups.items():
        kind = f", {return_kind(epsilon)} validation" * (envs.count(env) > 1)
        tasks.append(_task(results, env, epsilon, (env + kind, labels.get(env, env) + kind), variants))
    return tasks


def return_kind(epsilon: float) -> str:
    return f"epsilon {epsilon:g}" if epsilon else "greedy"
