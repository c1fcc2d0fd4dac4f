"""Intervals and tests for means, differences and shares."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from sb3_ablation.analysis.numbers import LEVEL, MIN_RUNS, Estimate, Share


def t_test(samples: Sequence[np.ndarray], level: float = LEVEL) -> tuple[Estimate, float]:
    """The sum of the means of independent samples, and the two-sided p-value against zero.

    With one sample of differences this is the paired t-test; with two it is Welch's.
    """
    if 1e150 < (largest := max(np.abs(each).max() for each in samples)) < math.inf:  # its square would overflow
        (value, low, high, runs), p_value = t_test([each / largest for each in samples], level)
        with np.errstate(over="ignore"):
            return Estimate(value * largest, low * largest, high * largest, tuple(np.multiply(runs, largest))), p_value
    value, sizes = float(sum(each.mean() for each in samples)), np.array([len(each) for each in samples])
    if sizes.min() < MIN_RUNS:
        return Estimate(value, runs=tuple(samples[0]) if len(samples) == 1 else ()), math.nan
    if not any(map(np.ptp, samples)):
        return Estimate(value, value, value), float(value == 0)
    # By hand, since SciPy's tests take a millisecond each and a factorial has thousands.
    with np.errstate(all="ignore"):
        scale = max(map(np.ptp, samples))
        variances = np.array([(each / scale).var(ddof=1) for each in samples]) / sizes
        error, freedom = scale * np.sqrt(variances.sum()), 1 / ((variances / variances.sum()) ** 2 / (sizes - 1)).sum()
        reach = float(special.stdtrit(freedom, (1 + level) / 2) * error)
        return Estimate(value, value - reach, value + reach), float(2 * special.stdtr(freedom, -abs(value) / error))


def location(values: np.ndarray, level: float = LEVEL) -> Estimate:
    """The mean with its t interval; or, if a value is infinite, the median with its order-statistic interval."""
    if np.isfinite(values).all():
        return t_test([values], level)[0]
    ordered, runs = np.sort(values), len(values)
    if runs < MIN_RUNS:
        return Estimate(float(ordered[runs // 2]), runs=tuple(values))
    from scipy import stats  # slow to import, and seldom needed

    ranks = stats.quantile_test(np.arange(runs)).confidence_interval(level)  # NaN if the runs are too few
    low, high = (-math.inf, math.inf) if np.isnan(ranks).any() else ordered[np.array(ranks, int)]
    return Estimate(float(ordered[runs // 2]), float(low), float(high))


def ratio(above: np.ndarray, below: np.ndarray) -> Estimate:
    """Of the means of paired samples, with Fieller's interval. It has none unless the lower mean is surely not 0."""
    if not below.mean():
        return Estimate(math.nan)
    value, runs = float(above.mean() / below.mean()), len(above)
    if runs < MIN_RUNS:
        return Estimate(value)
    means = np.array([above.mean(), below.mean()])
    (c, b), (_, a) = (
        np.outer(means, means) - special.stdtrit(runs - 1, (1 + LEVEL) / 2) ** 2 * np.cov(above, below) / runs
    )
    reach = math.sqrt(max(b * b - a * c, 0))
    return Estimate(value, (b - reach) / a, (b + reach) / a) if a > 0 else Estimate(value)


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
    hits, total = int(flags.sum()), len(flags)
    if total < MIN_RUNS:
        return Share(hits, total)
    low = special.betaincinv(hits, total - hits + 1, (1 - LEVEL) / 2) if hits else 0
    high = special.betaincinv(hits + 1, total - hits, (1 + LEVEL) / 2) if hits < total else 1
    return Share(hits, total, float(low), float(high))
