"""The effect of each swept switch, and the interaction of each two, paired by seed."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, TypeVar

import numpy as np

from sb3_ablation.analysis.contrasts import MAIN, PAIR, Contrast, Weights, combined
from sb3_ablation.analysis.inference import holm, seeds_for, t_test
from sb3_ablation.analysis.numbers import LEVEL, Estimate
from sb3_ablation.results.format import Trial
from sb3_ablation.results.runs import VariantRuns

_Effect = TypeVar("_Effect", bound="Effect")
BySeed = dict[int, float]
HIGHER, LOWER, NO_EFFECT, INCONCLUSIVE = "higher", "lower", "no effect beyond the margin", "inconclusive"


@dataclass
class Effect:
    contrast: Contrast
    n: int
    paired: bool
    estimate: Estimate
    p_value: float  # after Holm's correction
    on_ranks: bool = False  # a score was not finite, so the estimate is in percentile ranks
    margin: float | None = None
    levels: dict[str, Estimate] = field(default_factory=dict)  # at each level of the other switches
    limits: dict[str, str] = field(default_factory=dict)  # "floor" or "ceiling", by level, where both sides are at it

    @property
    def name(self) -> str:
        return self.contrast.name

    @property
    def sign(self) -> int:
        """0 unless the test finds a difference."""
        return int(np.sign(self.estimate.value)) if self.p_value < 1 - LEVEL else 0

    @property
    def matters(self) -> bool:
        """Whether there surely is a difference, which may lie beyond the margin."""
        return self.verdict in (HIGHER, LOWER)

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
    return {key: value for key, trial in keyed(variant).items() if not math.isnan(value := score(trial))}


def keyed(variant: VariantRuns) -> dict[int, Trial]:
    """By seed. Imported runs are paired with no others and may repeat a seed, so they are numbered."""
    return dict(enumerate(variant.trials)) if variant.entry.imported else {each.seed: each for each in variant.trials}


def weighted_sums(weights: Weights, scores: Mapping[VariantRuns, Mapping[int, Any]]) -> list[np.ndarray]:
    """Each seed's weighted sum. Stock SB3 uses a seed differently, so its variants are a sample apart."""
    families: dict[object, list[VariantRuns]] = defaultdict(list)
    for variant in weights:
        families[variant if variant.entry.imported else variant.agent.get("engine") == "sb3"].append(variant)
    samples = []
    for family in families.values():
        seeds = sorted(set(scores[family[0]]).intersection(*map(scores.__getitem__, family)))
        table = np.array([list(map(scores[variant].__getitem__, seeds)) for variant in family])
        with np.errstate(invalid="ignore", over="ignore"):
            samples.append((table.T * [weights[variant] for variant in family]).T.sum(axis=0))
    return samples


def _as_percentile_ranks(scores: Mapping[VariantRuns, BySeed]) -> dict[VariantRuns, BySeed]:
    from scipy.stats import rankdata  # slow to import, and seldom needed

    values = [value for each in scores.values() for value in each.values()]
    ranks = iter(100 * rankdata(values) / len(values))
    return {variant: {seed: next(ranks) for seed in each} for variant, each in scores.items()}


def difference(weights: Weights, scores: Mapping[VariantRuns, BySeed], level: float = LEVEL) -> tuple[Estimate, float]:
    samples = weighted_sums(weights, scores)
    return t_test(samples, level) if all(map(len, samples)) else (Estimate(math.nan), math.nan)


def sample_sizes(weights: Weights, scores: Mapping[VariantRuns, BySeed]) -> tuple[int, bool]:
    """The fewest runs of any sample, and whether there is only one, of pairs."""
    samples = weighted_sums(weights, scores)
    return min(map(len, samples)), len(samples) == 1


def gaps_between(parts: Sequence[Weights], scores: Mapping[VariantRuns, BySeed]) -> tuple[list[Estimate], float]:
    """The difference of every two of several effects, and the p-value of their all being equal.

    A t-test for each pair, with Bonferroni's correction, allows them any variances and any correlation.
    """
    tests = [difference(combined((first, 1), (second, -1)), scores) for first, second in combinations(parts, 2)]
    return [each for each, _ in tests], float(np.minimum(len(tests) * np.min([p_value for _, p_value in tests]), 1))


def families_of(effects: Sequence[_Effect]) -> list[list[_Effect]]:
    """For Holm's correction. The many details are kept apart, so that they cost the main question no power."""
    return [[each for each in effects if (each.contrast.kind in (MAIN, PAIR)) == is_main] for is_main in (True, False)]


def correct(effects: Sequence[Effect]) -> None:
    for family in families_of(effects):
        for effect, p_value in zip(family, holm([each.p_value for each in family]), strict=True):
            effect.p_value = float(p_value)


def measure(
    chosen: list[Contrast],
    score: Callable[[Trial], float],
    margin: float | None,
    limit_of: Callable[[VariantRuns], str] = lambda _: "",
) -> list[Effect]:
    variants = {variant for each in chosen for weights in (each.weights, *each.levels.values()) for variant in weights}
    scores, limits = {each: by_seed(each, score) for each in variants}, {each: limit_of(each) for each in variants}
    infinite = {variant for variant, each in scores.items() if any(map(math.isinf, each.values()))}
    found = []
    for contrast in chosen:
        on_ranks = not infinite.isdisjoint(contrast.weights)
        used = _as_percentile_ranks({each: scores[each] for each in contrast.weights}) if on_ranks else scores
        effect = Effect(contrast, *sample_sizes(contrast.weights, used), *difference(contrast.weights, used), on_ranks)
        if not on_ranks:
            effect.margin = margin
            effect.levels = {name: difference(weights, scores)[0] for name, weights in contrast.levels.items()}
            for name, weights in (contrast.levels or {"": contrast.weights}).items():
                if len(shared := {limits[each] for each in weights}) == 1 and (limit := shared.pop()):
                    effect.limits[name] = limit
        found.append(effect)
    correct(found)
    return found
