"""Intervals and tests for means, differences and shares."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from sb3_ablation.analysis.numbers import LEVEL, MIN_RUNS, Estimate, Share


def t_test(samples: Sequence[np.ndarray], level: float = LEVEL) -> tuple[Estimate, float]:
    """The sum of the means of independent samples, and the two-sided p-value against zero.

    With one sample of differences this is the paired t-test; with more it is Welch's.
    """
    if 1e150 < (largest := max(np.abs(each).max() for each in samples)) < math.inf:  # its square would overflow
        (value, low, high, runs), p_value = t_test([each / largest for each in samples], level)
        with np.errstate(over="ignore"):
            return Estimate(value * largest, low * largest, high * largest, tuple(np.multiply(runs, largest))), p_value
    value, sizes = float(sum(each.mean() for each in samples)), np.array([len(each) for each in samples])
    if sizes.min() < MIN_RUNS:
        return Estimate(value, runs=tuple(samples[0]) if len(samples) == 1 else ()), math.nan
    variances = np.array([each.var(ddof=1) for each in samples]) / sizes
    error = math.sqrt(variances.sum())
    if error == 0:
        return Estimate(value, value, value), float(value == 0)
    freedom = 1 / ((variances / variances.sum()) ** 2 / (sizes - 1)).sum()
    reach = error * special.stdtrit(freedom, (1 + level) / 2)
    return Estimate(value, value - reach, value + reach), float(2 * special.stdtr(freedom, -abs(value) / error))


def location(values: np.ndarray, level: float = LEVEL) -> Estimate:
    """The mean with its t interval; or, if a value is infinite, the median with its order-statistic interval."""
    if np.isfinite(values).all():
        return t_test([values], level)[0]
    ordered, runs = np.sort(values), len(values)
    if runs < MIN_RUNS:
        return Estimate(float(ordered[runs // 2]), runs=tuple(values))
    outside = int((special.bdtr(np.arange(runs), runs, 0.5) <= (1 - level) / 2).sum())
    low, high = (ordered[outside - 1], ordered[-outside]) if outside else (-math.inf, math.inf)
    return Estimate(float(ordered[runs // 2]), float(low), float(high))


def seeds_for(reach: float, runs: int, wanted_reach: float) -> int:
    """About how many runs would narrow a t interval to `wanted_reach` on each side. It is always more than `runs`."""
    deviation, needed = reach * math.sqrt(runs) / special.stdtrit(runs - 1, (1 + LEVEL) / 2), float(runs)
    for _ in range(20):
        needed = max(min(special.stdtrit(needed - 1, (1 + LEVEL) / 2) * deviation / wanted_reach, 1e6) ** 2, 1.5 * runs)
    unit = 10 ** max(math.floor(math.log10(needed)) - 1, 0)
    return math.ceil(needed / unit) * unit


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjusted p-values. NaN stands for a test that was not made."""
    adjusted = np.array(p_values, float)
    order = np.argsort(adjusted)[: (~np.isnan(adjusted)).sum()]
    adjusted[order] = np.minimum(np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def share(flags: np.ndarray) -> Share:
    """With its Clopper-Pearson interval."""
    hits, total, tail = int(flags.sum()), len(flags), (1 - LEVEL) / 2
    if total < MIN_RUNS:
        return Share(hits, total)
    low = special.betaincinv(hits, total - hits + 1, tail) if hits else 0.0
    high = special.betaincinv(hits + 1, total - hits, 1 - tail) if hits < total else 1.0
    return Share(hits, total, float(low), float(high))
