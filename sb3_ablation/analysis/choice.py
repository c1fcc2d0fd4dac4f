"""The rule by which a search chooses a candidate. docs/tuning.md states it in words."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sb3_ablation.analysis import scores
from sb3_ablation.analysis.named_scores import named_score
from sb3_ablation.analysis.numbers import average
from sb3_ablation.results.format import Trial

_Key = TypeVar("_Key")
# A run's outcome is its score, with higher as better, and its state. A search's are (candidates, seeds, 2).
SOUND, DIVERGED, RAISED = 0, 1, 2
FAILED = (math.nan, RAISED)
_RESAMPLES = 2000


class Scorer(NamedTuple):
    of: Callable[[Trial], float]
    sign: int  # -1 where lower is better


def scorer(name: str, settings: Mapping[str, Any], analysis: Mapping[str, Any]) -> Scorer:
    score = named_score(name, settings, analysis, "tune.score")
    costs: dict[str, Callable[[Trial], float]] = {
        # A run that never gets there counts as twice its length.
        "steps_to_threshold": lambda trial: min(score.of(trial), 2 * trial.totals["steps"]),
        "q_error": lambda trial: abs(score.of(trial)),
    }
    return Scorer(costs.get(name, score.of), 1 if score.is_return else -1)


def judged(trial: Trial, score: Scorer) -> tuple[float, int]:
    value = score.sign * score.of(trial)
    return value, SOUND if math.isfinite(value) and scores.any_non_finite(trial) != 1 else DIVERGED


def groups_of(names: Mapping[_Key, str], per_env: bool) -> list[list[_Key]]:
    """The variants that share one choice: each alone, or all of one name."""
    groups: dict[object, list[_Key]] = {}
    for key, name in names.items():
        groups.setdefault(key if per_env else name, []).append(key)
    return list(groups.values())


def settled(outcomes: np.ndarray) -> np.ndarray:
    """The scores, with a diverged or failed run counted as the worst of the search."""
    values = outcomes[..., 0]
    finite = values[np.isfinite(values)]
    return np.where(outcomes[..., 1] == SOUND, values, finite.min() if len(finite) else 0.0)


def _ranked(values: np.ndarray) -> np.ndarray:
    """Each score as the share of its environment's search that it beats, with ties counting half."""
    ordered = np.sort(values, axis=None)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * values.size)


def merits(searches: Sequence[np.ndarray]) -> np.ndarray:
    """(3, candidates, seeds): what is compared, in order. Fewer failures, then the score, then fewer divergences."""
    values = (
        settled(searches[0]) if len(searches) == 1 else np.mean([_ranked(settled(each)) for each in searches], axis=0)
    )
    raised, diverged = (np.sum([each[..., 1] == state for each in searches], axis=0) for state in (RAISED, DIVERGED))
    return np.array([-raised, values, -diverged])


def _best(means: np.ndarray) -> np.ndarray:
    """Along the last axis, the first candidate that no other beats."""
    still_in = np.ones(means.shape[1:], bool)
    for merit in means:
        merit = np.where(still_in, merit, -np.inf)
        still_in &= np.isclose(merit, merit.max(axis=-1, keepdims=True), rtol=1e-12, atol=0)
    return still_in.argmax(axis=-1)


def choose(searches: Sequence[np.ndarray]) -> int | None:
    """From the outcomes on each environment that shares the choice. None if every run on one of them failed."""
    if any((each[..., 1] == RAISED).all() for each in searches):
        return None
    return int(_best(average(merits(searches))))


def choices_on_resamples(searches: Sequence[np.ndarray]) -> np.ndarray:
    """The candidate that each resample of the search seeds would choose."""
    seeds = searches[0].shape[1]
    shares = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), _RESAMPLES) / seeds
    return _best(shares @ merits(searches).transpose(0, 2, 1))
