"""An effect over several environments, and whether it is the same on all of them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sb3_ablation.analysis.contrasts import combined
from sb3_ablation.analysis.effects import (
    INCONCLUSIVE,
    BySeed,
    Effect,
    correct,
    difference,
    families_of,
    gaps_between,
    sample_sizes,
)
from sb3_ablation.analysis.inference import holm
from sb3_ablation.analysis.numbers import LEVEL, Estimate
from sb3_ablation.analysis.tasks import Scale, Task
from sb3_ablation.results.runs import VariantRuns

DIFFERS, ALIKE = "differs", "alike within the margin"


@dataclass
class PooledEffect(Effect):
    """Each seed's mean over the environments of the normalised difference. It speaks for these environments alone."""

    members: dict[Task, Effect] = field(default_factory=dict)
    differs_p_value: float = math.nan  # after Holm's correction
    gaps: list[Estimate] = field(default_factory=list)  # between every two environments

    @property
    def is_negligible(self) -> bool:
        """Opposite effects cancel, so it must be so on each."""
        return all(each.is_negligible for each in self.members.values())

    @property
    def limit(self) -> str:
        limits = {each.limit for each in self.members.values()}
        return "" if "" in limits else limits.pop() if len(limits) == 1 else "floor or ceiling"

    @property
    def sameness(self) -> str:
        if all(map(self.is_inside_margin, self.gaps)):
            return ALIKE
        return DIFFERS if self.differs_p_value < 1 - LEVEL else INCONCLUSIVE


def pooled_margin(margins: Sequence[tuple[Scale, float | None]]) -> float | None:
    shares = [scale.share(margin) for scale, margin in margins if margin]
    return float(np.mean(shares)) if len(shares) == len(margins) else None


def _is_same_contrast(first: Effect, second: Effect) -> bool:
    ours, theirs = first.contrast.weights, second.contrast.weights
    at_same_levels = (first.contrast.level, first.contrast.levels.keys()) == (
        second.contrast.level,
        second.contrast.levels.keys(),
    )
    return at_same_levels and all(any(each.is_same_method(other) for other in theirs) for each in ours)


def _pooled(members: dict[Task, Effect], scores: Mapping[VariantRuns, BySeed], margin: float | None) -> PooledEffect:
    parts = [each.contrast.weights for each in members.values()]
    weights = combined(*((each, 1 / len(parts)) for each in parts))
    gaps, differs_p_value = gaps_between(parts, scores)
    return PooledEffect(
        replace(next(iter(members.values())).contrast, weights=weights, levels={}),
        *sample_sizes(weights, scores),
        *difference(weights, scores),
        margin=margin,
        members=members,
        differs_p_value=differs_p_value,
        gaps=gaps,
    )


def pooled_effects(
    effects: Mapping[Task, Sequence[Effect]], scores: Mapping[VariantRuns, BySeed], scale_of: Callable[[Task], Scale]
) -> list[PooledEffect]:
    """For each contrast that several of the tasks have. One on ranks has no size, and so no mean over tasks."""
    scales = {task: scale_of(task) for task in effects}
    normalised = {
        variant: {seed: scale.normalised(value) for seed, value in scores[variant].items()}
        for task, scale in scales.items()
        for variant in task.variants
    }
    by_name: dict[str, dict[Task, Effect]] = {}
    for task, found in effects.items():
        for effect in found:
            members = by_name.setdefault(effect.name, {})
            if effect.n and all(_is_same_contrast(effect, each) for each in members.values()):
                members[task] = effect
    pooled = [
        _pooled(members, normalised, pooled_margin([(scales[task], each.margin) for task, each in members.items()]))
        for members in by_name.values()
        if len(members) > 1 and not any(each.on_ranks for each in members.values())
    ]
    correct(pooled)
    for family in families_of(pooled):
        for effect, p_value in zip(family, holm([each.differs_p_value for each in family]), strict=True):
            effect.differs_p_value = float(p_value)
    return pooled


def on_each_task(effects: Iterable[Effect]) -> list[Effect]:
    return [one for each in effects for one in (each.members.values() if isinstance(each, PooledEffect) else [each])]
