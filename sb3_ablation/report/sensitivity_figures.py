"""A panel for each searched key: the score of the candidates against its value."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator
from matplotlib.transforms import ScaledTranslation

from sb3_ablation.analysis.sensitivity import Sensitivity
from sb3_ablation.grids.variants import short_name
from sb3_ablation.plain_data import show
from sb3_ablation.report.canvas import PALETTE, Scale, as_picture, new_figure, set_ticks, wrapped
from sb3_ablation.report.curve_figures import MOST_MULTIPLES, in_rows
from sb3_ablation.report.document import Picture

_MOST_PANELS = 3
_CAPTION = (
    "Each candidate's mean on the search seeds, with its 95% interval. A ring marks the choice. A line joins the "
    "candidates that differ from it in this key alone; where there are none, every candidate is a point."
)


def _positions(axes: Any, values: list[Any]) -> dict[str, float]:
    """Set up the x axis for a key's values, and give the place of each."""
    distinct = {show(value): value for value in values}
    if not all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        axes.set_xticks(range(len(distinct)), [wrapped(each, 14) for each in distinct])
        axes.set_xlim(-0.5, len(distinct) - 0.5)
        return {text: place for place, text in enumerate(distinct)}
    if min(values) > 0 and max(values) >= 10 * min(values):
        axes.set_xscale("log")
        if len(distinct) <= 8:
            ticks = sorted(distinct.values())
            labels = [f"{value:g}" for value in ticks]
            if len("".join(labels)) > 36:  # they would overlap
                labels[1::2] = [""] * (len(labels) // 2)
            axes.set_xticks(ticks, labels, fontsize=8)
            axes.xaxis.set_minor_locator(NullLocator())
    else:
        set_ticks(axes.xaxis)
    return distinct


def _draw(axes: Any, key: str, members: list[Sensitivity], colours: Mapping[str, str]) -> None:
    members = [each for each in members if key in each.search.over]
    if not members:
        axes.remove()
        return
    places = _positions(axes, [candidate.entry.tuned[key] for each in members for candidate in each.search.candidates])
    for rank, found in enumerate(members):
        line = found.along(key)
        x = {index: places[show(found.search.candidates[index].entry.tuned[key])] for index in range(len(found.scores))}
        shown = sorted(line if len(line) > 1 else found.distinct, key=x.__getitem__)
        value, low, high = np.array([found.scores[index][:3] for index in shown]).T
        # Shifted by a few points, so that the intervals do not hide each other.
        shift = ScaledTranslation(3 * (rank - (len(members) - 1) / 2) / 72, 0, axes.figure.dpi_scale_trans)
        style = {"color": colours[found.variant.label], "transform": axes.transData + shift}
        at = [x[index] for index in shown]
        axes.update_datalim([(each, 0) for each in at], updatey=False)
        axes.plot(at, value, "o-" if len(line) > 1 else "o", markersize=3.5, linewidth=1.3, **style)
        axes.vlines(at, low, high, linewidth=1, **style)
        axes.plot(
            x[found.chosen], found.scores[found.chosen].value, "o", markersize=10, markerfacecolor="none", **style
        )
    axes.autoscale_view(scaley=False)
    axes.set_xlabel(wrapped(short_name(key), 40))


def sensitivity_pictures(name: str, searches: list[Sensitivity], colours: Mapping[str, str]) -> list[Picture]:
    if len(searches) > MOST_MULTIPLES:
        return []
    keys, rows, pictures = (
        list(dict.fromkeys(key for each in searches for key in each.search.over)),
        in_rows(searches),
        [],
    )
    colours = colours or {
        each.variant.label: colour for row in rows for each, colour in zip(row, PALETTE, strict=False)
    }
    scale = Scale([estimate[:3] for each in searches for estimate in each.scores])
    for first in range(0, len(keys), _MOST_PANELS):
        shown = keys[first : first + _MOST_PANELS]
        figure, grid = new_figure(len(rows), len(shown), 2.5, left=0.7, right=2.1, top=0.2, gaps=(0.55, 0.6))
        for members, row in zip(rows, grid, strict=True):
            handles = [Line2D([], [], color=colours[each.variant.label], linewidth=2.5) for each in members]
            corner = row[-1].get_position().corners()[-1]
            labels = [wrapped(each.variant.label, 25) for each in members]
            figure.legend(handles, labels, loc="upper left", bbox_to_anchor=corner, fontsize=8, handlelength=1.5)
            row[0].set_ylabel(f"Mean {searches[0].score}")
            for key, axes in zip(shown, row, strict=True):
                scale.apply(axes, "y")
                _draw(axes, key, members, colours)
        pictures.append(as_picture(figure, name, _CAPTION))
    return pictures
