"""The effect of each swept switch, and the interaction of each two, paired by seed."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.stats import rankdata

from sb3_ablation.analysis.contrasts import Contrast, Weights, contrasts
from sb3_ablation.analysis.inference import holm, seeds_for, t_test
from sb3_ablation.analysis.numbers import LEVEL, Estimate
from sb3_ablation.results.format import Trial
from sb3_ablation.results.runs import VariantRuns

BySeed = dict[int, float]
HIGHER, LOWER, NO_EFFECT, INCONCLUSIVE = "higher", "lower", "no effect beyond the margin", "inconclusive"


@dataclass
class Effect:
    contrast: Contrast
    n: int
    paired: bool
    estimate: Estimate
    on_ranks: bool  # a score was not finite, so the estimate is in percentile ranks
    p_value: float  # after Holm's correction
    margin: float | None = None
    levels: dict[str, Estimate] = field(default_factory=dict)  # at each level of the other switches
    limits: dict[str, str] = field(default_factory=dict)  # "floor" or "ceiling", by level, where both sides are at it

    @property
    def name(self) -> str:
        return self.contrast.name

    @property
    def is_interaction(self) -> bool:
        return self.contrast.is_interaction

    @property
    def sign(self) -> int:
        """0 unless the test finds a difference."""
        return int(np.sign(self.estimate.value)) if self.p_value < 1 - LEVEL else 0

    def is_inside_margin(self, estimate: Estimate) -> bool:
        return self.margin is not None and -self.margin < estimate.low and estimate.high < self.margin

    @property
    def is_negligible(self) -> bool:
        """An average can be small because a level at which nothing happens dilutes it, so every level must be."""
        return all(map(self.is_inside_margin, [self.estimate, *self.levels.values()]))

    @property
    def limit(self) -> str:
        """The floor or the ceiling, if every level is at one. The runs then leave no room for a difference."""
        return (
            " or ".join(sorted(set(self.limits.values()), reverse=True))
            if len(self.limits) == max(len(self.levels), 1)
            else ""
        )

    @property
    def seeds_to_settle(self) -> int | None:
        """For an inconclusive effect. An interval narrower than the margin either excludes zero or lies inside it."""
        reaches = [each.high / 2 - each.low / 2 for each in (self.estimate, *self.levels.values()) if each.has_interval]
        if self.verdict != INCONCLUSIVE or self.margin is None or not reaches or not math.isfinite(max(reaches)):
            return None
        return seeds_for(max(reaches), self.n, self.margin / 2)

    @property
    def verdict(self) -> str:
        direction = {1: HIGHER, -1: LOWER, 0: ""}[self.sign]
        if self.limit and (self.is_negligible or not direction):
            return f"{direction}, at the {self.limit}".removeprefix(", ")
        if self.is_negligible:
            return f"{direction}, within the margin" if direction else NO_EFFECT
        return direction or INCONCLUSIVE


def by_seed(variant: VariantRuns, score: Callable[[Trial], float]) -> BySeed:
    return {trial.seed: value for trial in variant.trials if not math.isnan(value := score(trial))}


def weighted_sums(weights: Weights, scores: Mapping[VariantRuns, Mapping[int, Any]]) -> list[np.ndarray]:
    """Each seed's weighted sum. Stock SB3 uses a seed differently, so its variants are a sample apart."""
    families: dict[bool, list[VariantRuns]] = defaultdict(list)
    for variant in weights:
        families[variant.agent.get("engine") == "sb3"].append(variant)
    samples = []
    for family in families.values():
        seeds = sorted(set.intersection(*(set(scores[variant]) for variant in family)))
        samples.append(
            np.array([sum(weights[variant] * scores[variant][seed] for variant in family) for seed in seeds])
        )
    return samples


def _as_percentile_ranks(scores: Mapping[VariantRuns, BySeed]) -> dict[VariantRuns, BySeed]:
    values = [value for each in scores.values() for value in each.values()]
    ranks = iter(100 * rankdata(values) / len(values))
    return {variant: {seed: next(ranks) for seed in each} for variant, each in scores.items()}


def difference(weights: Weights, scores: Mapping[VariantRuns, BySeed], level: float = LEVEL) -> tuple[Estimate, float]:
    samples = weighted_sums(weights, scores)
    return t_test(samples, level) if all(map(len, samples)) else (Estimate(math.nan), math.nan)


def measure(
    chosen: list[Contrast],
    score: Callable[[Trial], float],
    margin: float | None,
    limit_of: Callable[[VariantRuns], str] = lambda _: "",
) -> list[Effect]:
    """All the tests made here are one family for Holm's correction."""
    variants = {variant for each in chosen for weights in (each.weights, *each.levels.values()) for variant in weights}
    scores, limits = {each: by_seed(each, score) for each in variants}, {each: limit_of(each) for each in variants}
    infinite = {variant for variant, each in scores.items() if any(map(math.isinf, each.values()))}
    found = []
    for contrast in chosen:
        on_ranks = not infinite.isdisjoint(contrast.weights)
        used = _as_percentile_ranks({each: scores[each] for each in contrast.weights}) if on_ranks else scores
        samples, (estimate, p_value) = weighted_sums(contrast.weights, used), difference(contrast.weights, used)
        effect = Effect(contrast, min(map(len, samples)), len(samples) == 1, estimate, on_ranks, p_value)
        if not on_ranks:
            effect.margin = margin
            effect.levels = {name: difference(weights, scores)[0] for name, weights in contrast.levels.items()}
            for name, weights in (contrast.levels or {"": contrast.weights}).items():
                if len(shared := {limits[each] for each in weights}) == 1 and (limit := shared.pop()):
                    effect.limits[name] = limit
        found.append(effect)
    for effect, p_value in zip(found, holm([each.p_value for each in found]), strict=True):
        effect.p_value = float(p_value)
    return found


def effects(
    variants: list[VariantRuns],
    score: Callable[[Trial], float],
    margin: float | None,
    limit_of: Callable[[VariantRuns], str] = lambda _: "",
) -> list[Effect]:
    return measure(contrasts(variants), score, margin, limit_of)
