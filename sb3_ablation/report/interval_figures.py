"""A row per variant: its estimate, its interval and its runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sb3_ablation.analysis.numbers import Estimate
from sb3_ablation.report.canvas import BOUND_STYLE, NEUTRAL, Scale, as_picture, new_figure, wrapped
from sb3_ablation.report.document import Picture

MOST_ROWS = 60
_MOST_DOTS = 100


@dataclass
class Column:
    title: str
    estimates: Sequence[Estimate]
    runs: Sequence[np.ndarray] = ()
    lines: Sequence[float] = ()
    can_explode: bool = False


def interval_pictures(
    name: str, caption: str, labels: Sequence[str], columns: list[Column], colours: Mapping[str, str]
) -> list[Picture]:
    columns = [each for each in columns if not np.isnan([estimate.value for estimate in each.estimates]).all()]
    if not columns or len(labels) > MOST_ROWS:
        return []
    texts = [wrapped(label, 56, 1) for label in labels]
    left = 0.3 + 0.062 * max(map(len, texts))
    figure, [row] = new_figure(
        1, len(columns), 0.2 + 0.22 * len(labels), left=left, right=0.25, top=0.1, gaps=(0.35, 0)
    )
    shades = [colours.get(label, NEUTRAL) for label in labels]
    for column, axes in zip(columns, row, strict=True):
        points = np.array([estimate[:3] for estimate in column.estimates])
        # Evenly spaced ranks keep the extremes and the shape of many runs.
        dots = [
            np.sort(runs)[np.linspace(0, len(runs) - 1, min(len(runs), _MOST_DOTS)).astype(int)] for runs in column.runs
        ]
        scale = Scale(
            [points, *dots, column.lines], max(map(abs, column.lines), default=100) if column.can_explode else None
        )
        scale.apply(axes, "x", 8 // len(columns) + 1)
        for line in column.lines:
            axes.axvline(line, **BOUND_STYLE)
        for position, runs in enumerate(dots):
            heights = position + 0.5 * ((np.arange(len(runs)) * 0.618 + 0.5) % 1 - 0.5)
            axes.plot(runs, heights, ".", color=shades[position], alpha=0.35, markersize=3.5, markeredgewidth=0)
            if np.isinf(runs).any():
                axes.plot(axes.get_xlim()[1], position, "X", color=shades[position], clip_on=False)
        value, low, high = points.T
        axes.hlines(range(len(labels)), *np.clip([low, high], *axes.get_xlim()), colors=shades, linewidth=4)
        axes.plot(value, range(len(labels)), "|", color="black", markersize=10, markeredgewidth=1.4)
        axes.set(xlabel=column.title, ylim=(len(labels) - 0.4, -0.6), yticks=[])
    row[0].set_yticks(range(len(labels)), texts, fontsize=8)
    return [as_picture(figure, name, caption)]
