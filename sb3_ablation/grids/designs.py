"""Components: named tricks, and the sets of them that a design trains."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

from sb3_ablation.errors import InputError
from sb3_ablation.grids.equivalence import fingerprint
from sb3_ablation.grids.schema import GridSettings, as_layer, nested, override
from sb3_ablation.grids.variants import COMPONENT
from sb3_ablation.parsing import as_list
from sb3_ablation.settings import METRICS

# Components add to these lists, so that two of them can each bring a callback.
_LISTS = (("callbacks",), ("wrappers",), ("validation", "probes"))
_COLUMNS = (*METRICS, "env", "variant", "seed", "validation_epsilon", "chosen")


def leaves(layer: Mapping[str, Any], above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in layer.items():
        path = (*above, key)
        yield from (
            leaves(value, path) if isinstance(value, Mapping) and value and path not in _LISTS else [(path, value)]
        )


def layers_of(grid: GridSettings) -> dict[str, dict[str, Any]]:
    """Each component's settings. Two that contradict each other are refused."""
    if "design" in grid.model_fields_set and not grid.components:
        raise InputError("design: needs components, as in components: {double: {bootstrap: double}}.")
    layers = {}
    for name, given in grid.components.items():
        if name in _COLUMNS or name in grid.sweep or name in grid.tune.over:
            raise InputError(f"components.{name}: its column would be taken for another. Rename it.")
        try:
            layers[name] = as_layer(given)
        except InputError as error:
            raise InputError(f"components.{name}.{error}") from None
        if not given or "env" in layers[name]:
            raise InputError(f"components.{name}: should change some settings, other than env.")
    for first, second in itertools.combinations(layers, 2):
        for (path, value), (other, other_value) in itertools.product(leaves(layers[first]), leaves(layers[second])):
            overlap = all(a == b for a, b in zip(path, other, strict=False)) and path not in _LISTS
            if overlap and fingerprint([path, repr(value)]) != fingerprint([other, repr(other_value)]):
                key = ".".join(map(str, path[: len(other)])).removeprefix("agent.")
                raise InputError(f"components: {first} and {second} set {key} differently, so they cannot be combined.")
    return layers


def count_sets(grid: GridSettings) -> int:
    count = len(grid.components)
    return 2**count if "factorial" in grid.design else len(sets_of(grid))


def sets_of(grid: GridSettings) -> list[tuple[str, ...]]:
    """From the base to the whole. Every design has both."""
    names = list(grid.components)
    sizes = {0, len(names), *[1] * ("add-one" in grid.design), *[len(names) - 1] * ("remove-one" in grid.design)}
    sizes = set(range(len(names) + 1)) if "factorial" in grid.design else sizes & set(range(len(names) + 1))
    return [each for size in sorted(sizes) for each in itertools.combinations(names, size)]


def cell_of(chosen: Sequence[str], layers: Mapping[str, Any]) -> dict[str, bool]:
    return {COMPONENT + name: name in chosen for name in layers}


def with_component(values: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    combined = override(values, layer)
    for path, added in leaves(layer):
        if path in _LISTS:
            before = as_list(reduce(lambda inner, key: inner.get(key) or {}, path, values) or [])
            combined = override(
                combined, nested(list(path), before + [each for each in as_list(added) if each not in before])
            )
    return combined
