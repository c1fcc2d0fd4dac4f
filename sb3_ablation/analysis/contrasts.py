"""The comparisons that a grid's design allows, each as weights on its variants."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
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
    # Each switch's levels in the order of the stored grids, before any selection or style.
    stored: Mapping[str, Sequence[str]] = MappingProxyType({})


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
    level: str = ""  # the level of the other switches that it is at, if it is at only one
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


def _summed(terms: list[tuple[VariantRuns, Any]]) -> dict[VariantRuns, float]:
    return combined(*(({variant: 1}, weight) for variant, weight in terms))


Levels = tuple[str, ...]
_Context = tuple[str, frozenset[str]]  # the name of the other switches' levels, and the components that are on


class _Side(NamedTuple):
    """Two levels of one switch; or two sets, if the switches are all the components."""

    switches: tuple[str, ...]
    ours: Levels
    theirs: Levels


class Design:
    """The cells of one folder's grid that these variants fill."""

    def __init__(self, variants: list[VariantRuns], folder: str, naming: Naming) -> None:
        filled = [(cell, each) for each in variants for cell in each.cells.get(folder, ())]
        self._cells = [({switch: show(value) for switch, value in cell.items()}, cell, each) for cell, each in filled]
        self._labels, self._references = naming.labels, naming.references.get(folder, {})
        self._values: dict[str, dict[str, Any]] = defaultdict(dict)  # by switch, and by level as it is shown
        for shown, cell, _ in self._cells:
            for switch, level in shown.items():
                self._values[switch][level] = cell[switch]
        self._stored = {switch: list(naming.stored.get(switch, levels)) for switch, levels in self._values.items()}
        self._components = tuple(each for each in self._values if each.startswith(COMPONENT))
        self._tables: dict[tuple[str, ...], dict[Levels, dict[_Context, VariantRuns]]] = {}

    def _named(self, switches: tuple[str, ...], levels: Levels, labels: Labels) -> str:
        cell = {switch: self._values[switch][level] for switch, level in zip(switches, levels, strict=True)}
        if len(cell) > 1 or switches[0] not in self._components:
            return name_of(cell, labels)
        return "no " * (levels[0] == "off") + level_name(switches[0], True, labels)

    def _names(self, side: _Side) -> tuple[str, str, str]:
        """Of the contrast, and of its two ends."""
        ours, theirs = (self._named(side.switches, each, self._labels) for each in (side.ours, side.theirs))
        is_alike = theirs == ours.removesuffix(side.ours[0]) + side.theirs[0]
        return f"{ours} vs {side.theirs[0] if is_alike else theirs}", ours, theirs

    def _context(self, cell: Mapping[str, Any], switches: tuple[str, ...]) -> _Context:
        """A component's is the set to which it is added."""
        others = {key: value for key, value in cell.items() if key not in switches and len(self._stored[key]) > 1}
        if len(self._components) == 1 or not set(self._components) <= set(switches):
            others = {each: each not in switches and cell[each] for each in self._components} | others
        return name_of(others, self._labels) if others else "", frozenset(filter(others.get, self._components))

    def _table(self, switches: tuple[str, ...]) -> dict[Levels, dict[_Context, VariantRuns]]:
        if switches not in self._tables:
            table = self._tables[switches] = defaultdict[Levels, dict[_Context, VariantRuns]](dict)
            for shown, cell, variant in self._cells:
                table[tuple(shown[each] for each in switches)][self._context(cell, switches)] = variant
        return self._tables[switches]

    def _contrast(self, kind: str, *sides: _Side) -> Contrast | None:
        """Averaged over the other switches. In a whole factorial, a component's is its Shapley share."""
        at, switches = self._table(sum((side.switches for side in sides), ())), sides[0].switches
        corners = {
            sum((levels for levels, _ in corner), ()): math.prod(sign for _, sign in corner)
            for corner in itertools.product(*(((side.ours, 1), (side.theirs, -1)) for side in sides))
        }
        terms = {
            context: [(at[corner][context], sign) for corner, sign in corners.items()]
            for context in at[next(iter(corners))]
            if all(context in at[corner] for corner in corners)
        }
        others, sets = len(self._components) - 1, Counter(having for _, having in terms)
        is_share = len(sides) == len(switches) == 1 and switches[0] in self._components and others > 1
        is_share = is_share and len(sets) == 2**others and len(set(sets.values())) == 1
        shares = {each: Fraction(1, math.comb(others, len(each[1])) if is_share else 1) for each in terms}
        total = sum(shares.values())
        summed = _summed([(variant, sign * shares[each] / total) for each in terms for variant, sign in terms[each]])
        if not (weights := {variant: weight for variant, weight in summed.items() if weight}):
            return None  # identical variants cancel
        levels: dict[str, Weights] = {name: _summed(term) for (name, _), term in terms.items()}
        levels, level = (levels, "") if len(levels) > 1 else ({}, next(iter(levels)))
        if len(sides) > 1:
            return Contrast(" x ".join(f"({self._names(side)[0]})" for side in sides), weights, kind, levels=levels)
        name, ours, theirs = self._names(sides[0])
        switch = switches[0] if len(switches) == 1 else COMPONENT
        return Contrast(name, weights, kind, ours, theirs, switch, levels, level, is_share)

    def between(self, ours: str, theirs: str) -> Contrast | None:
        """Two levels of one switch, or two sets of components, by their names without any labels."""
        for switches in (self._components, *((each,) for each in self._values)):
            named = {self._named(switches, each, NO_LABELS): each for each in self._filled(switches)}
            if ours in named and theirs in named and ours != theirs:
                return self._contrast(PAIR, _Side(switches, named[ours], named[theirs]))
        return None

    def _filled(self, switches: tuple[str, ...]) -> list[Levels]:
        return [levels for levels, contexts in self._table(switches).items() if contexts] if switches else []

    def _sides(self, switch: str) -> list[_Side]:
        levels = self._values[switch]
        wanted = "off" if switch in self._components else self._references.get(switch)
        reference = wanted if wanted in levels else next(iter(levels))
        return [_Side((switch,), (level,), (reference,)) for level in levels if level != reference]

    def contrasts(self) -> Iterator[Contrast | None]:
        sides, count = {switch: self._sides(switch) for switch in self._values}, len(self._components)
        if count > 1:
            yield self._contrast(MAIN, _Side(self._components, ("on",) * count, ("off",) * count))
        yield from (self._contrast(MAIN, side) for each in sides.values() for side in each)
        if len(arms := [side.ours for side in sides.get("variant", ())]) < MOST_PAIRED_ARMS:
            # The grid lists its baselines first, so each arm is set against the earlier ones.
            arms.sort(key=lambda arm: self._stored["variant"].index(arm[0]))
            for theirs, ours in itertools.combinations(arms, 2):
                yield self._contrast(PAIR, _Side(("variant",), ours, theirs))
        for first, second in itertools.combinations(sides.values(), 2):
            yield from (self._contrast(INTERACTION, *each) for each in itertools.product(first, second))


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
        if main.kind != INTERACTION and any(weights.values()) and (not main.is_of_component or is_an_end(weights))
    ]


