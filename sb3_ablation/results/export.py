"""Results as a tidy table, and as CSV."""

from itertools import groupby
from typing import Any, Protocol, TextIO

import numpy as np
import pandas as pd

from sb3_ablation.errors import InputError
from sb3_ablation.grids.schema import path_of
from sb3_ablation.grids.variants import COMPONENT
from sb3_ablation.plain_data import show
from sb3_ablation.results.format import Manifest
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.settings import is_extra

_FIRST = ["env", "variant", "seed", "episode", "step", "updates", "return", "max_q"]


class Results(Protocol):
    variants: list[VariantRuns]
    manifests: list[Manifest]


def as_csv_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
        else value
    )


def _setting(variant: VariantRuns, key: str) -> Any:
    """A swept or tuned key's value, also for a variant whose grid did not vary it. Empty if it has none."""
    value: Any = "" if key.startswith(COMPONENT) else variant.settings
    for part in path_of(key) if value else ():
        value = value.get(part, "") if isinstance(value, dict) else ""
    value = next((cell[key] for cell in [variant.entry.tuned, *variant.entry.cells] if key in cell), value)
    return value if isinstance(value, int | float) else show(value)


def _as_frame(records: np.ndarray, nan_as_text: bool) -> pd.DataFrame:
    """NaN becomes text before frames are joined, which fills the columns that one lacks with NaN too."""
    frame = pd.DataFrame(records)
    if not nan_as_text or not frame.isna().any(axis=None):
        return frame
    return frame.astype(object).where(frame.notna() | np.array(list(map(is_extra, frame.columns))), "nan")


def _frame(part: VariantRuns, variant: VariantRuns, keys: list[str], nan_as_text: bool) -> pd.DataFrame:
    trials = [trial for trial in part.trials if len(trial.validations)]
    alike = groupby((trial.validations for trial in trials), lambda records: records.dtype)  # a later format has more
    frame = pd.concat([_as_frame(np.concatenate(list(each)), nan_as_text) for _, each in alike], ignore_index=True)
    columns = {key.removeprefix(COMPONENT): _setting(part, key) for key in keys}
    if variant.search is not None and part in variant.search.candidates:
        columns["chosen"] = variant.search.chosen is not None and part.entry.key == variant.entry.key
    seeds = np.repeat([trial.seed for trial in trials], [len(trial.validations) for trial in trials])
    epsilon = part.settings["validation"]["epsilon"]
    return frame.assign(env=variant.env, variant=variant.label, seed=seeds, validation_epsilon=epsilon, **columns)


def _parts(variant: VariantRuns, runs: str) -> list[VariantRuns]:
    if runs == "tuning":  # candidates that are the same algorithm share their runs
        candidates = variant.search.candidates if variant.search else []
        return list({each.entry.key: each for each in reversed(candidates)}.values())[::-1]
    return [variant.search.shared if runs == "shared" and variant.search else variant]


def tidy_frame(results: Results, runs: str = "reported", nan_as_text: bool = False) -> pd.DataFrame:
    if runs not in ("reported", "tuning", "shared"):
        raise InputError(f"runs: should be 'reported', 'tuning' or 'shared' (got {runs!r}).")
    tuned = [key for each in results.variants if each.search for key in each.search.over]
    if runs != "reported" and not tuned:
        raise InputError(f"--{runs}: these results have no search. Give the grid a `tune` key.")
    cells = (cell for manifest in results.manifests for entry in manifest.variants[:1] for cell in entry.cells)
    keys = list(dict.fromkeys([*(key for cell in cells for key in cell if key != "variant"), *tuned]))
    frames = [
        _frame(part, variant, keys, nan_as_text)
        for variant in results.variants
        for part in _parts(variant, runs)
        if any(len(trial.validations) for trial in part.trials)
    ]
    frame = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    return frame.reindex(
        columns=list(dict.fromkeys([*_FIRST, *(key.removeprefix(COMPONENT) for key in keys), *frame.columns]))
    )


def write_csv(results: Results, file: TextIO, runs: str = "reported") -> None:
    """A Q-value that is not a number is written as `nan`; an empty cell was not measured."""
    frame = tidy_frame(results, runs, nan_as_text=True)
    for name in frame.select_dtypes(object):
        frame[name] = frame[name].map(as_csv_text)
    frame.to_csv(file, index=False, header=[as_csv_text(name) for name in frame.columns], lineterminator="\n")
