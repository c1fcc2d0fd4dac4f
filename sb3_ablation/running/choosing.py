"""Choose each variant's setting from its stored search, reading one trial at a time."""

from collections.abc import Callable, Container

import numpy as np

from sb3_ablation.analysis.choice import FAILED, Scorer, choose, groups_of, judged, scorer
from sb3_ablation.grids.loading import Grid
from sb3_ablation.grids.variants import Variant
from sb3_ablation.results.format import Trial

Stored = Callable[[Variant, int], Trial | None]


def scorer_of(grid: Grid, variant: Variant) -> Scorer:
    analysis = grid.analysis.model_dump(exclude_none=True) | variant.analysis
    return scorer(grid.tuning.score, variant.settings.model_dump(mode="json"), analysis)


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
