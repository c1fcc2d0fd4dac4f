"""The comparisons that a grid's design allows, each as weights on its variants."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from types import MappingProxyType
from typing import Any, NamedTuple

from sb3_ablation.grids.variants import COMPONENT, NO_LABELS, Labels, level_name, name_of
from sb3_ablation.plain_data import show
from sb3_ablation.results.runs import VariantRuns

Weights = Mapping[VariantRuns, float]
# A level against the reference; any other two; either of those at a level of the others; and two switches at once.
MAIN, PAIR, AT_LEVEL, INTERACTION = "main", "pair", "at a level", "interaction"
MOST_PAIRED_ARMS = 6
MOST_AT_LEVELS = 200


class Naming(NamedTuple):
    labels: Labels = NO_LABELS
    # By folder and switch, the level that its others are compared with, if that is not its first.
    references: Mapping[str, Mapping[str, str]] = MappingProxyType({})


_AS_IN_THE_GRID = Naming()


@dataclass
class Contrast:
    name: str
    weights: Weights
    kind: str = MAIN
    ours: str = ""
    theirs: str = ""
    switch: str = ""
    # The same contrast at each level of the other switches, which `weights` averages over; empty if there are none.
    levels: dict[str, Weights] = field(default_factory=dict)
    level: str = ""  # which of those levels this contrast is at, if it is one of them
    is_shapley_share: bool = False

    @property
    def is_of_component(self) -> bool:
        return self.switch.startswith(COMPONENT) and self.switch != COMPONENT


def combined(*terms: tuple[Mapping[VariantRuns, Any], Any]) -> dict[VariantRuns, float]:
    """The sum of several weights, each times a factor."""
    summed: dict[VariantRuns, Any] = defaultdict(int)
    for weights, factor in terms:
        for variant, weight in weights.items():
            summed[variant] += factor * weight
    return {variant: float(weight) for variant, weight in summed.items()}


def _summed(terms: list[tuple[VariantRuns, Any]]) -> Weights:
    weights = combined(*(({variant: 1}, weight) for variant, weight in terms))
    return {variant: weight for variant, weight in weights.items() if weight}  # identical variants cancel


class _Side(NamedTuple):
    """Two levels of one switch."""

    switch: str
    ours: str
    theirs: str


class Design:
    """The cells of one folder's grid that these variants fill."""

    def __init__(self, variants: list[VariantRuns], folder: str, naming: Naming) -> None:
        filled = [(cell, each) for each in variants for cell in each.cells.get(folder, ())]
        self._cells = [({switch: show(value) for switch, value in cell.items()}, cell, each) for cell, each in filled]
        self._labels, self._references = naming.labels, naming.references.get(folder, {})
        self.values: dict[str, dict[str, Any]] = defaultdict(dict)  # by switch, and by level as it is shown
        for shown, cell, _ in self._cells:
            for switch, level in shown.items():
                self.values[switch][level] = cell[switch]
        self._components = [each for each in self.values if each.startswith(COMPONENT) and len(self.values[each]) > 1]
        self._tables: dict[tuple[str, ...], Any] = {}

    def named(self, switch: str, level: str) -> str:
        name = level_name(switch, self.values[switch][level], self._labels)
        return f"no {name}" if switch.startswith(COMPONENT) and level == "off" else name

    def _reference(self, switch: str) -> str:
        wanted = "off" if switch.startswith(COMPONENT) else self._references.get(switch)
        return wanted if wanted in self.values[switch] else next(iter(self.values[switch]))

    def _name(self, side: _Side) -> str:
        ours, theirs = self.named(side.switch, side.ours), self.named(side.switch, side.theirs)
        shared = ours.removesuffix(side.ours)
        return f"{ours} vs {side.theirs if theirs == shared + side.theirs else theirs}"

    def _context(self, cell: Mapping[str, Any], switches: tuple[str, ...]) -> tuple[str, int]:
        """The name of the other switches' levels, and how many other components are on."""
        others = {key: value for key, value in cell.items() if key not in switches and len(self.values[key]) > 1}
        having = sum(bool(others.get(each)) for each in self._components)
        if having and having == len(self._components) - 1 and set(switches) & set(self._components):
            others |= {each: False for each in switches if each in self._components}  # "all but this one"
        return name_of(others, self._labels) if others else "", having

    def _table(self, switches: tuple[str, ...]) -> dict[tuple[str, ...], dict[tuple[str, int], VariantRuns]]:
        if switches not in self._tables:
            self._tables[switches] = defaultdict(dict)
            for shown, cell, variant in self._cells:
                self._tables[switches][tuple(map(shown.get, switches))][self._context(cell, switches)] = variant
        return self._tables[switches]

    def contrast(self, kind: str, *sides: _Side) -> Contrast | None:
        """Averaged over the other switches. A component's contexts count as they do in its Shapley share."""
        at, first = self._table(tuple(side.switch for side in sides)), sides[0]
        corners = {
            tuple(level for level, _ in corner): math.prod(sign for _, sign in corner)
            for corner in itertools.product(*(((side.ours, 1), (side.theirs, -1)) for side in sides))
        }
        terms = {
            context: [(at[corner][context], sign) for corner, sign in corners.items()]
            for context in at[next(iter(corners))]
            if all(context in at[corner] for corner in corners)
        }
        others = len(self._components) - 1 if len(sides) == 1 and first.switch in self._components else None
        shares = {each: Fraction(1, 1 if others is None else math.comb(others, each[1])) for each in terms}
        total = sum(shares.values())
        weights = _summed([(variant, sign * shares[each] / total) for each in terms for variant, sign in terms[each]])
        if not weights:
            return None
        levels = {name: each for (name, _), term in terms.items() if len(terms) > 1 and (each := _summed(term))}
        if len(sides) > 1:
            return Contrast(" x ".join(f"({self._name(side)})" for side in sides), weights, kind, levels=levels)
        names = self.named(first.switch, first.ours), self.named(first.switch, first.theirs)
        is_share = bool(others) and len({having for _, having in terms}) == len(self._components) > 2
        return Contrast(self._name(first), weights, kind, *names, first.switch, levels, is_shapley_share=is_share)

    def between(self, switch: str, ours: str, theirs: str) -> Contrast | None:
        return self.contrast(PAIR, _Side(switch, ours, theirs))

    def _whole(self) -> Contrast | None:
        """Every component against none."""
        at = self._table(tuple(self._components))
        whole, base = (at[(level,) * len(self._components)] for level in ("on", "off"))
        terms = {name: [(whole[name, 0], 1), (base[name, 0], -1)] for name, _ in whole.keys() & base.keys()}
        weights = _summed([(variant, Fraction(sign, len(terms))) for each in terms.values() for variant, sign in each])
        levels = {name: _summed(terms[name]) for name, _ in whole if name in terms and len(terms) > 1}
        ours, theirs = (self._labels.get(each, each) for each in ("all", "base"))
        return Contrast(f"{ours} vs {theirs}", weights, MAIN, ours, theirs, COMPONENT, levels) if weights else None

    def contrasts(self) -> Iterator[Contrast | None]:
        sides = {
            switch: [_Side(switch, level, reference) for level in levels if level != reference]
            for switch, levels in self.values.items()
            if (reference := self._reference(switch)) is not None
        }
        if len(self._components) > 1:
            yield self._whole()
        yield from (self.contrast(MAIN, side) for each in sides.values() for side in each)
        if len(arms := [side.ours for side in sides.get("variant", ())]) < MOST_PAIRED_ARMS:
            yield from (self.between("variant", ours, theirs) for theirs, ours in itertools.combinations(arms, 2))
        for first, second in itertools.combinations(sides.values(), 2):
            yield from (self.contrast(INTERACTION, *each) for each in itertools.product(first, second))


