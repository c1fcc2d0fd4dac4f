"""Does an effect depend on the budget? It is followed along the steps that every one of its runs has taken."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from sb3_ablation.analysis import scores
from sb3_ablation.analysis.contrasts import Contrast, Weights
from sb3_ablation.analysis.effects import by_seed, difference, keyed, weighted_sums
from sb3_ablation.analysis.inference import t_test
from sb3_ablation.analysis.numbers import LEVEL, Estimate, average
from sb3_ablation.results.format import Trial

WINDOWS = 10
_POINTS_PER_WINDOW = 8
# Two sides whose steps or updates differ by more than this factor had unequal budgets.
_UNEQUAL = 1.05


def common_steps(weights: Weights) -> int:
    ends = (scores.column(trial.validations, "step")[-1:] for variant in weights for trial in variant.trials)
    return int(min((end[0] for end in ends if len(end)), default=0))


@dataclass
class Inequality:
    sides: dict[str, tuple[float, float]]  # the steps or the updates of each side, where they differ
    step: int
    at_equal_steps: Estimate


def unequal_sides(weights: Weights) -> dict[str, tuple[float, float]]:
    """The mean over each side's variants of their median steps and updates, if the sides differ in them."""
    found = {}
    for unit in ("steps", "updates"):
        if not all(unit in each.trials[0].totals for each in weights):  # imported runs do not count their updates
            continue
        medians = {each: np.median([trial.totals[unit] for trial in each.trials]) for each in weights}
        ours, theirs = (
            float(np.mean([medians[each] for each in weights if sign * weights[each] > 0])) for sign in (1, -1)
        )
        if max(ours, theirs) > _UNEQUAL * min(ours, theirs):
            found[unit] = ours, theirs
    return found


def inequality(weights: Weights, score_at: Callable[..., float]) -> Inequality | None:
    """`score_at(trial, step)` is the score that a run would have had, had it ended there."""
    if not (sides := unequal_sides(weights)):
        return None
    step = common_steps(weights)
    values = {variant: by_seed(variant, partial(score_at, step=step)) for variant in weights}
    is_finite = all(math.isfinite(value) for each in values.values() for value in each.values())
    return Inequality(sides, step, difference(weights, values)[0] if is_finite else Estimate(math.nan))


@dataclass
class Course:
    """An effect on the mean validation return in each tenth of the steps. The band holds for all tenths at once."""

    contrast: Contrast
    steps: np.ndarray  # the middle of each tenth
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def signs(self) -> np.ndarray:
        return (self.low > 0).astype(int) - (self.high < 0)

    def crossovers(self) -> list[tuple[float, float, int]]:
        """The steps between which the effect surely changes sign, and its sign afterwards."""
        sure = np.flatnonzero(self.signs)
        pairs = pairwise(sure)
        return [(self.steps[i], self.steps[j], self.signs[j]) for i, j in pairs if self.signs[i] != self.signs[j]]


def _window_means(trial: Trial, points: np.ndarray) -> np.ndarray:
    steps, returns = (scores.column(trial.validations, name) for name in ("step", "return"))
    return average(np.interp(points, steps, returns))


def simultaneous_band(samples: list[np.ndarray]) -> np.ndarray:
    """(3, windows): the value and its band, by Bonferroni's rule, from samples of (seeds, windows)."""
    windows = samples[0].shape[1]
    level = 1 - (1 - LEVEL) / windows
    return np.array([t_test([each[:, window] for each in samples], level)[0][:3] for window in range(windows)]).T


def course(contrast: Contrast) -> Course | None:
    if not (end := common_steps(contrast.weights)):
        return None
    count = WINDOWS * _POINTS_PER_WINDOW
    points = ((np.arange(count) + 0.5) * end / count).reshape(WINDOWS, -1)
    means = {
        variant: {key: _window_means(trial, points) for key, trial in keyed(variant).items() if len(trial.validations)}
        for variant in contrast.weights
    }
    samples = weighted_sums(contrast.weights, means)
    if not all(len(each) and np.isfinite(each).all() for each in samples):
        return None
    return Course(contrast, points.mean(axis=1), *simultaneous_band(samples))