def contrasts(
    variants: list[VariantRuns],
    naming: Naming = _AS_IN_THE_GRID,
    reference: VariantRuns | None = None,
) -> list[Contrast]:
    """Those within each grid, each followed by itself at each level; then any other variant against `reference`."""
    distinct: dict[frozenset[tuple[VariantRuns, float]], tuple[str, Contrast]] = {}
    for folder, design in designs_of(variants, naming).items():
        for contrast in filter(None, design.contrasts()):
            distinct.setdefault(frozenset(contrast.weights.items()), (folder, contrast))
    found = [each for _, each in distinct.values()]
    if len({folder for folder, _ in distinct.values()}) > 1:
        found = [
            replace(each, name=f"{each.name} in {folder}", theirs=f"{each.theirs} in {folder}")
            for folder, each in distinct.values()
        ]
    split = [at_levels(each) for each in found]
    if sum(map(len, split)) <= MOST_AT_LEVELS:
        found = [each for main, levels in zip(found, split, strict=True) for each in (main, *levels)]
    if reference is not None:
        grids = {folder for folder, cells in reference.cells.items() if cells}
        compared = {variant for each in found for variant in each.weights}
        found += [
            between_variants(each, reference)
            for each in variants
            if each is not reference and (grids.isdisjoint(each.cells) or each not in compared)
        ]
    return found
