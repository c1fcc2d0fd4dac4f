"""Does an effect at the grid's shared setting survive when each variant has its own?"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sb3_ablation.analysis.contrasts import INTERACTION, Contrast, Weights, combined
from sb3_ablation.analysis.effects import INCONCLUSIVE, Effect, measure
from sb3_ablation.results.format import Trial
from sb3_ablation.results.runs import VariantRuns

SURVIVES, SHRINKS, VANISHES, REVERSES, APPEARS = "survives", "shrinks", "vanishes", "reverses", "appears"


@dataclass
class Survival:
    shared: Effect
    tuned: Effect
    change: Effect  # tuned minus shared, paired by seed

    @property
    def verdict(self) -> str:
        before, after = self.shared.sign, self.tuned.sign
        if not before or self.shared.is_inside_margin(self.shared.estimate):  # there is no effect to survive
            return APPEARS if self.tuned.matters and self.change.sign == after else INCONCLUSIVE
        if self.tuned.is_negligible:
            return VANISHES
        if after == -before:
            return REVERSES
        if self.change.sign == -before:
            return SHRINKS
        return SURVIVES if after == before else INCONCLUSIVE


def _at_shared(weights: Weights) -> Weights:
    return {variant.search.shared if variant.search else variant: weight for variant, weight in weights.items()}


def survivals(
    tuned: list[Effect],
    score: Callable[[Trial], float],
    margin: float | None,
    limit_of: Callable[[VariantRuns], str] = lambda _: "",
) -> list[Survival]:
    """For each of the effects that involves a tuned variant, interactions aside."""
    tuned = [
        each
        for each in tuned
        if each.contrast.kind != INTERACTION and any(variant.search for variant in each.contrast.weights)
    ]
    shared = [
        replace(
            each.contrast,
            weights=_at_shared(each.contrast.weights),
            levels={name: _at_shared(level) for name, level in each.contrast.levels.items()},
        )
        for each in tuned
    ]
    changes = [
        Contrast(after.name, combined((after.contrast.weights, 1), (before.weights, -1)), before.kind)
        for before, after in zip(shared, tuned, strict=True)
    ]
    return list(map(Survival, measure(shared, score, margin, limit_of), tuned, measure(changes, score, None)))
