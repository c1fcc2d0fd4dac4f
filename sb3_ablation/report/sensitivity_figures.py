"""A panel for each searched key: the score of the candidates against its value."""

import math
import textwrap
from functools import partial
from typing import Any

import numpy as np
from matplotlib.ticker import NullLocator
from matplotlib.transforms import ScaledTranslation

from sb3_ablation.analysis.sensitivity import Sensitivity
from sb3_ablation.grids.variants import Labels, switch_name
from sb3_ablation.plain_data import show
from sb3_ablation.report.canvas import Limits, set_ticks
from sb3_ablation.report.curve_figures import MOST_MULTIPLES, MOST_OVERLAID
from sb3_ablation.report.document import Pane, Picture, in_rows
from sb3_ablation.report.looks import Looks

_MOST_PANELS = 3
_CAPTION = (
    "Each candidate's mean on the search seeds, with its 95% interval. A ring marks the choice. A line joins the "
    "candidates that differ from it in this key alone; where there are none, every candidate is a point. Variants "
    "are set slightly apart."
)


def _positions(axes: Any, values: list[Any]) -> dict[str, float]:
    """Set up the x axis for a key's values, and give the place of each."""
    distinct = {show(value): value for value in values}
    if not all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        axes.set_xticks(range(len(distinct)), [textwrap.fill(each, 14) for each in distinct], parse_math=False)
        axes.set_xlim(-0.5, len(distinct) - 0.5)
        return {text: place for place, text in enumerate(distinct)}
    if min(values) > 0 and max(values) >= 10 * min(values):
        axes.set_xscale("log")
        if len(distinct) <= 8:
            ticks = sorted(distinct.values())
            labels = [f"{value:g}" for value in ticks]
            every = math.ceil(len(labels) * (max(map(len, labels)) + 2) / (4.5 * max(axes.xaxis.get_tick_space(), 1)))
            axes.set_xticks(
                ticks, [each * (place % every == 0) for place, each in enumerate(labels)]
            )  # or they overlap
            axes.xaxis.set_minor_locator(NullLocator())
    else:
        set_ticks(axes.xaxis)
    return distinct


def _draw(key: str, members: list[Sensitivity], looks: Looks, limits: Limits, axes: Any) -> None:
    limits.apply(axes, "y")
    places = _positions(axes, [candidate.entry.tuned[key] for each in members for candidate in each.search.candidates])
    for rank, found in enumerate(members):
        line = found.along(key)
        x = {index: places[show(found.search.candidates[index].entry.tuned[key])] for index in range(len(found.scores))}
        shown = sorted(line if len(line) > 1 else found.distinct, key=x.__getitem__)
        value, low, high = np.array([found.scores[index][:3] for index in shown]).T
        # Shifted by a few points, so that the intervals do not hide each other.
        shift = ScaledTranslation(3 * (rank - (len(members) - 1) / 2) / 72, 0, axes.figure.dpi_scale_trans)
        look = looks[found.variant.label]
        style = {"color": look.colour, "transform": axes.transData + shift}
        at = [x[index] for index in shown]
        axes.update_datalim([(each, 0) for each in at], updatey=False)
        axes.plot(
            at, value, marker="o", linestyle=look.dashes if len(line) > 1 else "", markersize=3, linewidth=1.3, **style
        )
        axes.vlines(at, low, high, linewidth=1, **style)
        axes.plot(
            x[found.chosen],
            found.scores[found.chosen].value,
            "o",
            markersize=9,
            markerfacecolor="none",
            clip_on=False,
            **style,
        )
    axes.set_xmargin(0.12)
    axes.autoscale_view(scaley=False)


def sensitivity_pictures(
    name: str, searches: list[Sensitivity], looks: Looks, labels: Labels, where: str, y_label: str
) -> list[Picture]:
    if len(searches) > MOST_MULTIPLES:
        return []
    limits, panes = Limits([estimate[:3] for each in searches for estimate in each.scores]), []
    for key in dict.fromkeys(key for each in searches for key in each.search.over):
        by_title: dict[str, list[Sensitivity]] = {}
        for each in (each for each in searches if key in each.search.over):
            look = looks[each.variant.label]
            by_title.setdefault(
                ", ".join(filter(None, [where, look.panel])) if look.key else each.variant.label, []
            ).append(each)
        for title, members in (
            (title, row) for title, each in by_title.items() for row in in_rows(each, MOST_OVERLAID)
        ):
            legend = [(look.key, look.line) for each in members if (look := looks[each.variant.label]).key]
            panes.append(
                Pane(partial(_draw, key, members, looks, limits), title, switch_name(key, labels), y_label, key=legend)
            )
    return [Picture(name, _CAPTION, in_rows(panes, _MOST_PANELS))]
