"""Expand a grid into its variants, and each tuned one into its candidates."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path
from typing import Any, NamedTuple, cast

from sb3_ablation.errors import InputError
from sb3_ablation.grids import designs, search_space
from sb3_ablation.grids.collapse import refuse_collapsed_axes
from sb3_ablation.grids.equivalence import canonical, fingerprint
from sb3_ablation.grids.schema import MAX_TRIALS, MAX_VARIANTS, EnvEntry, GridSettings, as_layer, override, path_of
from sb3_ablation.grids.search_space import Axis, OwnTuning, Range
from sb3_ablation.grids.variants import Variant, name_of, short_name
from sb3_ablation.plain_data import as_json, show
from sb3_ablation.settings import TrialSettings
from sb3_ablation.yaml_files import read_mapping
from sb3_ablation.zoo_settings import published, translation


class _Arm(NamedTuple):
    name: str
    layer: dict[str, Any]
    own_over: dict[str, Axis]


class _Cell(NamedTuple):
    entry: EnvEntry
    levels: dict[str, Any]
    settings: TrialSettings
    over: dict[str, Axis]
    candidates: list[tuple[dict[str, Any], TrialSettings]]


def _resolve(values: Mapping[str, Any], zoo: Mapping[str, Any] | None) -> tuple[TrialSettings, TrialSettings]:
    """The settings as they were given, and as they take effect."""
    given = TrialSettings.parse(override(zoo or {}, values))
    agent = given.agent.resolved()
    if zoo is not None and not agent.replay and "target_update_interval" not in values.get("agent", {}):
        # Without replay each step is an update, so the tuned C, in steps, would be another lag.
        lag = given.agent.model_copy(update={"bootstrap": "target"}).target_lag_updates
        if lag is None:
            raise InputError("target_update_interval: give it for replay off, as the tuned lag depends on episodes.")
        agent = agent.model_copy(update={"target_update_interval": max(round(lag), 1)})
    return given, given.model_copy(update={"agent": agent})


def _value_at(settings: TrialSettings, key: str) -> Any:
    """The value of a key such as `gamma` or `env_kwargs.size`, as JSON."""
    return as_json(
        reduce(
            lambda inner, part: inner[part if part in inner else cast(str, int(part))],
            path_of(key),
            settings.model_dump(),
        )
    )


def _arms(grid: GridSettings, last: Mapping[str, Any]) -> list[_Arm]:
    arms = []
    for name, given in (grid.variants or {"": {}}).items():
        try:
            over = OwnTuning.parse(given.get("tune") or {}).over
        except InputError as error:
            raise InputError(f"variants.{name}.tune.{str(error).lstrip(': ')} A variant can add only `over`.") from None
        layer = as_layer({key: value for key, value in given.items() if key != "tune"})
        arms.append(_Arm(str(name), layer, {key: axis for key, axis in over.items() if not _sets(last, path_of(key))}))
    return arms


def _points(grid: GridSettings, arm: _Arm) -> list[dict[str, Any]]:
    over = grid.tune.over | arm.own_over
    ranges = {key: axis for key, axis in over.items() if isinstance(axis, Range)}
    whole = {key: search_space.is_whole(path_of(key), axis) for key, axis in ranges.items()}
    if empty := [key for key in whole if whole[key] and math.ceil(ranges[key].low) > ranges[key].high]:
        raise InputError(f"tune.over.{empty[0]}: the range is empty, since it holds no whole number.")
    return search_space.candidates(grid.tune.over, arm.own_over, grid.tune.candidates, whole) if over else []


def _candidate(values: Mapping[str, Any], zoo: Any, point: Mapping[str, Any]) -> tuple[dict[str, Any], TrialSettings]:
    try:
        given, settings = _resolve(override(values, as_layer(point)), zoo)
    except InputError as error:
        raise InputError(f"tune: the candidate {name_of(point)} cannot run. {error}") from None
    return {key: _value_at(given, key) for key in point}, settings


def _cells(grid: GridSettings, arms: list[_Arm], base: Mapping[str, Any], last: Mapping[str, Any]) -> Iterator[_Cell]:
    entries = None
    if grid.agent_from is not None:
        entries = published.HYPERPARAMETERS if grid.agent_from == "zoo" else read_mapping(Path(grid.agent_from))
    points = {arm.name: _points(grid, arm) for arm in arms}
    layers, all_levels = designs.layers_of(grid), list(itertools.product(*grid.sweep.values()))
    for env, arm, chosen, levels in itertools.product(grid.env, arms, designs.sets_of(grid), all_levels):
        swept = dict(zip(grid.sweep, levels, strict=True))
        values = reduce(override, [env.settings, arm.layer, as_layer(swept), last], {**base, "env": env.id})
        values = reduce(designs.with_component, map(layers.__getitem__, chosen), values)
        zoo = None
        if entries is not None:
            spec = _spec(str(values["env"]))
            zoo = translation.settings_for(spec.id, "AtariEnv" in str(spec.entry_point), entries, str(grid.agent_from))
        cell: dict[str, Any] = ({"variant": arm.name} if grid.variants else {}) | designs.cell_of(chosen, layers)
        try:
            given, settings = _resolve(values, zoo)
        except InputError as error:
            raise InputError(f"components: {' + '.join(chosen)} cannot run. {error}") if chosen else error from None
        cell |= {key: _value_at(given, key) for key in swept}
        candidates = [_candidate(values, zoo, point) for point in points[arm.name]]
        yield _Cell(env, cell, settings, grid.tune.over | arm.own_over, candidates)


def _spec(env: str) -> Any:
    # Imported late, so that a mistyped key is reported without the wait for Gymnasium.
    from sb3_ablation.envs.making import find_spec

    return find_spec(env)


def _full_id(env: str) -> str:
    module, colon, _ = env.rpartition(":")
    return module + colon + _spec(env).id


def _flat(layer: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in layer.items():
        if isinstance(value, Mapping) and not prefix:
            yield from _flat(value, f"{key}.")
        else:
            yield f"{short_name(prefix + key).removeprefix('env_kwargs.')}={show(value)}"


def _check_size(grid: GridSettings, arms: list[_Arm]) -> None:
    for key, levels in grid.sweep.items():
        if not levels:
            raise InputError(f"sweep.{key}: the list is empty.")
    seeds, search_seeds = (each if isinstance(each, int) else len(each) for each in (grid.seeds, grid.tune.seeds))
    cells = len(grid.env) * designs.count_sets(grid) * math.prod(map(len, grid.sweep.values()))
    counts = [
        search_space.count_candidates(over, grid.tune.candidates)
        for arm in arms
        if (over := grid.tune.over | arm.own_over)
    ]
    if cells * (len(arms) + sum(counts)) > MAX_VARIANTS:
        key, what = ("tune", "candidates") if counts else ("design" if grid.components else "sweep", "variants")
        raise InputError(f"{key}: makes more than the limit of {MAX_VARIANTS:,} {what}. Split the grid.")
    if (trials := cells * ((len(arms) + len(counts)) * seeds + sum(counts) * search_seeds)) > MAX_TRIALS:
        raise InputError(f"seeds: makes {trials:,} trials, and the limit is {MAX_TRIALS:,}. Split the grid.")


def _sets(layer: Any, path: list[str]) -> bool:
    return not path or (isinstance(layer, Mapping) and path[0] in layer and _sets(layer[path[0]], path[1:]))


def _refuse_keys_with_two_owners(grid: GridSettings, arms: list[_Arm]) -> None:
    layers = {f"variants.{arm.name}": arm.layer for arm in arms}
    components = {f"components.{name}": layer for name, layer in designs.layers_of(grid).items()}
    for name, layer in components.items():
        searched = (key for over in (grid.tune.over, *(arm.own_over for arm in arms)) for key in over)
        if both := [key for key in searched if _sets(layer, path_of(key))]:
            raise InputError(f"{name}: sets {both[0]}, which the search overrides. Keep it in one of them.")
    for name, layer in (layers | components | {f"env: {each.id}": each.settings for each in grid.env}).items():
        if both := [key for key in grid.sweep if _sets(layer, path_of(key))]:
            raise InputError(f"{name}: sets {both[0]}, which the sweep overrides. Keep it in one of them.")
    for arm in arms:
        if both := [key for key in grid.tune.over if _sets(arm.layer, path_of(key))]:
            raise InputError(
                f"variants.{arm.name}: sets {both[0]}, which the search overrides. Keep it in one of them."
            )
        owners = [("swept", key) for key in grid.sweep] + [("tuned for every variant", key) for key in grid.tune.over]
        owners += [("tuned for this variant", key) for key in arm.own_over]
        for (first, key), (second, other) in itertools.combinations(owners, 2):
            if second != "swept" and all(a == b for a, b in zip(path_of(key), path_of(other), strict=False)):
                raise InputError(f"tune.over.{other}: is both {first} and {second}. Keep it in one of them.")
    if "env" in {*grid.tune.over, *(key for arm in arms for key in arm.own_over)}:
        raise InputError("tune.over.env: an environment is compared, and not chosen. List them in `env`.")
    if grid.tune.model_fields_set - {"over"} and not any(grid.tune.over or arm.own_over for arm in arms):
        raise InputError("tune.over: say which settings to search, as in over: {learning_rate: [1e-4, 1e-3]}.")


def _add_candidates(variant: Variant, found: list[tuple[dict[str, Any], TrialSettings]], forms: list[str]) -> None:
    """Candidates that are the same algorithm share one's settings, and so its trials."""
    first = dict[str, TrialSettings]()
    for (values, settings), form in zip(found, forms, strict=True):
        variant.candidates.append(
            replace(variant, settings=first.setdefault(form, settings), tuned=values, over={}, candidates=[])
        )


