"""Run a results folder's grid again with its stored modules, and compare the numbers. Nothing else runs stored code."""

import sys
import tempfile
from contextlib import chdir
from dataclasses import dataclass, field
from itertools import chain, count
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ablation.analysis.inference import location
from sb3_ablation.analysis.numbers import measured
from sb3_ablation.analysis.scores import final_return
from sb3_ablation.errors import InputError
from sb3_ablation.grids.loading import load_grid
from sb3_ablation.grids.variants import name_of
from sb3_ablation.inputs.own_code import apart_from_loaded_modules
from sb3_ablation.results.format import Trial
from sb3_ablation.results.loading import Results, load_results
from sb3_ablation.results.store import GRID_FILE, RECIPE, Store, planned_id_of
from sb3_ablation.running.recipes import lay_out
from sb3_ablation.running.run import run_grid

_UNFINISHED = ".unfinished-repeat"


@dataclass(repr=False)
class Repeat:
    folder: Path  # of the new results
    identical: int  # trials
    different: int
    absent: int  # stored ones that the repeat lacks, since they failed or its search chose otherwise
    notes: list[str] = field(default_factory=list)

    @property
    def matches(self) -> bool:
        return bool(self.identical) and not self.different and not self.absent

    def __repr__(self) -> str:
        verdict = f"The numbers match: all {self.identical:,} trials are identical."
        if not self.matches:
            counts = f"{self.identical:,} identical, {self.different:,} different, {self.absent:,} not repeated"
            verdict = f"The numbers do not match. Trials: {counts}."
        return "\n".join([verdict, *self.notes, f"The new results are in {self.folder}."])


def _trials(results: Results) -> dict[str, Trial]:
    return {
        planned_id_of(trial.id): trial for each in results.variants for part in each.parts() for trial in part.trials
    }


def _is_identical(old: Trial, new: Trial) -> bool:
    """In all that the old one measured. A later release may measure more."""
    pairs = [(getattr(old, name), getattr(new, name)) for name in ("validations", "training", "evaluations")]
    return all(
        name in (after.dtype.names or ()) and np.array_equal(before[name], after[name], equal_nan=name != "snapshot")
        for before, after in pairs
        for name in before.dtype.names or ()
    )


def _how_they_differ(old: Results, new: Results) -> list[str]:
    lines = []
    for before, after in zip(old.variants, new.variants, strict=False):
        scores = {trial.seed: final_return(trial) for trial in before.trials}
        changes = measured(np.array([final_return(each) - scores.get(each.seed, np.nan) for each in after.trials]))
        if after.entry.tuned != before.entry.tuned:
            choices = (name_of(each.entry.tuned) if each.entry.tuned else "nothing" for each in (before, after))
            lines.append("{} on {}: the search chose {}, and now {}.".format(before.label, before.env, *choices))
        if changes.any():
            lines.append(f"{before.label} on {before.env}: the mean final return changes by {location(changes)}.")
    before_versions, after_versions = (
        {pair for trial in _trials(each).values() for pair in trial.versions.items()} for each in (old, new)
    )
    if after_versions and (others := sorted(before_versions - after_versions)):
        lines.append(f"The stored run had other versions: {', '.join(map(' '.join, others))}.")
    lines += new.left_out()
    return [*lines, "Trials repeat exactly only with the same versions, on the same type of CPU."]


def _can_take(out: Path) -> bool:
    """Only an interrupted repeat is resumed."""
    return not Store(out).stored_ids or (out / _UNFINISHED).exists()


def repeat(
    folder: str | PathLike[str], out: str | PathLike[str] | None = None, *, seeds: int | None = None, **options: Any
) -> Repeat:
    """Train the grid of a results folder again into `out`, which is <folder>-repeat by default. Its stored code is run.

    :param seeds: repeat only so many of the reported seeds. A search is repeated whole.
    :param options: as for `run_grid`, such as `jobs`.
    """
    folder = Path(folder)
    Store(folder).manifest()
    if not (grid_file := (folder / RECIPE / GRID_FILE).resolve()).is_file():
        raise InputError(
            f"{folder}: has no {RECIPE}/{GRID_FILE}. Running its grid again stores that, and keeps its trials."
        )
    if seeds is not None and seeds < 1:
        raise InputError(f"seeds: should be at least 1 (got {seeds}).")
    if out is None:
        first = f"{folder.resolve() if folder.name in ('', '..') else folder}-repeat"
        out = next(filter(_can_take, map(Path, chain([first], (f"{first}-{number}" for number in count(2))))))
    if not _can_take(out := Path(out)) or out.resolve() == folder.resolve():
        raise InputError(
            f"{out}: holds results already, which would match without being trained. Choose another --out."
        )
    stored, marker = load_results(folder), out.resolve() / _UNFINISHED
    if not (old := _trials(stored)):
        raise InputError(f"{folder}: has no finished trial to compare with.")
    inputs = {name: digest for trial in old.values() for name, digest in trial.inputs.items()}
    with tempfile.TemporaryDirectory(prefix="sb3-ablation-") as scratch, apart_from_loaded_modules():
        sys.path[:0] = lay_out(folder, inputs, Path(scratch).resolve())
        with chdir(scratch):
            grid = load_grid(grid_file)
            skipped = set(grid.seeds[seeds:]) if seeds else set()
            grid = load_grid(grid_file, seeds=grid.seeds[:seeds]) if skipped else grid
            grid.name, grid.command = stored.manifests[0].name, ""
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
            run_grid(grid, marker.parent, **options)
            marker.unlink()
    new = _trials(repeated := load_results(out))
    outcomes = [
        _is_identical(trial, new[key]) if key in new else None
        for key, trial in old.items()
        if trial.seed not in skipped
    ]
    found = Repeat(out, outcomes.count(True), outcomes.count(False), outcomes.count(None))
    found.notes = [] if found.matches else _how_they_differ(stored, repeated)
    return found
