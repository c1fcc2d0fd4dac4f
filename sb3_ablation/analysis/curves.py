"""Learning curves over runs that validate at different steps and end at different times."""

from dataclasses import dataclass

import numpy as np

from sb3_ablation.analysis.bootstrap import band, iqm, iqm_band
from sb3_ablation.analysis.numbers import MIN_RUNS
from sb3_ablation.analysis.scores import LAST_TRAINING_EPISODES, column
from sb3_ablation.analysis.tasks import Task
from sb3_ablation.results.format import Trial
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.settings import is_extra

MOST_POINTS = 61
ALIGNMENT_RULE = (
    "At each position a run counts with its latest measurement. A run that has ended keeps its last one, so no run "
    "is dropped, and a curve goes on to the end of its variant's longest run."
)


@dataclass
class Curve:
    x: np.ndarray
    y: np.ndarray
    low: np.ndarray  # NaN where there is no interval
    high: np.ndarray
    runs: np.ndarray | None = None  # (points, runs), when they are too few for an interval
    median_end: float = np.inf  # past it, most runs only repeat their last value


def _series(trial: Trial, name: str, axis: str, window: int) -> tuple[np.ndarray, np.ndarray]:
    if name in (trial.validations.dtype.names or ()) and is_extra(name):
        readings = trial.validations[np.isfinite(trial.validations[name])]
        return readings[axis], readings[name]
    if name != "training":
        return column(trial.validations, axis), column(trial.validations, name)
    returns = column(trial.training, "return")
    episodes = np.arange(1, len(returns) + 1)
    sums = np.convolve(returns, np.ones(window))[: len(returns)] if len(returns) else returns
    return episodes if axis == "episode" else trial.training["step"], sums / np.minimum(episodes, window)


def _latest(positions: np.ndarray, values: np.ndarray, x: np.ndarray) -> np.ndarray:
    return values[np.searchsorted(positions, x, "right") - 1]


def aligned(
    variant: VariantRuns, name: str, axis: str, window: int = LAST_TRAINING_EPISODES
) -> tuple[np.ndarray, np.ndarray, float] | None:
    """Common positions, each run's value there by ALIGNMENT_RULE, and the median end; None if no run measured it."""
    series = [pair for trial in variant.trials if all(map(len, pair := _series(trial, name, axis, window)))]
    if not series:
        return None
    first = max(positions[0] for positions, _ in series)
    x = np.unique(np.concatenate([positions for positions, _ in series]))
    x = x[x >= first]
    if len(x) > MOST_POINTS and name == "training":  # short early episodes would take most of the points
        x = np.linspace(x[0], x[-1], MOST_POINTS)
    elif len(x) > MOST_POINTS:  # evenly by rank, so that a short early peak keeps its detail
        x = x[np.linspace(0, len(x) - 1, MOST_POINTS).round().astype(int)]
    table = np.stack([_latest(positions, values, x) for positions, values in series], axis=1).astype(float)
    return x, table, float(np.median([positions[-1] for positions, _ in series]))


def curve(
    variant: VariantRuns, name: str, axis: str, centre: str = "iqm", window: int = LAST_TRAINING_EPISODES
) -> Curve | None:
    """`centre` is "iqm", with a bootstrap band; "mean", with two standard errors; or "bare", the IQM alone."""
    if (found := aligned(variant, name, axis, window)) is None:
        return None
    x, values, median_end = found
    nothing, few = np.full(len(x), np.nan), values.shape[1] < MIN_RUNS
    with np.errstate(invalid="ignore"):
        if centre == "mean":
            y = values.mean(axis=1)
            reach = nothing if few else 2 * values.std(axis=1, ddof=1) / np.sqrt(values.shape[1])
            lines = y, y - reach, y + reach
        else:
            lines = iqm_band(values) if centre == "iqm" else (iqm(values), nothing, nothing)
    return Curve(x, *lines, values if few else None, median_end)


def sample_efficiency(members: list[tuple[Task, VariantRuns]]) -> Curve | None:
    """One variant's normalised IQM over all tasks, against the share of each task's budget."""
    shares, tasks = np.linspace(0, 1, 21), []
    for task, variant in members:
        if (found := aligned(variant, "return", "episode" if variant.settings.get("episodes") else "step")) is None:
            return None
        x, values, _ = found
        tasks.append(task.scale.normalised(_latest(x, values, np.maximum(shares * x[-1] + 1e-9, x[0]))))
    return Curve(shares, *band(tasks))
