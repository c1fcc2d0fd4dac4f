"""Each component's credit side by side, and every set of components in order of its score."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sb3_ablation.analysis.credit import Credit, estimate_of
from sb3_ablation.report.canvas import BOUND_STYLE, Limits
from sb3_ablation.report.document import Pane
from sb3_ablation.report.interval_figures import Column, interval_panes
from sb3_ablation.report.looks import NEUTRAL, PALETTE

Measure = Callable[[Credit, str], np.ndarray | None]
MEASURES: dict[str, Measure] = {
    "Gain from adding it to the base": Credit.added,
    "Cost of removing it from the whole": Credit.removed,
    "Shapley share": Credit.shapley,
}
MOST_SETS = 128


def measures_of(credit: Credit) -> dict[str, Measure]:
    return {
        name: each for name, each in MEASURES.items() if any(each(credit, one) is not None for one in credit.components)
    }


def title_of(credit: Credit) -> str:
    return credit.where + ", normalised" * credit.is_pooled


def credit_panes(credit: Credit, colours: Sequence[str]) -> list[Pane]:
    """On one scale."""
    found = {
        title: [estimate_of(measure(credit, name)) for name in credit.components]
        for title, measure in measures_of(credit).items()
    }
    limits = Limits([[0], *(estimate[:3] for each in found.values() for estimate in each)])
    columns = [Column(title, each, lines=[0], title=title_of(credit), limits=limits) for title, each in found.items()]
    return interval_panes(credit.components, columns, colours)


def sets_panes(credit: Credit, y_label: str) -> list[list[Pane]]:
    order = sorted(credit.scores, key=lambda each: credit.scores[each].mean())
    x, colours = (
        np.arange(len(order)),
        [PALETTE[1] if each in (credit.whole, frozenset()) else NEUTRAL for each in order],
    )

    def draw_scores(axes: Any) -> None:
        value, low, high = table = np.array([estimate_of(credit.scores[each])[:3] for each in order]).T
        Limits([table]).apply(axes, "y")
        axes.axhline(whole := credit.scores[credit.whole].mean(), **BOUND_STYLE)
        if credit.margin:
            axes.axhspan(whole - credit.margin, whole, color="#EEEEEE", zorder=0)
        axes.vlines(x, low, high, colors=colours, linewidth=1)
        axes.scatter(x, value, 8, colours)
        axes.set(xlim=(-1, len(order)), xticks=[])

    def draw_members(axes: Any) -> None:
        for place, name in enumerate(credit.components):
            shades = [colour if name in each else "#E4E4E4" for each, colour in zip(order, colours, strict=True)]
            axes.broken_barh([(each - 0.38, 0.76) for each in x], (place - 0.3, 0.6), facecolors=shades)
        axes.set(xlim=(-1, len(order)), xticks=[])

    members = Pane(draw_members, x_label="Sets of components, from the worst to the best", rows=credit.components)
    return [[Pane(draw_scores, title_of(credit), y_label=y_label)], [members]]
