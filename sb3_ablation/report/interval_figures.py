"""A row for each variant or effect: its estimate, its interval and its runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sb3_ablation.analysis.numbers import Estimate
from sb3_ablation.report.canvas import BOUND_STYLE, Limits
from sb3_ablation.report.document import Pane, Picture

MOST_ROWS = 60
_MOST_DOTS = 100


@dataclass
class Column:
    x_label: str
    estimates: Sequence[Estimate]
    runs: Sequence[np.ndarray] = ()
    lines: Sequence[float] = ()
    can_explode: bool = False
    title: str = ""
    margin: float | None = None  # shaded on both sides of zero
    hollow: Sequence[bool] = ()
    limits: Limits | None = None  # if it shares them with others


def _draw(column: Column, colours: Sequence[str], axes: Any) -> None:
    points, places = np.array([estimate[:3] for estimate in column.estimates]), np.arange(len(colours))
    # Evenly spaced ranks keep the extremes and the shape of many runs.
    dots = [
        np.sort(runs)[np.linspace(0, len(runs) - 1, min(len(runs), _MOST_DOTS)).astype(int)] for runs in column.runs
    ]
    ordinary = max(map(abs, column.lines), default=0) or 100 if column.can_explode else None
    margins = [-column.margin, column.margin] if column.margin else []
    (column.limits or Limits([points, *dots, column.lines, margins], ordinary)).apply(axes, "x")
    if margins:
        axes.axvspan(*margins, color="#EDEDED", linewidth=0, zorder=0)
    for line in column.lines:
        axes.axvline(line, **BOUND_STYLE)
    for place, runs in enumerate(dots):
        heights = place + 0.6 * ((np.arange(len(runs)) * 0.618 + 0.5) % 1 - 0.5)
        axes.plot(runs, heights, ".", color=colours[place], alpha=0.3, markersize=3.5, markeredgewidth=0)
        if np.isinf(runs).any():
            axes.plot(axes.get_xlim()[1], place, "X", color=colours[place], clip_on=False)
    value, low, high = points.T
    axes.hlines(places, *np.clip([low, high], *axes.get_xlim()), colors=colours, linewidth=2)
    faces = np.where(column.hollow or False, "white", colours)
    axes.scatter(
        value,
        places,
        14 if dots else 20,
        faces.tolist(),
        edgecolors="black" if dots else colours,
        linewidths=0.8,
        zorder=3,
    )


def interval_panes(labels: Sequence[str], columns: Sequence[Column], colours: Sequence[str]) -> list[Pane]:
    return [
        Pane(partial(_draw, each, colours), each.title, each.x_label, rows=labels)
        for each in columns
        if not np.isnan([estimate.value for estimate in each.estimates]).all()
    ]


def interval_pictures(
    name: str, caption: str, labels: Sequence[str], columns: Sequence[Column], colours: Sequence[str]
) -> list[Picture]:
    panes = interval_panes(labels, columns, colours)
    return [Picture(name, caption, [panes])] if panes and len(labels) <= MOST_ROWS else []
