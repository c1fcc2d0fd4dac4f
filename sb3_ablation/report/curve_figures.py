"""Curves: overlaid for a few variants, as small multiples for dozens, and as a heat map for more."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize, SymLogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sb3_ablation.analysis.curves import Curve
from sb3_ablation.report.canvas import BOUND_STYLE, NEUTRAL, WIDTH, Scale, as_picture, new_figure, set_ticks, wrapped
from sb3_ablation.report.document import Picture, slug

MOST_MULTIPLES = 48
_MOST_OVERLAID = 6


@dataclass
class Panel:
    """The curves of several variants against one x."""

    x_label: str
    curves: Mapping[str, Curve | None]
    title: str = ""


@dataclass
class Chart:
    name: str
    caption: str
    y_label: str
    panels: list[Panel]
    bounds: Mapping[str, Sequence[float]] = field(default_factory=dict)  # drawn as dashed lines, by variant
    can_explode: bool = False
    marks_zero: bool = False

    def scale(self, labels: Sequence[str]) -> Scale:
        curves = [each for panel in self.panels for label in labels if (each := panel.curves.get(label))]
        limits = [limit for label in labels for limit in self.bounds.get(label, ())]
        values = [part for each in curves for part in (each.y, each.low, each.high, each.runs) if part is not None]
        return Scale(
            [*values, limits, [0] * self.marks_zero], max(map(abs, limits), default=100) if self.can_explode else None
        )


def _draw(
    axes: Any, chart: Chart, panel: Panel, labels: Sequence[str], colours: Mapping[str, str], scale: Scale, ticks: int
) -> None:
    scale.apply(axes, "y", ticks)
    set_ticks(axes.xaxis, ticks)
    for limit in {limit for label in labels for limit in chart.bounds.get(label, ())}:
        axes.axhline(limit, **BOUND_STYLE)
    if chart.marks_zero:
        axes.axhline(0, **BOUND_STYLE)
    for label in labels:
        if (curve := panel.curves.get(label)) is None:
            continue
        colour, shown = colours.get(label, NEUTRAL), np.isfinite(curve.y)
        if curve.runs is not None:
            axes.plot(curve.x, curve.runs, color=colour, linewidth=0.6, alpha=0.6)
        else:
            axes.fill_between(
                curve.x, *np.clip([curve.low, curve.high], *axes.get_ylim()), color=colour, alpha=0.2, linewidth=0
            )
        solid = max(int((curve.x <= curve.median_end).sum()), 1)
        axes.plot(curve.x[:solid], curve.y[:solid], color=colour, linewidth=1.5, marker="o" if solid == 1 else None)
        axes.plot(curve.x[solid - 1 :], curve.y[solid - 1 :], ":", color=colour, linewidth=1.5)
        if not shown.all():
            axes.plot(curve.x[~shown][[0, -1]], [scale.high] * 2, ":X", color=colour, markevery=[0])


def in_rows(items: list[Any]) -> list[list[Any]]:
    """Evenly, with no more in a row than can be told apart."""
    per_row = math.ceil(len(items) / math.ceil(len(items) / _MOST_OVERLAID))
    return [items[first : first + per_row] for first in range(0, len(items), per_row)]


def _overlaid(chart: Chart, labels: list[str], colours: Mapping[str, str]) -> Figure:
    rows = in_rows(labels)
    figure, grid = new_figure(len(rows), len(chart.panels), 2.3, left=0.7, right=2.1, top=0.3, gaps=(0.55, 0.6))
    scale = chart.scale(labels)
    for members, row in zip(rows, grid, strict=True):
        for panel, axes in zip(chart.panels, row, strict=True):
            _draw(axes, chart, panel, members, colours, scale, 5)
            axes.set(xlabel=panel.x_label, title=panel.title)
        row[0].set_ylabel(wrapped(chart.y_label, 34))
        handles = [Line2D([], [], color=colours[label], linewidth=2.5) for label in members]
        texts = [wrapped(label, 25) for label in members]
        if limits := sorted({limit for label in members for limit in chart.bounds.get(label, ())}):
            handles, texts = (
                [*handles, Line2D([], [], **BOUND_STYLE)],
                [*texts, wrapped(f"Q bound: {', '.join(f'{each:g}' for each in limits)}", 25)],
            )
        row[-1].legend(handles, texts, loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=8, handlelength=1.5)
    return figure


def _small_multiples(chart: Chart, panel: Panel, labels: list[str]) -> Figure:
    columns = min(len(labels), 4 if len(labels) <= 24 else 5)
    figure, grid = new_figure(
        math.ceil(len(labels) / columns), columns, 1.0, left=0.8, right=0.2, top=0.45, gaps=(0.3, 0.45)
    )
    scale, last = chart.scale(labels), max(curve.x[-1] for curve in panel.curves.values() if curve)
    for index, axes in enumerate(grid.flat):
        if index >= len(labels):
            axes.remove()
            continue
        _draw(axes, chart, panel, labels[index : index + 1], {}, scale, 3)
        axes.set_title(wrapped(labels[index], 124 // columns), fontsize=7, pad=3, y=1)
        axes.set_xlim(0, last or 1)
        axes.yaxis.set_visible(index % columns == 0)  # ticks are most of the drawing time
        axes.xaxis.set_visible(index + columns >= len(labels))
    figure.supxlabel(panel.x_label, fontsize=9, y=0.08 / figure.get_figheight())
    figure.supylabel(chart.y_label, fontsize=9, x=0.01)
    return figure


def _heat_map(chart: Chart, panel: Panel, labels: list[str]) -> Figure:
    named = len(labels) <= 150
    figure, [[axes]] = new_figure(
        1, 1, 0.12 * len(labels) if named else 7, left=3.2 if named else 0.8, right=1.3, top=0.2, gaps=(0, 0)
    )
    x = np.linspace(0, max(curve.x[-1] for curve in panel.curves.values() if curve) or 1, 200)
    scale, image = chart.scale(labels), np.full((len(labels), len(x)), np.nan)
    for row, label in zip(image, labels, strict=True):
        if curve := panel.curves.get(label):
            inside = (curve.x[0] <= x) & (x <= curve.x[-1])
            row[inside] = np.clip(curve.y[np.searchsorted(curve.x, x[inside], "right") - 1], -1e300, 1e300)
    norm = SymLogNorm(1, vmin=scale.low, vmax=scale.high) if scale.is_log else Normalize(scale.low, scale.high)
    shades = colormaps["viridis"].with_extremes(over="black", under="black")
    drawn = axes.imshow(
        image, shades, norm, aspect="auto", interpolation="nearest", extent=(0, x[-1], len(labels) + 0.5, 0.5)
    )
    bar = figure.colorbar(drawn, figure.add_axes((1 - 1.1 / WIDTH, 0.3, 0.02, 0.4)), label=chart.y_label, format="%.3g")
    for limit in {limit for limits in chart.bounds.values() for limit in limits}:
        bar.ax.axhline(limit, color="red")
    set_ticks(axes.xaxis)
    axes.set(xlabel=panel.x_label, ylabel="" if named else "Variant, in the order of the tables")
    if named:
        axes.set_yticks(range(1, len(labels) + 1), [wrapped(label, 60, 1) for label in labels], fontsize=6.5)
    return figure


def curve_pictures(chart: Chart, colours: Mapping[str, str]) -> list[Picture]:
    chart.panels = [panel for panel in chart.panels if any(panel.curves.values())]
    labels = list(dict.fromkeys(label for panel in chart.panels for label, curve in panel.curves.items() if curve))
    if not labels:
        return []
    exploded = any(not np.isfinite(each.y).all() for panel in chart.panels for each in panel.curves.values() if each)
    if len(labels) > MOST_MULTIPLES:
        caption = (
            f"{chart.caption} Colour shows the centre alone. Black is non-finite, and a red mark on the scale is a "
            "bound."
        )
        return [
            as_picture(_heat_map(chart, each, labels), f"{chart.name}-{slug(each.x_label)}", caption)
            for each in chart.panels
        ]
    caption = chart.caption + (" A cross marks where a curve became non-finite." if exploded else "")
    if colours:
        return [as_picture(_overlaid(chart, labels, colours), chart.name, caption)]
    caption += " Dashed lines are the bounds of Q." if any(chart.bounds.values()) else ""
    return [
        as_picture(
            _small_multiples(chart, each, labels),
            f"{chart.name}-{slug(each.title or each.x_label)}",
            f"{caption} {each.title}",
        )
        for each in chart.panels
    ]
