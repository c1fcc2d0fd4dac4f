"""Runs as they stood at a smaller budget."""

from collections import Counter
from dataclasses import replace

import numpy as np

from sb3_ablation.analysis.scores import LAST_VALIDATIONS, Interpolated, column, mean
from sb3_ablation.errors import InputError
from sb3_ablation.results.format import Trial
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.settings import VALIDATIONS_BY_DEFAULT


def _shortened(trial: Trial, unit: str, budget: int, interpolates: bool) -> Trial:
    positions = column(trial.validations, unit.removesuffix("s"))
    records = trial.validations[positions <= budget] if len(positions) else trial.validations
    training = trial.training[:budget] if unit == "episodes" else trial.training[trial.training["step"] <= budget]
    totals = {"episodes": len(training), "steps": budget if unit == "steps" else int(training["step"][-1:].sum())}
    if "updates" in trial.totals and len(trial.validations):
        totals["updates"] = round(np.interp(totals["steps"], trial.validations["step"], trial.validations["updates"]))
    # The saved agents are those of the whole run.
    evaluations = trial.evaluations[: 0 if trial.totals[unit] > budget else None]
    settings = trial.settings | {"episodes": None, "steps": None, unit: budget}
    cut = replace(
        trial, validations=records, training=training, totals=totals, evaluations=evaluations, settings=settings
    )
    if not interpolates or not len(positions):
        return cut
    places = budget * (1 - np.arange(LAST_VALIDATIONS) / VALIDATIONS_BY_DEFAULT)
    return Interpolated(
        **vars(cut), final_return=mean(np.interp(places, positions, column(trial.validations, "return")))
    )


def uneven_envs(variants: list[VariantRuns], unit: str) -> set[str]:
    """Those whose runs validate at different places, so that their last five would span different windows."""
    schedules = {(each.env, each.validation_interval if each.settings.get(unit) else None) for each in variants}
    counts = Counter(env for env, _ in schedules)
    return {env for env, every in schedules if counts[env] > 1 or not every}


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
        if any(
            len(positions := column(trial.validations, unit[:-1])) and not any((positions > 0) & (positions <= budget))
            for trial in each.trials
        ):
            raise InputError(
                f"{unit}: a run of {each.label} on {each.env} was not validated by {budget:,}. Raise the budget."
            )
    uneven = uneven_envs(variants, unit)

    def cut(variant: VariantRuns) -> VariantRuns:
        trials = [_shortened(trial, unit, budget, variant.env in uneven) for trial in variant.trials]
        search = variant.search and replace(variant.search, shared=cut(variant.search.shared))
        return replace(variant, trials=trials, search=search)

    return list(map(cut, variants))
