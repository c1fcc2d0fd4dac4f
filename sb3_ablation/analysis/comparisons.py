"""Variants against a reference, and against the RL Zoo's published run. Each row holds one kind of return."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from sb3_ablation.analysis import scores
from sb3_ablation.analysis.bootstrap import estimate, probability_of_improvement
from sb3_ablation.analysis.numbers import Estimate, Share
from sb3_ablation.analysis.tasks import return_kind, scores_of
from sb3_ablation.analysis.zoo_scores import SCORES
from sb3_ablation.envs.facts import is_standard
from sb3_ablation.results.format import Trial
from sb3_ablation.results.runs import VariantRuns


@dataclass
class Comparison:
    variant: VariantRuns
    kind: str
    step: int | None  # None: each at its own end
    ours: Estimate
    reference: Estimate
    improvement: Estimate


def _measures(
    variant: VariantRuns, reference: VariantRuns
) -> Iterator[tuple[str, int | None, Callable[[Trial], float]]]:
    epsilon = variant.settings["validation"]["epsilon"]
    step = min(trial.totals["steps"] for each in (variant, reference) for trial in each.trials)
    if epsilon == reference.settings["validation"]["epsilon"]:
        kind = f"validation, {return_kind(epsilon)}"
        yield kind, None, scores.final_return
        yield kind, step, partial(scores.validation_return_at, step=step)
    if variant.source != reference.source:
        yield "final agent, greedy", None, scores.greedy_return
        yield "training", None, scores.training_return_at
        yield "training", step, partial(scores.training_return_at, step=step)


def compare(variants: list[VariantRuns], reference: VariantRuns) -> list[Comparison]:
    """The variants share an environment. Equal steps are the most that every run of the two has taken."""
    rows = []
    for variant in variants:
        for kind, step, score in _measures(variant, reference) if variant is not reference else ():
            ours, theirs = [scores_of(variant, score)], [scores_of(reference, score)]
            if not np.isnan((improvement := probability_of_improvement(ours, theirs)).value):
                rows.append(Comparison(variant, kind, step, estimate(ours), estimate(theirs), improvement))
    return rows


def at_or_above_published(variant: VariantRuns) -> Share:
    """How many of the variant's final agents, played greedily, match or beat the zoo's one run."""
    returns = scores_of(variant, scores.greedy_return)
    returns = returns[~np.isnan(returns) & is_standard(variant.settings)]
    return Share(int((returns >= SCORES[variant.env].mean).sum()), len(returns))
