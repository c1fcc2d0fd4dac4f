"""`analyse`: what a report shows, as DataFrames and figures. `write_report` only saves it.

pandas and matplotlib are imported when first needed, since together they take longer than most analyses.
"""

import html
import re
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from sb3_ablation.analysis.selection import Names
from sb3_ablation.analysis.style import GivenStyle
from sb3_ablation.analysis.view import GivenScore, View
from sb3_ablation.errors import InputError, suggestion
from sb3_ablation.parsing import as_list
from sb3_ablation.report.document import Block, Picture, Table
from sb3_ablation.report.findings import Finding, findings_of
from sb3_ablation.report.folders import default_folder
from sb3_ablation.report.methods import methods_paragraph
from sb3_ablation.results.loading import Results, load_results

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

PAGE_WIDTH = 9.0
_INCHES = {"in": 1, "": 1, "cm": 1 / 2.54, "mm": 1 / 25.4, "pt": 1 / 72.27}  # TeX's point, as \the\columnwidth gives it
_Named = TypeVar("_Named")
Source = Results | str | PathLike[str]


def inches(width: float | str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(in|cm|mm|pt|)", str(width).strip().lower())
    if not found or not 2 <= (length := float(found[1]) * _INCHES[found[2]]) <= 20:
        raise InputError(f"width: should be from 2in to 20in, as in 3.25in, 8.3cm or 234pt (got {width}).")
    return length


def _one_of(named: Mapping[str, _Named], name: str) -> _Named:
    if name not in named:
        raise InputError(f"{name}: is not here.{suggestion(name, named)} There are: {', '.join(named)}.")
    return named[name]


class Analysis:
    """Made by `analyse`. Each part is computed when it is first asked for."""

    def __init__(self, view: View, options: list[str]) -> None:
        self._view, self._options = view, options

    @cached_property
    def _findings(self) -> tuple[list[Finding], list[Finding]]:
        return findings_of(self._view)

    @cached_property
    def _blocks(self) -> list[Block]:
        from sb3_ablation.report.composing import compose

        return compose(self._view, *self._findings, self._options)

    @cached_property
    def _pictures(self) -> dict[str, Picture]:
        return {each.name: each for each in self._blocks if isinstance(each, Picture)}

    @property
    def findings(self) -> list[str]:
        """The sentences of the report's first screen."""
        return [each.text for each in self._findings[0]]

    @cached_property
    def methods(self) -> str:
        """A paragraph on what was run."""
        return methods_paragraph(self._view)

    @cached_property
    def scores(self) -> "pd.DataFrame":
        """A row for each run: every score, what it took, its arm and its settings."""
        from sb3_ablation.analysis.frames import scores_frame

        return scores_frame(self._view)

    @cached_property
    def effects(self) -> "pd.DataFrame":
        """A row for each contrast, on each environment and pooled, with its interval and verdict."""
        return self.effects_on(self._view.score_name)

    def effects_on(self, score: str) -> "pd.DataFrame":
        """As `effects`, for another score."""
        from sb3_ablation.analysis.frames import all_effects, effects_frame

        return effects_frame(all_effects(self._view, score), score)

    def compare(self, ours: str, theirs: str) -> "pd.DataFrame":
        """As `effects`, for any two variants, or any two levels of one switch."""
        from sb3_ablation.analysis.frames import effects_frame

        return effects_frame(self._view.between(ours, theirs), self._view.score_name)

    def curves(self, metric: str = "return", against: str = "step") -> "pd.DataFrame":
        """A row for each point of each variant's curve. `metric` is a logged one, or "training"."""
        from sb3_ablation.analysis.frames import curves_frame

        return curves_frame(self._view, metric, against)

    @cached_property
    def tables(self) -> dict[str, "pd.DataFrame"]:
        """Each of the report's tables, by the name of its file."""
        import pandas as pd

        from sb3_ablation.report.formats import as_records

        tables = (each for each in self._blocks if isinstance(each, Table))
        return {each.name: pd.DataFrame(as_records(each)).infer_objects() for each in tables}

    @property
    def figure_names(self) -> list[str]:
        return list(self._pictures)

    def figure(self, name: str = "findings", width: float | str = PAGE_WIDTH) -> "Figure":
        """One of the report's figures, by the name of its file. A `width` with no unit is in inches."""
        from sb3_ablation.report.layout import figure_of

        length = inches(width)
        return figure_of(_one_of(self._pictures, name), length)

    def draw(self, name: str, axes: Any, panel: int | None = None, legend: bool = True) -> None:
        """Draw a figure on your Axes: one for each of its panels, or one for the panel of this number."""
        from sb3_ablation.report.layout import draw_on

        panes, targets = [pane for row in _one_of(self._pictures, name).panes for pane in row], np.ravel(axes)
        chosen = panes if panel is None else [pane for number, pane in enumerate(panes) if number == panel]
        if len(chosen) != len(targets):
            about = (", ".join(filter(None, [pane.title, pane.x_label])) for pane in panes)
            raise InputError(
                f"{name}: has {len(panes)} panel{'s' * (len(panes) > 1)}. Give that many Axes, or one and panel=N: "
                + "; ".join(f"{number} is {text}" for number, text in enumerate(about))
            )
        draw_on(list(targets), chosen, legend)

    def write_report(self, out: str | PathLike[str] | None = None, width: float | str = PAGE_WIDTH) -> Path:
        """Write report.html, report.md, figures and tables to `out`, which is reports/<grid> by default."""
        from sb3_ablation.report import writing

        length, results = inches(width), self._view.stored
        writing.prepare(folder := default_folder(results) if out is None else Path(out))
        return writing.write(folder, f"DQN ablation: {results.name}", self._blocks, self.methods, length)

    def _heading(self) -> str:
        runs = sum(len(each.trials) for each in self._view.results.variants)
        return f"Analysis of {self._view.stored.name}: {runs:,} runs, scored by {self._view.score_name}"

    def __repr__(self) -> str:
        return "\n- ".join([self._heading(), *self.findings])

    def _repr_html_(self) -> str:
        findings = "".join(f"<li>{html.escape(each)}</li>" for each in self.findings)
        effects = self.effects[["env", "contrast", "n", "estimate", "low", "high", "verdict"]]
        table = effects.to_html(index=False, max_rows=20, border=0, float_format="{:.3g}".format)
        return f"<p><b>{html.escape(self._heading())}</b></p><ul>{findings}</ul>{table}"


def analyse(
    results: Source = "results",
    *,
    variants: Names = None,
    envs: Names = None,
    steps: int | None = None,
    episodes: int | None = None,
    reference: str | None = None,
    score: GivenScore = None,
    margin: float | None = None,
    style: GivenStyle = None,
) -> Analysis:
    """Analyse loaded results, or a folder of them.

    :param variants: those to keep, each by its label, its arm or one of its levels, such as "C=50".
    :param envs: the environments to keep.
    :param steps: score the runs as they stood after so many steps; or give `episodes`.
    :param reference: the variant, arm or level that the others are compared with.
    :param score: a name, or a function that gives one number for a run.
    :param margin: the smallest difference in that score that matters.
    :param style: labels, order and colours, as a mapping or a file. They add to the folder's style.yaml.
    """
    given: dict[str, Any] = {"variants": variants, "envs": envs, "steps": steps, "episodes": episodes}
    given |= {"reference": reference, "score": score, "margin": margin, "style": style}
    view = View(results if isinstance(results, Results) else load_results(results), **given)
    options = [
        word
        for key, values in given.items()
        for value in as_list(values)
        if isinstance(value, str | int | float | PathLike)
        for word in ({"variants": "--variant", "envs": "--env"}.get(key, f"--{key}"), str(value))
    ]
    return Analysis(view, options)


def write_report(
    results: Source | Analysis = "results", out: str | PathLike[str] | None = None, width: float | str = PAGE_WIDTH
) -> Path:
    """Write report.html, report.md, figures and tables to `out`, which is reports/<grid> by default.

    Returns the path of the HTML page.
    """
    return (results if isinstance(results, Analysis) else analyse(results)).write_report(out, width)
