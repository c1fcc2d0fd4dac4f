"""Runs as they stood at a smaller budget."""

from collections import Counter
from dataclasses import replace

import numpy as np

from sb3_ablation.analysis.scores import LAST_VALIDATIONS
from sb3_ablation.errors import InputError
from sb3_ablation.results.format import Trial
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.settings import VALIDATIONS_BY_DEFAULT


def _evenly_ending(records: np.ndarray, column: str, budget: int) -> np.ndarray:
    """The last validations are interpolated at the same places for every run.

    Runs that validate by another unit have them at different places, and would be scored over different windows.
    """
    places = budget * (1 - np.arange(LAST_VALIDATIONS)[::-1] / VALIDATIONS_BY_DEFAULT)
    ending = np.zeros(LAST_VALIDATIONS, records.dtype)
    with np.errstate(invalid="ignore"):
        for name in records.dtype.names or ():
            values = np.interp(places, records[column], records[name])
            ending[name] = values.round() if records.dtype[name].kind == "i" else values
    return np.concatenate([records[records[column] < places[0]], ending])


def _shortened(trial: Trial, unit: str, budget: int, interpolates: bool) -> Trial:
    column, records = unit.removesuffix("s"), trial.validations
    if len(records) and column in (records.dtype.names or ()):
        records = _evenly_ending(records, column, budget) if interpolates else records[records[column] <= budget]
    training = trial.training[:budget] if unit == "episodes" else trial.training[trial.training["step"] <= budget]
    totals = {"episodes": len(training), "steps": budget if unit == "steps" else int(training["step"][-1:].sum())}
    if "updates" in trial.totals and len(trial.validations):
        totals["updates"] = round(np.interp(totals["steps"], trial.validations["step"], trial.validations["updates"]))
    # The saved agents are those of the whole run.
    evaluations = trial.evaluations[: 0 if trial.totals[unit] > budget else None]
    settings = trial.settings | {"episodes": None, "steps": None, unit: budget}
    return replace(
        trial, validations=records, training=training, totals=totals, evaluations=evaluations, settings=settings
    )


def _schedule(variant: VariantRuns, unit: str) -> float | None:
    """How often it validates, if that is by this unit."""
    budget = variant.settings.get(unit)
    return budget and (variant.settings["validation"].get("every") or budget / VALIDATIONS_BY_DEFAULT)


def shortened(variants: list[VariantRuns], unit: str, budget: int) -> list[VariantRuns]:
    """`unit` is steps or episodes. A search keeps its whole runs, since they made the choice."""
    if not isinstance(budget, int | float | np.integer) or isinstance(budget, bool) or not budget >= 1 or budget % 1:
        raise InputError(f"{unit}: should be a whole number from 1 (got {budget!r}).")
    budget = int(budget)
    for each in [*variants, *(variant.search.shared for variant in variants if variant.search)]:
        if (most := min((trial.totals[unit] for trial in each.trials), default=budget)) < budget:
            raise InputError(
                f"{unit}: a run of {each.label} on {each.env} has only {most:,}. Choose a smaller budget, or leave "
                "that variant or environment out."
            )

    schedules = {(each.env, _schedule(each, unit)) for each in variants}
    counts = Counter(env for env, _ in schedules)
    uneven = {env for env, every in schedules if counts[env] > 1 or not every or budget % every}

    def cut(variant: VariantRuns) -> VariantRuns:
        trials = [_shortened(trial, unit, budget, variant.env in uneven) for trial in variant.trials]
        search = variant.search and replace(variant.search, shared=cut(variant.search.shared))
        return replace(variant, trials=trials, search=search)

    return list(map(cut, variants))
