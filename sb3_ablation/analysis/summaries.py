"""What each variant's runs come to: its returns, and its soft divergence."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sb3_ablation.analysis import scores
from sb3_ablation.analysis.bootstrap import estimate, optimality_gap, pooled_median, task_mean
from sb3_ablation.analysis.inference import share
from sb3_ablation.analysis.numbers import Estimate, Share, measured
from sb3_ablation.analysis.tasks import QRange, Task, scores_of
from sb3_ablation.results.runs import VariantRuns


@dataclass
class Aggregates:
    """rliable's aggregates of the final return. The gap is always in normalised units."""

    iqm: Estimate
    mean: Estimate
    median: Estimate
    gap: Estimate


def aggregates(tasks: list[np.ndarray], normalised: list[np.ndarray]) -> Aggregates:
    gap = estimate(normalised, optimality_gap)
    return Aggregates(
        estimate(tasks),
        estimate(tasks, task_mean),
        estimate(tasks, pooled_median),
        gap._replace(low=float(np.maximum(gap.low, 0))),
    )


@dataclass
class Divergence:
    feasible: QRange
    size: Estimate
    onset_step: Estimate  # among the runs that went past the margin
    duration: Estimate
    past_bound: Share
    past_margin: Share


def _divergence(variant: VariantRuns, feasible: QRange) -> Divergence:
    size, onset, duration = np.array([scores.overshoot(trial, *feasible) for trial in variant.trials]).T
    past = (share(measured(size) > limit) for limit in (0, feasible.margin))
    return Divergence(feasible, estimate([size]), estimate([onset], pooled_median), estimate([duration]), *past)


class Summary:
    """Each estimate is an IQM, unless its name says otherwise."""

    def __init__(self, task: Task, variant: VariantRuns) -> None:
        of = partial(scores_of, variant)
        self.variant, self.n = variant, len(variant.trials)
        self.final_returns, self.peaks = of(scores.final_return), of(scores.peak_q)
        self.final = aggregates([self.final_returns], [task.scale.normalised(self.final_returns)])
        self.area = estimate([of(scores.area_under_curve)])
        self.best_snapshot = estimate([of(scores.best_snapshot_return)])
        self.greedy = estimate([of(scores.greedy_return)])
        self.peak_q = estimate([self.peaks])
        self.q_error = estimate([of(scores.final_q_error)])
        self.non_finite = share(measured(of(scores.any_non_finite)) > 0)
        feasible = task.q_range(variant)
        self.divergence = None if feasible is None else _divergence(variant, feasible)
        self.below_threshold = self.reached_threshold = Share(0, 0)
        self.median_steps_to_threshold = Estimate(np.nan)
        if task.threshold is not None:
            steps = of(partial(scores.steps_to_threshold, threshold=task.threshold))
            self.below_threshold = share(measured(self.final_returns) < task.threshold)
            self.reached_threshold = share(np.isfinite(measured(steps)))
            self.median_steps_to_threshold = estimate([steps], pooled_median)
        units = ("episodes", "steps", "updates")
        self.totals = {unit: [trial.totals[unit] for trial in variant.trials if unit in trial.totals] for unit in units}
