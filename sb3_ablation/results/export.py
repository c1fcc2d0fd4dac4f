"""Results as a tidy table, and as CSV."""

from itertools import groupby
from typing import Any, TextIO

import numpy as np
import pandas as pd

from sb3_ablation.grids.schema import path_of
from sb3_ablation.plain_data import show
from sb3_ablation.results.loading import Results, VariantRuns

_FIRST = ["env", "variant", "seed", "episode", "step", "updates", "return", "max_q"]


def as_csv_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
        else value
    )


def _setting(variant: VariantRuns, key: str) -> Any:
    """A swept key's value, also for a variant from a grid that did not sweep it. Empty if it has none."""
    value: Any = variant.settings
    for part in path_of(key):
        value = value.get(part, "") if isinstance(value, dict) else ""
    value = next((cell[key] for cell in variant.entry.cells if key in cell), value)
    return value if isinstance(value, int | float) else show(value)


def _as_frame(records: np.ndarray, nan_as_text: bool) -> pd.DataFrame:
    """NaN becomes text before frames are joined, which fills the columns that one lacks with NaN too."""
    frame = pd.DataFrame(records)
    return frame.astype(object).where(frame.notna(), "nan") if nan_as_text and frame.isna().any(axis=None) else frame


def _frame(variant: VariantRuns, swept_keys: list[str], nan_as_text: bool) -> pd.DataFrame:
    trials = [trial for trial in variant.trials if len(trial.validations)]
    alike = groupby((trial.validations for trial in trials), lambda records: records.dtype)  # a later format has more
    frame = pd.concat([_as_frame(np.concatenate(list(each)), nan_as_text) for _, each in alike], ignore_index=True)
    swept = {key: _setting(variant, key) for key in swept_keys}
    seeds = np.repeat([trial.seed for trial in trials], [len(trial.validations) for trial in trials])
    epsilon = variant.settings["validation"]["epsilon"]
    return frame.assign(env=variant.env, variant=variant.label, seed=seeds, validation_epsilon=epsilon, **swept)


def tidy_frame(results: Results, nan_as_text: bool = False) -> pd.DataFrame:
    cells = (cell for manifest in results.manifests for entry in manifest.variants[:1] for cell in entry.cells)
    swept = list(dict.fromkeys(key for cell in cells for key in cell if key != "variant"))
    frames = [
        _frame(each, swept, nan_as_text)
        for each in results.variants
        if any(len(trial.validations) for trial in each.trials)
    ]
    frame = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    return frame.reindex(columns=list(dict.fromkeys([*_FIRST, *swept, *frame.columns])))


def write_csv(results: Results, file: TextIO) -> None:
    """A Q-value that is not a number is written as `nan`; an empty cell was not measured."""
    frame = tidy_frame(results, nan_as_text=True)
    for name in frame.select_dtypes(object):
        frame[name] = frame[name].map(as_csv_text)
    frame.to_csv(file, index=False, lineterminator="\n")
