"""The effect of each swept switch, and the interaction of each two, paired by seed."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy.stats import rankdata

from sb3_ablation.analysis.inference import holm, t_test
from sb3_ablation.analysis.numbers import LEVEL, Estimate
from sb3_ablation.grids.expansion import short_name, show
from sb3_ablation.results.format import Trial
from sb3_ablation.results.loading import VariantRuns

BySeed = dict[int, float]
Weights = Mapping[VariantRuns, float]


@dataclass
class Effect:
    name: str
    is_interaction: bool
    n: int
    paired: bool
    estimate: Estimate
    on_ranks: bool  # a score was not finite, so the estimate is in percentile ranks
    p_value: float  # after Holm's correction
    verdict: str


def by_seed(variant: VariantRuns, score: Callable[[Trial], float]) -> BySeed:
    return {trial.seed: value for trial in variant.trials if not math.isnan(value := score(trial))}


def weighted_sums(weights: Weights, scores: Mapping[VariantRuns, BySeed]) -> list[np.ndarray]:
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


def _describe(axis: str, level: str, first: str) -> str:
    return f"{level} vs {first}" if axis == "variant" else f"{short_name(axis)}={level} vs {first}"


def _contrasts(variants: list[VariantRuns], folder: str) -> Iterator[tuple[str, bool, Weights]]:
    """Each level against its axis's first, averaged over the other axes; then the differences of those differences."""
    filled = ((cell, each) for each in variants for cell in each.cells.get(folder, ()))
    cells = [({axis: show(value) for axis, value in cell.items()}, each) for cell, each in filled]
    levels = {axis: list(dict.fromkeys(cell[axis] for cell, _ in cells)) for axis in (cells[0][0] if cells else ())}
    for axes in itertools.chain(itertools.combinations(levels, 1), itertools.combinations(levels, 2)):
        at: dict[tuple[str, ...], dict[tuple[str, ...], VariantRuns]] = defaultdict(dict)
        for cell, variant in cells:
            at[tuple(cell[axis] for axis in axes)][tuple(level for axis, level in cell.items() if axis not in axes)] = (
                variant
            )
        for chosen in itertools.product(*(levels[axis][1:] for axis in axes)):
            sides = [((level, 1), (levels[axis][0], -1)) for axis, level in zip(axes, chosen, strict=True)]
            corners = {
                tuple(level for level, _ in corner): math.prod(sign for _, sign in corner)
                for corner in itertools.product(*sides)
            }
            contexts = [context for context in at[chosen] if all(context in at[corner] for corner in corners)]
            weights: dict[VariantRuns, Fraction] = defaultdict(Fraction)
            for context, (corner, sign) in itertools.product(contexts, corners.items()):
                weights[at[corner][context]] += Fraction(sign, len(contexts))
            if any(weights.values()):  # identical variants cancel
                parts = [_describe(axis, level, levels[axis][0]) for axis, level in zip(axes, chosen, strict=True)]
                name = parts[0] if len(parts) == 1 else f"({parts[0]}) x ({parts[1]})"
                yield name, len(axes) == 2, {variant: float(weight) for variant, weight in weights.items() if weight}


def _as_percentile_ranks(scores: Mapping[VariantRuns, BySeed]) -> dict[VariantRuns, BySeed]:
    values = [value for each in scores.values() for value in each.values()]
    ranks = iter(100 * rankdata(values) / len(values))
    return {variant: {seed: next(ranks) for seed in each} for variant, each in scores.items()}


def verdict(estimate: Estimate, p_value: float, margin: float | None) -> str:
    negligible = margin is not None and -margin < estimate.low and estimate.high < margin
    if p_value < 1 - LEVEL:
        return ("higher" if estimate.value > 0 else "lower") + (", within the margin" if negligible else "")
    return "no effect beyond the margin" if negligible else "inconclusive"


def effects(variants: list[VariantRuns], score: Callable[[Trial], float], margin: float | None) -> list[Effect]:
    """Only variants of one grid are contrasted. All the tests made here are one family for Holm's correction."""
    scores = {variant: by_seed(variant, score) for variant in variants}
    found = []
    distinct: dict[frozenset[tuple[VariantRuns, float]], tuple[str, str, bool, Weights]] = {}
    for folder in dict.fromkeys(folder for each in variants for folder in each.cells):
        for contrast in _contrasts(variants, folder):
            distinct.setdefault(frozenset(contrast[2].items()), (folder, *contrast))
    several_grids = len({folder for folder, *_ in distinct.values()}) > 1
    for folder, name, is_interaction, weights in distinct.values():
        used = {variant: scores[variant] for variant in weights}
        on_ranks = any(math.isinf(value) for each in used.values() for value in each.values())
        samples = weighted_sums(weights, _as_percentile_ranks(used) if on_ranks else used)
        n = min(map(len, samples))
        estimate, p_value = t_test(samples) if n else (Estimate(math.nan), math.nan)
        name = f"{name} in {folder}" if several_grids else name
        found.append(Effect(name, is_interaction, n, len(samples) == 1, estimate, on_ranks, p_value, ""))
    for effect, p_value in zip(found, holm([each.p_value for each in found]), strict=True):
        effect.p_value = float(p_value)
        effect.verdict = verdict(effect.estimate, effect.p_value, None if effect.on_ranks else margin)
    return found