def expand(grid: GridSettings, base: Mapping[str, Any], last: Mapping[str, Any]) -> list[Variant]:
    """`base` holds the settings that all trials start from, and `last` those that override everything."""
    arms = _arms(grid, last)
    _check_size(grid, arms)
    _refuse_keys_with_two_owners(grid, arms)
    cells, full_id = list(_cells(grid, arms, base, last)), cache(_full_id)
    repeated = {env for env, count in Counter(full_id(each.id) for each in grid.env).items() if count > 1}
    variants, seen = dict[str, Variant](), set()
    for entry, levels, settings, over, candidates in cells:
        task = env = full_id(settings.env)
        task += f" ({', '.join(_flat(entry.settings))})" if env in repeated and entry.settings else ""
        if (place := fingerprint([task, levels])) in seen:
            raise InputError(f"sweep, env: {name_of(levels)} on {task} is listed twice.")
        seen.add(place)
        settings = settings.model_copy(update={"env": env})
        candidates = [(values, each.model_copy(update={"env": env})) for values, each in candidates]
        forms = [fingerprint(canonical(each)) for _, each in candidates]
        # A choice for all environments needs each of its variants on every one of them.
        apart = levels if candidates and not grid.tune.per_env and len(grid.env) > 1 else None
        if (identity := fingerprint([task, canonical(settings), forms, apart])) not in variants:
            variants[identity] = Variant(settings, task, entry.analysis.model_dump(exclude_none=True), over=over)
            _add_candidates(variants[identity], candidates, forms)
        variants[identity].names.append(name_of(levels))
        variants[identity].cells.append(levels)
    refuse_collapsed_axes(list(variants.values()))
    return list(variants.values())
