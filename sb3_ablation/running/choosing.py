"""Choose each variant's setting from its stored search, reading one trial at a time."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np

from sb3_ablation.analysis.choice import FAILED, Scorer, choose, groups_of, judged, scorer
from sb3_ablation.analysis.named_scores import named_score
from sb3_ablation.grids.loading import Grid
from sb3_ablation.grids.variants import Variant
from sb3_ablation.results.format import Trial

Stored = Callable[[Variant, int], Trial | None]


def _analysis(grid: Grid, variant: Variant) -> dict[str, Any]:
    return grid.analysis.model_dump(exclude_none=True) | variant.analysis


def scorer_of(grid: Grid, variant: Variant) -> Scorer:
    return scorer(grid.tuning.score, variant.settings.model_dump(mode="json"), _analysis(grid, variant))


def refuse_unknown_score(grid: Grid, variant: Variant) -> None:
    """Which values are logged is known only after training."""
    analysis = _analysis(grid, variant)
    if (name := analysis.get("score")) and not (
        name.startswith("final_") and (variant.settings.validation.probes or variant.settings.callbacks)
    ):
        named_score(name, variant.settings.model_dump(mode="json"), analysis, "analysis.score")


def _outcomes(grid: Grid, variant: Variant, stored: Stored, failed: Container[str]) -> np.ndarray | None:
    """None if a run is neither stored nor known to have failed."""
    rows: dict[str, list[tuple[float, int]]] = {}
    for candidate in variant.candidates:
        if candidate.key not in rows:
            score, rows[candidate.key] = scorer_of(grid, candidate), []
            for seed in grid.search_seeds:
                if (trial := stored(candidate, seed)) is None and candidate.trial_id(seed) not in failed:
                    return None
                rows[candidate.key].append(FAILED if trial is None else judged(trial, score))
    return np.array([rows[each.key] for each in variant.candidates])


def make_choices(grid: Grid, stored: Stored, failed: Container[str]) -> dict[int, int]:
    """By the variant's place in the grid. One whose search is incomplete, or failed throughout, has none."""
    choices: dict[int, int] = {}
    names = {place: each.names[0] for place, each in enumerate(grid.variants) if each.candidates}
    for places in groups_of(names, grid.tuning.per_env):
        outcomes = [_outcomes(grid, grid.variants[place], stored, failed) for place in places]
        complete = [each for each in outcomes if each is not None]
        if len(complete) == len(places) and (chosen := choose(complete)) is not None:
            choices |= dict.fromkeys(places, chosen)
    return choices
