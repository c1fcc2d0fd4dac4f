"""Curves: overlaid while their bands can be told apart, in more panels when not, and as a heat map for dozens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize, SymLogNorm

from sb3_ablation.analysis.curves import Curve
from sb3_ablation.report.canvas import BOUND_STYLE, Limits, set_ticks
from sb3_ablation.report.document import Pane, Picture, in_rows, listed, slug
from sb3_ablation.report.looks import Look, Looks

MOST_MULTIPLES = 48
MOST_OVERLAID = 5
_MOST_COLUMNS = 4
_MOST_NAMED_ROWS = 150
# Bands hide each other if three of them, or two of one colour, lie on this share of a panel.
_HIDDEN = 0.03
# A panel that would fill less of the common y axis than this gets its own.
_LEAST_FILLED = 0.2
_REFERENCE: dict[str, Any] = {"color": "#999999", "linewidth": 0.9, "zorder": 1.5}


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
    bounds: Mapping[str, Sequence[float]] = field(default_factory=dict)  # drawn as dotted lines, by variant
    can_explode: bool = False
    marks_zero: bool = False
    title: str = ""
    reference: str = ""  # the variant that is repeated, as a thin line, in the other panels

    def bounds_of(self, labels: Sequence[str]) -> list[float]:
        return sorted({limit for label in labels for limit in self.bounds.get(label, ())})

    def limits(self, labels: Sequence[str]) -> Limits:
        curves = [each for panel in self.panels for label in labels if (each := panel.curves.get(label))]
        values = [part for each in curves for part in (each.y, each.low, each.high, each.runs) if part is not None]
        bounds = self.bounds_of(labels)
        return Limits(
            [*values, bounds, [0] * self.marks_zero], max(map(abs, bounds), default=100) if self.can_explode else None
        )


def _draw(
    chart: Chart, panel: Panel, labels: Sequence[str], looks: Looks, limits: Limits, beside: str, axes: Any
) -> None:
    limits.apply(axes, "y")
    set_ticks(axes.xaxis)
    for limit in chart.bounds_of(labels) + [0] * chart.marks_zero:
        axes.axhline(limit, **BOUND_STYLE)
    if beside not in labels and (curve := panel.curves.get(beside)):
        axes.plot(curve.x, curve.y, **_REFERENCE | ({"color": looks[beside].colour} if looks[beside].key else {}))
    for label in labels:
        if (curve := panel.curves.get(label)) is None:
            continue
        look, shown = looks[label], np.isfinite(curve.y)
        if curve.runs is not None:
            axes.plot(curve.x, curve.runs, **look.line | {"linewidth": 0.6, "alpha": 0.6})
        else:
            band = np.clip([curve.low, curve.high], *axes.get_ylim())
            axes.fill_between(curve.x, *band, color=look.colour, alpha=0.2, linewidth=0)
        solid = max(int((curve.x <= curve.median_end).sum()), 1)
        axes.plot(curve.x[:solid], curve.y[:solid], marker="o" if solid == 1 else None, **look.line)
        if solid < len(curve.x):
            axes.plot(curve.x[solid - 1 :], curve.y[solid - 1 :], alpha=0.35, **look.line)
        if not shown.all():
            axes.plot(curve.x[~shown][[0, -1]], [limits.high] * 2, ":X", color=look.colour, markevery=[0])


def _hide_each_other(chart: Chart, labels: list[str], looks: Looks) -> bool:
    limits = chart.limits(labels)
    if len(labels) > MOST_OVERLAID or limits.is_log:
        return len(labels) > MOST_OVERLAID
    heights = np.linspace(limits.low / 2, limits.high / 2, 100)[:, None] * 2
    for panel in chart.panels:
        curves = {label: curve for label in labels if (curve := panel.curves.get(label))}
        x, depths = np.linspace(0, max((each.x[-1] for each in curves.values()), default=0), 50), dict[str, Any]()
        for label, curve in curves.items():
            with np.errstate(invalid="ignore", over="ignore"):
                low, high = (np.interp(x, curve.x, end, right=np.nan) for end in (curve.low, curve.high))
            depths[looks[label].colour] = depths.get(looks[label].colour, 0) + ((low <= heights) & (heights <= high))
        by_colour = np.array(list(depths.values()))
        if depths and np.mean((by_colour.sum(axis=0) >= 3) | (by_colour.max(axis=0) >= 2)) > _HIDDEN:
            return True
    return False


def _split(chart: Chart, labels: list[str], looks: Looks) -> list[list[str]]:
    """First by line style, and then evenly. Three bands of different colours can always be told apart."""
    if len(labels) <= 3 or not _hide_each_other(chart, labels, looks):
        return [labels]
    parts = _grouped({label: looks[label].dashes for label in labels})
    if len(parts) == 1:
        parts = in_rows(labels, min(MOST_OVERLAID, len(labels) - 1))
    return [each for part in parts for each in _split(chart, part, looks)]


def _title(group: list[str], groups: list[list[str]], looks: Looks) -> str:
    """What tells a group from the others."""
    first = looks[group[0]]
    if not first.key:
        return group[0]
    rivals = [each for each in groups if each is not group and looks[each[0]].panel == first.panel]
    shared = [level for level in first.levels if rivals and all(level in looks[label].levels for label in group)]
    title = ", ".join(filter(None, [first.panel, *shared]))
    if any(set(shared) <= set(looks[label].levels) for each in rivals for label in each):
        own = [", ".join(each for each in looks[label].levels if each not in shared) for label in group]
        return ": ".join(filter(None, [title, listed(own)]))
    return title


def _grouped(keys: Mapping[str, object]) -> list[list[str]]:
    return [[label for label in keys if keys[label] == key] for key in dict.fromkeys(keys.values())]


def _are_akin(first: Look, second: Look) -> bool:
    return bool(first.key) and (first.dashes, first.panel) == (second.dashes, second.panel)


def _beside(chart: Chart, group: list[str], groups: list[list[str]], looks: Looks) -> str:
    """The reference, if only a lack of room has kept it out of this group's panel."""
    if not any(chart.reference in each for each in groups):
        return ""
    return chart.reference * (not looks[group[0]].key or _are_akin(looks[group[0]], looks[chart.reference]))


