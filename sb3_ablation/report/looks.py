"""How each variant is drawn: colour follows one switch's level, line style a second's, and the rest its panel."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from matplotlib.colors import to_rgb

from sb3_ablation.analysis.contrasts import Contrast
from sb3_ablation.analysis.style import names_of
from sb3_ablation.analysis.view import View
from sb3_ablation.grids.variants import levels_of, name_of
from sb3_ablation.results.runs import VariantRuns

# Paul Tol's "muted" scheme, which is safe for colour-blind readers, and black.
PALETTE = ("#332288", "#CC6677", "#117733", "#DDCC77", "#88CCEE", "#882255", "#44AA99", "#999933", "#AA4499", "#000000")
NEUTRAL = "#33557A"
_DASHES = ("-", (0, (3.5, 1.5)), (0, (5, 1.2, 1, 1.2)))


class Look(NamedTuple):
    colour: str = NEUTRAL
    dashes: Any = "-"
    levels: tuple[str, ...] = ()  # those that the colour and the dashes show; none if variants are too many for that
    panel: str = ""

    @property
    def key(self) -> str:
        return ", ".join(self.levels)

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": self.dashes, "linewidth": 1.4}


Looks = Mapping[str, Look]  # by label


def _levels(variants: list[VariantRuns]) -> dict[str, dict[str, str]]:
    """By label. Where the switches do not tell the variants apart, as across grids, the label is the one switch."""
    levels = {each.label: levels_of(each.cell) for each in variants}
    is_one_design = len(set(map(tuple, levels.values()))) == 1 and all(levels.values())
    if is_one_design and len({tuple(each.values()) for each in levels.values()}) == len(levels):
        return levels
    return {label: {"": label} for label in levels}


def _palette(chosen: Iterable[str]) -> list[str]:
    """Those that could be taken for one of the user's come last."""
    theirs = [to_rgb(each) for each in chosen]
    return sorted(PALETTE, key=lambda colour: any(math.dist(to_rgb(colour), each) < 0.46 for each in theirs))


def _encoded(levels: dict[str, dict[str, str]], palette: list[str]) -> dict[str, tuple[str, Any, list[str]]] | None:
    """By label: its colour, its dashes and the switches that they show. None if no switch has few enough levels."""
    taken = {
        switch: list(dict.fromkeys(each[switch] for each in levels.values())) for switch in next(iter(levels.values()))
    }
    # Arms are what the user compares. Otherwise colour goes where it has the most to tell apart.
    ranked = sorted(taken, key=lambda switch: (switch == "variant" and len(taken[switch]) > 1, len(taken[switch])))[
        ::-1
    ]
    if len(taken[first := ranked[0]]) > len(PALETTE):
        return None
    second = [switch for switch in ranked[1:] if len(taken[switch]) <= len(_DASHES)][:1]
    return {
        label: (
            palette[taken[first].index(each[first])],
            _DASHES[sum(taken[switch].index(each[switch]) for switch in second)],
            [first, *second],
        )
        for label, each in levels.items()
    }


def looks_of(view: View) -> Looks:
    """They follow from all the stored variants, so that selecting some changes no colour."""
    if not view.originals:
        return {}
    looks, colours, palette = {}, view.style.colours, _palette(view.style.colours.values())
    choices = (view.stored.variants, list(view.originals.values()))
    encoded = next(filter(None, (_encoded(_levels(each), palette) for each in choices)), {})
    for variant, original in view.originals.items():
        colour, dashes, switches = encoded.get(original.label, (NEUTRAL, "-", []))
        wanted = (name for name in (original.label, *colours) if name in colours and name in names_of(original))
        levels = levels_of(variant.cell, view.style.labels)
        shown, others = (
            [levels[each] for each in levels if (each in switches) == is_shown] for is_shown in (True, False)
        )
        if not shown or not variant.label.startswith(name_of(variant.cell, view.style.labels)):
            shown, others = [variant.label] * bool(encoded), []
        looks[variant.label] = Look(
            next(map(colours.__getitem__, wanted), colour), dashes, tuple(shown), ", ".join(others)
        )
    return looks


def colour_of(contrast: Contrast, looks: Looks) -> str:
    """That of its first side, if all the variants there share one."""
    colours = {looks[each.label].colour for each, weight in contrast.weights.items() if weight > 0}
    return colours.pop() if len(colours) == 1 else "#444444"
