"""The part of some results that the user wants, in their words and their order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sb3_ablation.analysis.style import Style, names_of, refuse_unknown
from sb3_ablation.errors import InputError
from sb3_ablation.grids.variants import COMPONENT, level_name, levels_of, name_of
from sb3_ablation.parsing import as_list
from sb3_ablation.results.runs import VariantRuns

Names = str | Sequence[str] | None


def own_names(given: Names, style: Style) -> list[str]:
    """The user may also call a thing by the label that they gave it."""
    ours = {label: name for name, label in style.labels.items()}
    return [name if name in style.labels else ours.get(name, name) for name in map(str, as_list(given))]


def named(variants: list[VariantRuns], names: Names, style: Style, key: str) -> list[VariantRuns]:
    """Those that any of the names stands for. `key` is where the user gave them."""
    known = {each: names_of(each) | {label_of(each, style)} for each in variants}
    refuse_unknown(key, wanted := own_names(names, style), set().union(*known.values()))
    return [each for each in variants if not known[each].isdisjoint(wanted)]


def _as_named(variant: VariantRuns, names: list[str]) -> VariantRuns:
    """Of the cells that an identical variant fills, it keeps those that were asked for."""
    cells = {
        folder: [cell for cell in each if {name_of(cell), *levels_of(cell).values()}.intersection(names)] or each
        for folder, each in variant.cells.items()
    }
    return replace(variant, cells=cells)


def chosen(variants: list[VariantRuns], names: Names, envs: Names, style: Style) -> list[VariantRuns]:
    if envs is not None:
        refuse_unknown("envs", wanted := own_names(envs, style), {each.env for each in variants})
        variants = [each for each in variants if each.env in wanted]
    if names is not None:
        variants = [_as_named(each, own_names(names, style)) for each in named(variants, names, style, "variants")]
    if not variants and (names, envs) != (None, None):
        raise InputError("variants, envs: name at least one.")
    return variants


def label_of(variant: VariantRuns, style: Style) -> str:
    first = variant.entry.names[0] if variant.entry.names else variant.label
    if variant.label in style.labels or not variant.cell:
        return style.labels.get(variant.label, variant.label)
    before, _, after = variant.label.rpartition(first)  # its folder, and how many are identical
    return before + style.labels.get(name_of(variant.cell), name_of(variant.cell, style.labels)) + after


def styled(variants: list[VariantRuns], style: Style) -> dict[VariantRuns, VariantRuns]:
    """Each variant's relabelled copy, in the user's order. What that order leaves out follows as it was."""
    places = {name: place for place, name in enumerate(style.order)}
    for variant in variants if places else ():
        for name in (variant.env, *levels_of(variant.cell).values()):
            places.setdefault(name, len(places))
    last = len(style.order)

    def place(variant: VariantRuns) -> tuple[int, ...]:
        levels = [places[each] for each in levels_of(variant.cell).values()]
        whole = min(places.get(each, last) for each in (variant.label, *variant.entry.names))
        return places[variant.env], min(whole, last) if len(levels) != 1 else last, *levels

    def in_order(cell: dict[str, Any]) -> dict[str, Any]:
        components = [pair for pair in cell.items() if pair[0].startswith(COMPONENT)]
        ranked = iter(sorted(components, key=lambda pair: min(places.get(level_name(*pair), last), last)))
        return dict(next(ranked) if pair in components else pair for pair in cell.items())

    copies = {
        each: replace(
            each,
            label=label_of(each, style),
            cells={folder: list(map(in_order, cells)) for folder, cells in each.cells.items()},
        )
        for each in (sorted(variants, key=place) if places else variants)
    }
    envs = {each.env: style.labels.get(each.env, each.env) for each in variants}
    for (_, label), count in Counter(
        [*((each.env, each.label) for each in copies.values()), *(("", each) for each in envs.values())]
    ).items():
        if count > 1:
            raise InputError(f"labels: two things would be called {label}. Tell them apart.")
    return copies