def _panes(chart: Chart, groups: list[list[str]], looks: Looks) -> list[list[Pane]]:
    """For each group of variants, a pane for each of the chart's panels."""
    common, rows = chart.limits([label for group in groups for label in group]), []
    for group in groups:
        beside, title = _beside(chart, group, groups, looks), _title(group, groups, looks)
        # Panels that were parted only for lack of room keep one axis.
        own = chart.limits(
            [
                beside,
                *(
                    label
                    for each in groups
                    for label in each
                    if label in group or _are_akin(looks[label], looks[group[0]])
                ),
            ]
        )
        # A small effect should look small.
        limits = own if own.span < _LEAST_FILLED * common.span and not chart.marks_zero else common
        key = [(looks[label].key, looks[label].line) for label in group if looks[label].key]
        key += [(beside, _REFERENCE)] * bool(beside and not looks[beside].key)
        if bounds := chart.bounds_of(group):
            key.append((f"Q bound: {', '.join(f'{each:g}' for each in bounds)}", BOUND_STYLE))
        rows.append(
            [
                Pane(
                    partial(_draw, chart, panel, group, looks, limits, beside),
                    ", ".join(filter(None, [chart.title * (len(groups) <= _MOST_COLUMNS), title, panel.title])),
                    panel.x_label,
                    chart.y_label,
                    key=key,
                )
                for panel in chart.panels
            ]
        )
    return rows


def _draw_heat_map(chart: Chart, panel: Panel, labels: list[str], axes: Any) -> None:
    x = np.linspace(0, max(curve.x[-1] for curve in panel.curves.values() if curve) or 1, 200)
    limits, image = chart.limits(labels), np.full((len(labels), len(x)), np.nan)
    for row, label in zip(image, labels, strict=True):
        if curve := panel.curves.get(label):
            inside = (curve.x[0] <= x) & (x <= curve.x[-1])
            row[inside] = np.clip(curve.y[np.searchsorted(curve.x, x[inside], "right") - 1], -1e300, 1e300)
    norm = SymLogNorm(1, vmin=limits.low, vmax=limits.high) if limits.is_log else Normalize(limits.low, limits.high)
    shades = colormaps["viridis"].with_extremes(over="black", under="black")
    extent = 0, x[-1], len(labels) - 0.5, -0.5
    drawn = axes.imshow(image, shades, norm, aspect="auto", interpolation="none", extent=extent)
    bar = axes.figure.colorbar(drawn, axes.inset_axes((1.02, 0.6, 0.025, 0.38)), format="%.3g")
    bar.set_label(chart.y_label, parse_math=False)
    for limit in chart.bounds_of(labels):
        bar.ax.axhline(limit, color="red")
    set_ticks(axes.xaxis)


def _heat_map(chart: Chart, panel: Panel, labels: list[str]) -> list[list[Pane]]:
    pane = Pane(partial(_draw_heat_map, chart, panel, labels), chart.title, panel.x_label, has_colour_bar=True)
    if len(labels) <= _MOST_NAMED_ROWS:
        pane.rows = labels
    else:
        pane.y_label = "Variant, in the order of the tables"
    return [[pane]]


def curve_pictures(chart: Chart, looks: Looks) -> list[Picture]:
    chart.panels = [panel for panel in chart.panels if any(panel.curves.values())]
    labels = list(dict.fromkeys(label for panel in chart.panels for label, curve in panel.curves.items() if curve))
    if not labels:
        return []
    names = [chart.name, *(f"{chart.name}-{slug(each.x_label)}" for each in chart.panels[1:])]
    if len(labels) > MOST_MULTIPLES:
        caption = f"{chart.caption} Colour shows the centre alone."
        caption += " Black is non-finite, and a red mark on the scale is a bound." * chart.can_explode
        return [
            Picture(name, caption, _heat_map(chart, each, labels))
            for name, each in zip(names, chart.panels, strict=True)
        ]
    exploded = any(not np.isfinite(each.y).all() for panel in chart.panels for each in panel.curves.values() if each)
    caption = chart.caption + " A cross marks where a curve became non-finite." * exploded
    by_panel = _grouped({label: looks[label].panel if looks[label].key else label for label in labels})
    groups = [each for group in by_panel for each in _split(chart, group, looks)]
    rows = _panes(chart, groups, looks)
    if len(chart.panels) > 1 and len(rows) <= _MOST_COLUMNS:
        return [Picture(chart.name, caption, rows)]
    columns = zip(*rows, strict=True)
    return [Picture(name, caption, in_rows(panes, _MOST_COLUMNS)) for name, panes in zip(names, columns, strict=True)]
