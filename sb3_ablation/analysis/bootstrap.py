"""rliable's aggregates and stratified bootstrap, with every resample computed at once.

rliable calls a statistic once per resample, which takes minutes for a report's curves. Here its StratifiedBootstrap
draws all the indices in one call, and each statistic works along the last axis. Tests hold both to its plain use.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from sb3_ablation.analysis.numbers import LEVEL, MIN_RUNS, Estimate, average, measured

RESAMPLES = 2000
# From this many runs on, intervals are exactly rliable's.
ENOUGH_RUNS = 10
# The scores of each task, with runs on the last axis. Tasks may differ in their number of runs.
Tasks = Sequence[np.ndarray]
Statistic = Callable[[Tasks], np.ndarray]


def _trimmed_mean(scores: np.ndarray, cut: int) -> np.ndarray:
    return average(np.sort(scores, axis=-1)[..., cut : scores.shape[-1] - cut])


def iqm(scores: np.ndarray) -> np.ndarray:
    return _trimmed_mean(scores, scores.shape[-1] // 4)


def pooled_iqm(tasks: Tasks) -> np.ndarray:
    return iqm(np.concatenate(tasks, axis=-1))


def pooled_median(tasks: Tasks) -> np.ndarray:
    """The median over runs. rliable's own is over task means, which for one task is the mean."""
    scores = np.concatenate(tasks, axis=-1)
    return _trimmed_mean(scores, (scores.shape[-1] - 1) // 2)


def task_mean(tasks: Tasks) -> np.ndarray:
    return average(np.array(list(map(average, tasks))), axis=0)


def optimality_gap(tasks: Tasks) -> np.ndarray:
    return 1 - task_mean([np.minimum(scores, 1) for scores in tasks])


@lru_cache(maxsize=64)
def _indices(runs: int, stratum: int) -> np.ndarray:
    """(RESAMPLES, runs). They depend on nothing else, so an interval is the same in every report."""
    from rliable.library import StratifiedBootstrap

    state = np.random.get_state()  # rliable draws from the global generator and ignores its random_state
    np.random.seed([runs, stratum])
    try:
        indices = StratifiedBootstrap(np.broadcast_to(0.0, (runs, 1, RESAMPLES))).update_indices()[0]
    finally:
        np.random.set_state(state)
    return np.ascontiguousarray(indices[:, 0].T, np.int32)


def _percentiles(resampled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Order statistics, since interpolating between infinities would give NaN."""
    ordered, tail = np.sort(resampled, axis=-1), round(RESAMPLES * (1 - LEVEL) / 2)
    return ordered[..., tail - 1], ordered[..., -tail]


def _widened(
    point: np.ndarray, low: np.ndarray, high: np.ndarray, runs: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """A percentile interval from few runs is too narrow, by as much as a normal one is beside Student's."""
    if min(runs) >= ENOUGH_RUNS:
        return low, high
    from scipy import special  # `run` imports this module, and should not wait for SciPy

    freedom, tail = sum(runs) - len(runs), (1 + LEVEL) / 2
    factor = special.stdtrit(freedom, tail) / special.ndtri(tail) * np.sqrt(sum(runs) / freedom)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.fmin(low, point - factor * (point - low)), np.fmax(high, point + factor * (high - point))


def band(tasks: Tasks, statistic: Statistic = pooled_iqm) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The statistic and its interval for each row of (rows, runs) scores. The interval is NaN if runs are few."""
    with np.errstate(invalid="ignore", over="ignore"):
        point = statistic(tasks)
        low, high = np.full((2, len(point)), np.nan)
        if min(scores.shape[-1] for scores in tasks) >= MIN_RUNS:
            rows = max(2**20 // (RESAMPLES * sum(scores.shape[-1] for scores in tasks)), 1)  # bounds the memory
            for first in range(0, len(point), rows):
                part = slice(first, first + rows)
                drawn = [scores[part].take(_indices(scores.shape[-1], i), axis=-1) for i, scores in enumerate(tasks)]
                low[part], high[part] = _percentiles(statistic(drawn))
            low, high = _widened(point, low, high, [scores.shape[-1] for scores in tasks])
    return point, low, high


def estimate(tasks: Tasks, statistic: Statistic = pooled_iqm) -> Estimate:
    """The statistic of the runs that were measured, with its interval, or with the runs if they are few."""
    tasks = list(map(measured, tasks))
    if not all(map(len, tasks)):
        return Estimate(np.nan)
    point, low, high = (float(each[0]) for each in band([scores[None] for scores in tasks], statistic))
    # A run on its own is a sample of one, so its gap is listed for a gap.
    runs = tuple(statistic([np.concatenate(tasks)[:, None]])) if np.isnan(low) else ()
    return Estimate(point, low, high, runs)


def performance_profile(tasks: Tasks, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of runs above each threshold."""
    point, low, high = band(
        [(scores > thresholds[:, None]).astype(np.float32) for scores in map(measured, tasks)], task_mean
    )
    return point, low.clip(0, 1), high.clip(0, 1)


def _counts(indices: np.ndarray, runs: int) -> np.ndarray:
    """How often each run appears in each resample."""
    flat = indices + runs * np.arange(RESAMPLES)[:, None]
    return np.bincount(flat.ravel(), minlength=RESAMPLES * runs).reshape(RESAMPLES, runs)


@lru_cache(maxsize=4)
def _iqm_weights(runs: int) -> np.ndarray:
    kept = np.sort(_indices(runs, 0), axis=-1)[:, runs // 4 : runs - runs // 4]
    return _counts(kept, runs).T / kept.shape[1]


def iqm_band(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`band` for one task. Once the runs are sorted, a resample's IQM is a weighted sum, so nothing else is."""
    if scores.shape[1] < ENOUGH_RUNS or not np.isfinite(scores).all():
        return band([scores])
    return iqm(scores), *_percentiles(np.sort(scores, axis=-1) @ _iqm_weights(scores.shape[1]))


def probability_of_improvement(ours: Tasks, theirs: Tasks) -> Estimate:
    """The chance that a run of ours beats one of theirs, ties counting half, averaged over tasks."""
    points, resampled = [], []
    pairs = list(zip(map(measured, ours), map(measured, theirs), strict=True))
    fewest = min(len(scores) for pair in pairs for scores in pair)
    if fewest == 0:
        return Estimate(np.nan)
    for task, (x, y) in enumerate(pairs):
        below, not_above = (np.searchsorted(np.sort(y), x, side) for side in ("left", "right"))
        points.append((below + not_above).mean() / (2 * len(y)))
        running = np.pad(_counts(_indices(len(y), 2 * task + 1), len(y)).cumsum(axis=1), [(0, 0), (1, 0)])
        wins = _counts(_indices(len(x), 2 * task), len(x)) * (running[:, below] + running[:, not_above])
        resampled.append(wins.sum(axis=1) / (2 * len(x) * len(y)))
    low, high = _percentiles(np.mean(resampled, axis=0) if fewest >= MIN_RUNS else np.full(RESAMPLES, np.nan))
    low, high = np.clip(_widened(np.mean(points), low, high, [max(fewest, 2)] * len(pairs)), 0, 1)
    return Estimate(float(np.mean(points)), float(low), float(high))
