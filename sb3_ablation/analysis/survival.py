"""Does an effect at the grid's shared setting survive when each variant has its own?"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from sb3_ablation.analysis.contrasts import Contrast, Weights, contrasts, with_levels
from sb3_ablation.analysis.effects import INCONCLUSIVE, Effect, measure
from sb3_ablation.results.format import Trial
from sb3_ablation.results.runs import VariantRuns

SURVIVES, SHRINKS, VANISHES, REVERSES = "survives", "shrinks", "vanishes", "reverses"


@dataclass
class Survival:
    shared: Effect
    tuned: Effect
    change: Effect  # tuned minus shared, paired by seed

    @property
    def verdict(self) -> str:
        before, after = self.shared.sign, self.tuned.sign
        if not before or self.shared.is_negligible:  # there is no effect to survive
            return INCONCLUSIVE
        if self.tuned.is_negligible:
            return VANISHES
        if after == -before:
            return REVERSES
        if self.change.sign == -before:
            return SHRINKS
        return SURVIVES if after == before else INCONCLUSIVE


def _at_shared(weights: Weights) -> Weights:
    return {variant.search.shared if variant.search else variant: weight for variant, weight in weights.items()}


def _change(weights: Weights) -> Weights:
    summed: dict[VariantRuns, float] = defaultdict(float, weights)
    for variant, weight in _at_shared(weights).items():
        summed[variant] -= weight
    return summed


def survivals(
    variants: list[VariantRuns],
    score: Callable[[Trial], float],
    margin: float | None,
    limit_of: Callable[[VariantRuns], str] = lambda _: "",
) -> list[Survival]:
    """For each main effect that involves a tuned variant, on average and at each level of the other switches."""
    tuned = [each for each in with_levels(contrasts(variants)) if any(variant.search for variant in each.weights)]
    shared = [
        replace(
            each,
            weights=_at_shared(each.weights),
            levels={name: _at_shared(level) for name, level in each.levels.items()},
        )
        for each in tuned
    ]
    changes = [Contrast(each.name, _change(each.weights)) for each in tuned]
    return list(map(Survival, *(measure(each, score, margin, limit_of) for each in (shared, tuned, changes))))
