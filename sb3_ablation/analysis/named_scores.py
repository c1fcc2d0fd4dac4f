"""The scores that a search, a report and a table of runs know by name, and the user's own."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_ablation.analysis import scores
from sb3_ablation.analysis.tasks import q_range_of, threshold_of
from sb3_ablation.errors import InputError, suggestion
from sb3_ablation.results.format import Trial
from sb3_ablation.settings import is_extra

if TYPE_CHECKING:
    import pandas as pd

FINAL_RETURN, AREA, TRAINING_RETURN, PEAK_Q = "final_return", "area_under_curve", "training_return", "peak_q"
_NEEDS = {"steps_to_threshold": "threshold", "overshoot": "reward_range"}


@dataclass(frozen=True)
class Score:
    name: str
    title: str
    definition: str
    of: Callable[[Trial], float]
    is_return: bool = False
    at: Callable[..., float] | None = None  # what a run would have scored, had it ended at a `step`

    def remembered(self) -> "Score":
        """It scores each trial once."""
        values: dict[str, float] = {}

        def of(trial: Trial) -> float:
            if trial.id not in values:
                values[trial.id] = self.of(trial)
            return values[trial.id]

        return replace(self, of=of)


def _overshoot(analysis: Mapping[str, Any], trial: Trial) -> float:
    feasible = q_range_of(trial.settings, analysis)
    return math.nan if feasible is None else scores.overshoot(trial, *feasible).size


def built_in_scores(settings: Mapping[str, Any], analysis: Mapping[str, Any]) -> dict[str, Score]:
    """Those that can be had on this environment."""
    episodes = analysis.get("training_episodes") or scores.LAST_TRAINING_EPISODES
    training = partial(scores.training_return_at, episodes=episodes)
    found = [
        Score(
            FINAL_RETURN,
            "final return",
            "the mean return of a run's last five validations",
            scores.final_return,
            True,
            scores.validation_return_at,
        ),
        Score(
            AREA, "area under the curve", "the mean validation return over the budget", scores.area_under_curve, True
        ),
        Score(
            "best_snapshot_return",
            "best snapshot's return",
            "the return, on fresh episodes, of the weights that validated best",
            scores.best_snapshot_return,
            True,
        ),
        Score(
            "greedy_return", "greedy return", "the final agent's return with no exploration", scores.greedy_return, True
        ),
        Score(
            TRAINING_RETURN,
            "training return",
            f"the mean return of a run's last {episodes:,} training episodes",
            training,
            True,
            training,
        ),
        Score(
            PEAK_Q,
            "peak Q",
            "the largest Q-value in any validation once updates had begun",
            scores.peak_q,
            at=scores.peak_q,
        ),
        Score(
            "q_error",
            "error of Q",
            "the Q of an episode's first step less the discounted return that followed, in the last five validations",
            scores.final_q_error,
        ),
    ]
    if q_range_of(settings, analysis) is not None:
        definition = "the furthest that Q went outside its feasible range"
        found.append(Score("overshoot", "overshoot of Q", definition, partial(_overshoot, analysis)))
    if (threshold := threshold_of(settings, analysis)) is not None:
        steps = partial(scores.steps_to_threshold, threshold=threshold)
        definition = "the step of the first validation that reached the environment's threshold"
        found.append(Score("steps_to_threshold", "number of steps to the threshold", definition, steps))
    return {each.name: each for each in found}


def probe_scores(trials: Iterable[Trial]) -> dict[str, Score]:
    """One for each probe and logged value."""
    kinds = dict.fromkeys(trial.validations.dtype for trial in trials)
    return {
        f"final_{name}": Score(
            f"final_{name}",
            f"final {name}",
            f"the mean of {name} over a run's last five validations",
            partial(scores.final_extra, name=name),
        )
        for kind in kinds
        for name in kind.names or ()
        if is_extra(name)
    }


def named_score(
    name: str, settings: Mapping[str, Any], analysis: Mapping[str, Any], key: str, trials: Iterable[Trial] = ()
) -> Score:
    """`key` is where the user gave the name. The `trials` add their probes to the choice."""
    known = probe_scores(trials) | built_in_scores(settings, analysis)
    if name in known:
        return known[name]
    if name in _NEEDS:
        raise InputError(f"{key}: {name} needs analysis.{_NEEDS[name]} for {settings['env']}.")
    names = list(known | _NEEDS)
    raise InputError(f"{key}: {name} is unknown.{suggestion(name, names)} The scores are {', '.join(names)}.")


class Run:
    """What a score of the user's is given: one run, with a row for each validation and each training episode."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self.seed, self.settings = trial, trial.seed, trial.settings

    @cached_property
    def validations(self) -> "pd.DataFrame":
        return _frame(self._trial.validations)

    @cached_property
    def training(self) -> "pd.DataFrame":
        return _frame(self._trial.training)


def _frame(records: np.ndarray) -> "pd.DataFrame":
    import pandas as pd  # `run` imports this module, and should not wait for pandas

    return pd.DataFrame(records.copy())


def own_score(function: Callable[[Run], float]) -> Score:
    name = getattr(function, "__name__", "").replace("<lambda>", "") or "own_score"

    def of(trial: Trial) -> float:
        if not isinstance(value := function(Run(trial)), Real | np.bool_):
            raise InputError(f"score: your function should return one number (got a {type(value).__name__}).")
        return float(value)

    about = (inspect.getdoc(function) or "").partition("\n")[0].rstrip(".") if inspect.isfunction(function) else ""
    return Score(name, name.replace("_", " "), about[:1].lower() + about[1:] or "a function of our own", of)
