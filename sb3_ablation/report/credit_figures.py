"""Each component's credit side by side, and every set of components in order of its score."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.figure import Figure

from sb3_ablation.analysis.credit import Credit, estimate_of
from sb3_ablation.report.canvas import BOUND_STYLE, NEUTRAL, PALETTE, Scale, new_figure, wrapped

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


def credit_figure(credits: Sequence[Credit]) -> Figure:
    """A row of panels for each, on one scale."""
    names, measures = credits[0].components, measures_of(credits[0])
    labels = [wrapped(each, 30, 1) for each in names]
    left, height = 0.4 + 0.07 * max(map(len, labels)), 0.15 + 0.19 * len(names)
    figure, grid = new_figure(len(credits), len(measures), height, left=left, right=0.2, top=0.3, gaps=(0.3, 0.75))
    for credit, row in zip(credits, grid, strict=True):
        table = np.array([[estimate_of(each(credit, name))[:3] for name in names] for each in measures.values()])
        scale = Scale([table, [0]])
        for title, (value, low, high), axes in zip(measures, table.transpose(0, 2, 1), row, strict=True):
            scale.apply(axes, "x")
            axes.axvline(0, **BOUND_STYLE)
            colour = PALETTE[list(MEASURES).index(title)]
            axes.hlines(range(len(names)), low, high, colors=colour, linewidth=3, alpha=0.55)
            axes.plot(value, range(len(names)), "o", color=colour, markersize=5)
            axes.set(xlabel=title, ylim=(len(names) - 0.4, -0.6), yticks=[])
        row[0].set_yticks(range(len(names)), labels)
        row[0].set_title(credit.where + ", normalised" * credit.is_pooled, loc="left", fontweight="bold")
    return figure


def sets_figure(credit: Credit, y_label: str) -> Figure:
    order = sorted(credit.scores, key=lambda each: credit.scores[each].mean())
    labels, x = [wrapped(each, 30, 1) for each in credit.components], np.arange(len(order))
    left = max(0.3 + 0.07 * max(map(len, labels)), 0.7)
    figure, [[above], [below]] = new_figure(
        2, 1, max(1.5, 0.17 * len(labels)), left=left, right=0.2, top=0.3, gaps=(0, 0.1)
    )
    value, low, high = table = np.array([estimate_of(credit.scores[each])[:3] for each in order]).T
    whole = credit.scores[credit.whole].mean()
    Scale([table]).apply(above, "y")
    above.axhline(whole, **BOUND_STYLE)
    if credit.margin:
        above.axhspan(whole - credit.margin, whole, color="#EEEEEE", zorder=0)
    colours = [PALETTE[1] if len(each) in (0, len(labels)) else NEUTRAL for each in order]
    above.vlines(x, low, high, colors=colours, linewidth=1.2)
    above.scatter(x, value, 12, colours)
    above.set(xlim=(-1, len(order)), xticks=[], ylabel=wrapped(y_label, 24))
    above.set_title(credit.where, loc="left", fontweight="bold")
    for place, name in enumerate(credit.components):
        below.scatter(
            x,
            np.full(len(x), place),
            26,
            [colour if name in each else "#E4E4E4" for each, colour in zip(order, colours, strict=True)],
            marker="s",
            linewidths=0,
        )
    below.set(
        xlim=(-1, len(order)),
        xticks=[],
        ylim=(len(labels) - 0.4, -0.6),
        xlabel="Sets of components, from the worst to the best",
    )
    below.set_yticks(range(len(labels)), labels)
    return figure