def designs_of(variants: list[VariantRuns], naming: Naming) -> dict[str, Design]:
    folders = dict.fromkeys(folder for each in variants for folder in each.cells)
    return {folder: Design(variants, folder, naming) for folder in folders}


def between_variants(ours: VariantRuns, theirs: VariantRuns, kind: str = MAIN) -> Contrast:
    return Contrast(f"{ours.label} vs {theirs.label}", {ours: 1, theirs: -1}, kind, ours.label, theirs.label, "variant")


def at_levels(main: Contrast) -> list[Contrast]:
    """A component's are its ends alone, added to the base and removed from the whole: the credit has the rest."""

    def is_an_end(weights: Weights) -> bool:
        cell = next(iter(weights)).cell
        return len({is_on for key, is_on in cell.items() if key.startswith(COMPONENT) and key != main.switch}) < 2

    return [
        replace(
            main,
            name=f"{main.name} at {name}",
            weights=weights,
            kind=AT_LEVEL,
            levels={},
            level=name,
            is_shapley_share=False,
        )
        for name, weights in main.levels.items()
        if main.kind != INTERACTION and weights and (not main.is_of_component or is_an_end(weights))
    ]


def contrasts(
    variants: list[VariantRuns],
    naming: Naming = _AS_IN_THE_GRID,
    reference: VariantRuns | None = None,
) -> list[Contrast]:
    """Those within each grid, each followed by itself at each level; then other grids' variants against `reference`."""
    distinct: dict[frozenset[tuple[VariantRuns, float]], tuple[str, Contrast]] = {}
    for folder, design in designs_of(variants, naming).items():
        for contrast in filter(None, design.contrasts()):
            distinct.setdefault(frozenset(contrast.weights.items()), (folder, contrast))
    found = [each for _, each in distinct.values()]
    if len({folder for folder, _ in distinct.values()}) > 1:
        found = [
            replace(each, name=f"{each.name} in {folder}", ours=f"{each.ours} in {folder}")
            for folder, each in distinct.values()
        ]
    split = [at_levels(each) for each in found]
    if sum(map(len, split)) <= MOST_AT_LEVELS:
        found = [each for main, levels in zip(found, split, strict=True) for each in (main, *levels)]
    if reference is not None:
        grids = {folder for folder, cells in reference.cells.items() if cells}
        found += [
            between_variants(each, reference)
            for each in variants
            if each is not reference and grids.isdisjoint(each.cells)
        ]
    return found
