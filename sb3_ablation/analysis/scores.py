"""One number from one run. NaN means that it was not measured; a Q that is not finite scores infinity."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sb3_ablation.analysis.numbers import average
from sb3_ablation.results.format import Trial

LAST_VALIDATIONS = 5
LAST_TRAINING_EPISODES = 10
_LOWEST_IS_WORST = ("return", "min_q", "min_acted_q")


def column(records: np.ndarray, name: str) -> np.ndarray:
    """A column with non-finite values ranked: a Q beyond every number, a NaN return below. Empty if it is absent."""
    if name == "q_error":
        with np.errstate(invalid="ignore"):
            values = column(records, "start_q") - column(records, "discounted_return")
    else:
        values = records[name] if name in (records.dtype.names or ()) else np.empty(0)
    finite = np.isfinite(values)
    if finite.all():
        return values
    return np.where(
        finite | ((values > 0) & (name == "return")), values, -np.inf if name in _LOWEST_IS_WORST else np.inf
    )


def mean(values: np.ndarray) -> float:
    return float(average(values)) if len(values) else math.nan


def _last(records: np.ndarray) -> np.ndarray:
    """The last few validations. The untrained network's is never one of them, however few there are."""
    if len(records) > 1 and "step" in (records.dtype.names or ()) and records["step"][0] == 0:
        records = records[1:]
    return records[-LAST_VALIDATIONS:]


def final(trial: Trial, name: str) -> float:
    return mean(column(_last(trial.validations), name))


def final_extra(trial: Trial, name: str) -> float:
    """A probe or a logged value, over those of the last validations that have it."""
    values = _last(trial.validations)[name] if name in (trial.validations.dtype.names or ()) else np.empty(0)
    return mean(values[~np.isnan(values)])


def untrained_return(trial: Trial) -> float:
    return mean(column(trial.validations, "return")[:1][column(trial.validations, "step")[:1] == 0])


@dataclass(repr=False)
class Interpolated(Trial):
    """A run that was cut short where its validations cannot be set beside the others'."""

    final_return: float = math.nan


def final_return(trial: Trial) -> float:
    return trial.final_return if isinstance(trial, Interpolated) else final(trial, "return")


def q_readings(trial: Trial) -> np.ndarray:
    """The validations; or, for a run from the RL Zoo, which logs no Q, the evaluations of its saved agents."""
    return trial.validations if "max_q" in (trial.validations.dtype.names or ()) else trial.evaluations


def trained_q_readings(trial: Trial) -> np.ndarray:
    """Random initial weights say nothing about a variant."""
    readings = q_readings(trial)
    return readings[readings["updates"] > 0] if readings is trial.validations else readings


def _readings_for_peak(trial: Trial) -> np.ndarray:
    """Where Q falls from the untrained network's, the first readings are that network's too, unless it rose first."""
    readings, trained = q_readings(trial), trained_q_readings(trial)
    if not 0 < len(trained) < len(readings):
        return trained
    with np.errstate(invalid="ignore"):
        fall = column(readings, "max_q")[0] - column(trained, "max_q")
        usual = np.median(fall)
        return trained[np.argmax((fall >= usual / 2) | (fall < -usual / 10)) :] if usual > 0 else trained


def _lowest_q(readings: np.ndarray) -> np.ndarray:
    """Of the actions that the agent prefers, since a mask may give others any value. Format 1 has only all actions'."""
    return column(readings, "min_acted_q" if "min_acted_q" in (readings.dtype.names or ()) else "min_q")


def peak_q(trial: Trial, step: float = math.inf) -> float:
    readings = _readings_for_peak(trial)
    values = column(readings if step == math.inf else readings[readings["step"] <= step], "max_q")
    return float(values.max()) if len(values) else math.nan


def any_non_finite(trial: Trial) -> float:
    """1 if a Q-value was ever infinite or NaN, else 0."""
    values = np.concatenate([column(q_readings(trial), "max_q"), _lowest_q(q_readings(trial))])
    return float(np.isinf(values).any()) if len(values) else math.nan


def final_q_error(trial: Trial) -> float:
    """The Q of an episode's first step, less the discounted return that followed."""
    return mean(column(_last(q_readings(trial)), "q_error"))


def area_under_curve(trial: Trial) -> float:
    """The mean validation return over the budget, by the trapezoid rule in the budget's unit."""
    returns = column(trial.validations, "return")
    positions = column(trial.validations, "episode" if trial.settings.get("episodes") else "step")
    if len(returns) < 2 or positions[-1] == positions[0]:
        return mean(returns)
    with np.errstate(invalid="ignore"):
        return float((returns[1:] / 2 + returns[:-1] / 2) @ (np.diff(positions) / (positions[-1] - positions[0])))


def steps_to_threshold(trial: Trial, threshold: float) -> float:
    """The step of the first validation after training began that reached the threshold; infinity if none did."""
    returns, steps = column(trial.validations, "return"), column(trial.validations, "step")
    if not len(returns):
        return math.nan
    reached = steps[(returns >= threshold) & (steps > 0)]
    return float(reached[0]) if len(reached) else math.inf


def _evaluated(trial: Trial, snapshot: str) -> float:
    returns = column(trial.evaluations, "return")
    return mean(returns[trial.evaluations["snapshot"] == snapshot]) if len(returns) else math.nan


def best_snapshot_return(trial: Trial) -> float:
    return _evaluated(trial, "best")


def greedy_return(trial: Trial) -> float:
    """The final agent's greedy return. An imported run with no weights has its last evaluation, which is greedy."""
    fresh = _evaluated(trial, "final")
    if math.isnan(fresh) and trial.settings["validation"]["epsilon"] == 0:
        return mean(column(trial.validations, "return")[-1:])
    return fresh


def validation_return_at(trial: Trial, step: float) -> float:
    """Interpolated, since the latest validation would hold back a run that validates seldom."""
    steps, returns = column(trial.validations, "step"), column(trial.validations, "return")
    return float(np.interp(step, steps, returns, left=math.nan)) if len(returns) else math.nan


def training_return_at(trial: Trial, step: float = math.inf, episodes: int = LAST_TRAINING_EPISODES) -> float:
    return mean(column(trial.training, "return")[trial.training["step"] <= step][-episodes:])


class Overshoot(NamedTuple):
    size: float  # how far Q went outside its feasible range
    onset_step: float  # of the first validation past the margin; NaN if none was
    duration: float  # the share of validations past the margin


def overshoot(trial: Trial, low: float, high: float, margin: float) -> Overshoot:
    readings = trained_q_readings(trial)
    outside = np.maximum(np.maximum(column(readings, "max_q") - high, low - _lowest_q(readings)), 0)
    if not len(outside):
        return Overshoot(math.nan, math.nan, math.nan)
    if "step" not in (readings.dtype.names or ()):
        return Overshoot(float(outside.max()), math.nan, math.nan)
    past = outside > margin
    return Overshoot(float(outside.max()), float(readings["step"][past][0]) if past.any() else math.nan, mean(past))
