"""Describe a grid, and the choices that its search has made, for its results folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sb3_ablation.grids.loading import Grid
from sb3_ablation.grids.search_space import Range
from sb3_ablation.grids.variants import Variant
from sb3_ablation.plain_data import as_data, as_json
from sb3_ablation.results.format import Manifest, SearchEntry, VariantEntry

# The index of the chosen candidate, by the variant's place in the grid.
Choices = Mapping[int, int]


def _entry(variant: Variant, seeds: Sequence[int]) -> VariantEntry:
    trials = [(seed, variant.trial_id(seed)) for seed in seeds]
    described = (
        variant.label,
        variant.key,
        variant.settings.model_dump(mode="json"),
        trials,
        variant.cells,
        variant.names,
    )
    return VariantEntry(*described, task=variant.task, analysis=variant.analysis, tuned=variant.tuned)


def _reported_entry(grid: Grid, variant: Variant, chosen: int | None) -> VariantEntry:
    shared = _entry(variant, grid.seeds)
    if not variant.candidates:
        return shared
    over = {
        key: axis.model_dump() if isinstance(axis, Range) else as_json(as_data(axis))
        for key, axis in variant.over.items()
    }
    search = SearchEntry(over, shared, [_entry(each, grid.search_seeds) for each in variant.candidates], chosen)
    entry = _entry(variant, []) if chosen is None else _entry(variant.candidates[chosen], grid.seeds)
    return replace(entry, search=search)


def manifest_of(grid: Grid, choices: Choices | None = None, inputs: Mapping[str, str] | None = None) -> Manifest:
    entries = [_reported_entry(grid, each, (choices or {}).get(place)) for place, each in enumerate(grid.variants)]
    analysis = grid.analysis.model_dump(exclude_none=True)
    tune = grid.tuning.model_dump(include={"score", "per_env"}) if grid.search_seeds else {}
    return Manifest(grid.name, grid.description, grid.command, analysis, entries, inputs=dict(inputs or {}), tune=tune)
