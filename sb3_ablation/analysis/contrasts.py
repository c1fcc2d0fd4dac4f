"""The comparisons that a grid's design allows, each as weights on its variants."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction

from sb3_ablation.grids.variants import short_name
from sb3_ablation.plain_data import show
from sb3_ablation.results.runs import VariantRuns

Weights = Mapping[VariantRuns, float]


@dataclass
class Contrast:
    name: str
    weights: Weights
    is_interaction: bool = False
    # The same contrast at each level of the other switches, which `weights` averages over; empty if there are none.
    levels: dict[str, Weights] = field(default_factory=dict)
    level: str | None = None  # which of those levels this contrast is at, if it is one of them


def _level(axis: str, level: str) -> str:
    return level if axis == "variant" else f"{short_name(axis)}={level}"


def _summed(terms: list[tuple[VariantRuns, Fraction]]) -> Weights:
    weights: dict[VariantRuns, Fraction] = defaultdict(Fraction)
    for variant, weight in terms:
        weights[variant] += weight
    return {variant: float(weight) for variant, weight in weights.items() if weight}  # identical variants cancel


def _in_grid(variants: list[VariantRuns], folder: str) -> Iterator[Contrast]:
    """Each level against its axis's first, averaged over the other axes; then the differences of those differences."""
    filled = ((cell, each) for each in variants for cell in each.cells.get(folder, ()))
    cells = [({axis: show(value) for axis, value in cell.items()}, each) for cell, each in filled]
    levels = {axis: list(dict.fromkeys(cell[axis] for cell, _ in cells)) for axis in (cells[0][0] if cells else ())}
    for axes in itertools.chain(itertools.combinations(levels, 1), itertools.combinations(levels, 2)):
        at: dict[tuple[str, ...], dict[str, VariantRuns]] = defaultdict(dict)
        for cell, variant in cells:
            context = ", ".join(
                _level(*pair) for pair in cell.items() if pair[0] not in axes and len(levels[pair[0]]) > 1
            )
            at[tuple(cell[axis] for axis in axes)][context] = variant
        for chosen in itertools.product(*(levels[axis][1:] for axis in axes)):
            sides = [((level, 1), (levels[axis][0], -1)) for axis, level in zip(axes, chosen, strict=True)]
            corners = {
                tuple(level for level, _ in corner): math.prod(sign for _, sign in corner)
                for corner in itertools.product(*sides)
            }
            terms = {
                context: [(at[corner][context], Fraction(sign)) for corner, sign in corners.items()]
                for context in at[chosen]
                if all(context in at[corner] for corner in corners)
            }
            if weights := _summed([(variant, sign / len(terms)) for each in terms.values() for variant, sign in each]):
                parts = [
                    f"{_level(axis, level)} vs {levels[axis][0]}" for axis, level in zip(axes, chosen, strict=True)
                ]
                name = parts[0] if len(parts) == 1 else f"({parts[0]}) x ({parts[1]})"
                by_level = {context: _summed(each) for context, each in terms.items() if len(terms) > 1}
                yield Contrast(
                    name, weights, len(axes) == 2, {context: each for context, each in by_level.items() if each}
                )


def contrasts(variants: list[VariantRuns]) -> list[Contrast]:
    """Only variants of one grid are contrasted."""
    distinct: dict[frozenset[tuple[VariantRuns, float]], tuple[str, Contrast]] = {}
    for folder in dict.fromkeys(folder for each in variants for folder in each.cells):
        for contrast in _in_grid(variants, folder):
            distinct.setdefault(frozenset(contrast.weights.items()), (folder, contrast))
    several_grids = len({folder for folder, _ in distinct.values()}) > 1
    return [
        replace(each, name=f"{each.name} in {folder}") if several_grids else each for folder, each in distinct.values()
    ]


def with_levels(found: list[Contrast]) -> list[Contrast]:
    """The main effects, each followed by itself at each level of the other switches."""
    return [
        each
        for main in found
        if not main.is_interaction
        for each in [
            main,
            *(Contrast(f"{main.name} at {name}", weights, level=name) for name, weights in main.levels.items()),
        ]
    ]
