"""Expand a grid into variants, and give each trial an id that follows from its content."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, cast

from sb3_ablation import settings as settings_module
from sb3_ablation.errors import InputError
from sb3_ablation.grids.equivalence import canonical, fingerprint
from sb3_ablation.grids.named_code import own_names
from sb3_ablation.grids.schema import MAX_TRIALS, MAX_VARIANTS, EnvEntry, GridSettings, as_layer, override, path_of
from sb3_ablation.plain_data import as_json, show
from sb3_ablation.settings import TrialSettings
from sb3_ablation.yaml_files import read_mapping
from sb3_ablation.zoo import hyperparameters, published


def digest(content: Any) -> str:
    return hashlib.sha256(fingerprint(content).encode()).hexdigest()[:20]


@dataclass
class Variant:
    """One algorithm on one environment. It fills several cells of the grid if they are all that algorithm."""

    settings: TrialSettings
    task: str  # the environment's id, with its own settings if the id is listed twice
    analysis: dict[str, Any] = field(default_factory=dict)  # the environment's own
    names: list[str] = field(default_factory=list)
    cells: list[dict[str, Any]] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.names[0] + (f" (+{len(self.names) - 1} identical)" if len(self.names) > 1 else "")

    @cached_property
    def key(self) -> str:
        # Format 1 had no record of inputs, so its trials can count only where nothing is imported.
        imports = {"inputs": "recorded"} if own_names(self.settings) else {}
        return digest([settings_module.SEMANTICS_VERSION, self.settings.changes(), imports])

    def trial_id(self, seed: int) -> str:
        return digest([self.key, seed])


def short_name(key: str) -> str:
    return key.removeprefix("agent.").removeprefix("policy_kwargs.").replace("target_update_interval", "C")


def _name(cell: Mapping[str, Any]) -> str:
    parts = (value if key == "variant" else f"{short_name(key)}={show(value)}" for key, value in cell.items())
    return ", ".join(parts) or "DQN"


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


def value_at(settings: TrialSettings, key: str) -> Any:
    """The value of a key such as `gamma` or `env_kwargs.size`, as JSON."""
    return as_json(
        reduce(
            lambda inner, part: inner[part if part in inner else cast(str, int(part))],
            path_of(key),
            settings.model_dump(),
        )
    )


def _cells(
    grid: GridSettings, base: Mapping[str, Any], last: Mapping[str, Any]
) -> Iterator[tuple[EnvEntry, dict[str, Any], TrialSettings]]:
    entries = None
    if grid.agent_from is not None:
        entries = published.HYPERPARAMETERS if grid.agent_from == "zoo" else read_mapping(Path(grid.agent_from))
    arms = grid.variants or {"": {}}
    for env, (name, arm), levels in itertools.product(
        grid.env, arms.items(), list(itertools.product(*grid.sweep.values()))
    ):
        swept = dict(zip(grid.sweep, levels, strict=True))
        values = reduce(override, [env.settings, as_layer(arm), as_layer(swept), last], {**base, "env": env.id})
        zoo = None
        if entries is not None:
            spec = _spec(str(values["env"]))
            zoo = hyperparameters.settings_for(
                spec.id, "AtariEnv" in str(spec.entry_point), entries, str(grid.agent_from)
            )
        given, settings = _resolve(values, zoo)
        cell = {key: value_at(given, key) for key in swept}
        yield env, ({"variant": str(name)} if grid.variants else {}) | cell, settings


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


def _task_name(entry: EnvEntry, env: str, entries: list[EnvEntry]) -> str:
    is_repeated = sum(_full_id(each.id) == env for each in entries) > 1
    return f"{env} ({', '.join(_flat(entry.settings))})" if is_repeated and entry.settings else env


def _check_size(grid: GridSettings) -> None:
    for key, levels in grid.sweep.items():
        if not levels:
            raise InputError(f"sweep.{key}: the list is empty.")
    variants = len(grid.env) * max(len(grid.variants), 1) * math.prod(map(len, grid.sweep.values()))
    trials = variants * (grid.seeds if isinstance(grid.seeds, int) else len(grid.seeds))
    if variants > MAX_VARIANTS:
        raise InputError(f"sweep: makes more than the limit of {MAX_VARIANTS:,} variants. Split the grid.")
    if trials > MAX_TRIALS:
        raise InputError(f"seeds: makes {trials:,} trials, and the limit is {MAX_TRIALS:,}. Split the grid.")


def _sets(layer: Any, path: list[str]) -> bool:
    return not path or (isinstance(layer, Mapping) and path[0] in layer and _sets(layer[path[0]], path[1:]))


def expand(grid: GridSettings, base: Mapping[str, Any], last: Mapping[str, Any]) -> list[Variant]:
    """`base` holds the settings that all trials start from, and `last` those that override everything."""
    _check_size(grid)
    layers = {f"variants.{name}": as_layer(arm) for name, arm in grid.variants.items()}
    for name, layer in (layers | {f"env: {each.id}": each.settings for each in grid.env}).items():
        if both := [key for key in grid.sweep if _sets(layer, path_of(key))]:
            raise InputError(f"{name}: sets {both[0]}, which the sweep overrides. Keep it in one of them.")
    cells = list(_cells(grid, base, last))
    places = {(id(entry), settings.env): entry for entry, _, settings in cells}
    names = {
        place: (_full_id(place[1]), _task_name(entry, _full_id(place[1]), grid.env)) for place, entry in places.items()
    }
    variants, seen = dict[str, Variant](), set()
    for entry, cell, settings in cells:
        env, task = names[id(entry), settings.env]
        settings = settings.model_copy(update={"env": env})
        if (place := fingerprint([task, cell])) in seen:
            raise InputError(f"sweep, env: {_name(cell)} on {task} is listed twice.")
        seen.add(place)
        own_analysis = entry.analysis.model_dump(exclude_none=True)
        variant = variants.setdefault(fingerprint([task, canonical(settings)]), Variant(settings, task, own_analysis))
        variant.names.append(_name(cell))
        variant.cells.append(cell)
    _refuse_collapsed_axes(list(variants.values()))
    return list(variants.values())


def _refuse_collapsed_axes(variants: list[Variant]) -> None:
    for axis in variants[0].cells[0]:
        contexts: dict[str, set[int]] = {}
        levels = set()
        for index, variant in enumerate(variants):
            for cell in variant.cells:
                levels.add(fingerprint(cell[axis]))
                contexts.setdefault(fingerprint([variant.task, {**cell, axis: None}]), set()).add(index)
        is_swept = len(contexts) < sum(len(variant.cells) for variant in variants)
        if is_swept and all(len(members) == 1 for members in contexts.values()):
            where = "variants" if axis == "variant" else f"sweep.{axis}"
            raise InputError(
                f"{where}: all {len(levels)} are the same algorithm. {_why_same(axis, variants[0].settings)}"
            )


def _why_same(axis: str, settings: TrialSettings) -> str:
    agent, name = settings.agent, axis.removeprefix("agent.")
    if name in ("target_update_interval", "tau", "freeze_target_once") and agent.bootstrap == "online":
        return "bootstrap: online has no target network. Use bootstrap: target."
    if name == "target_update_interval":
        return (
            f"C counts steps and training happens every {agent.train_freq} steps, so any C up to that refreshes the "
            "target before each round of updates. Use larger values, a smaller train_freq, or bootstrap: online."
        )
    if name == "bootstrap":
        return "The target is refreshed before every update, so it is the online network. Raise target_update_interval."
    if name.startswith("priority"):
        return "It acts only with sampling: prioritized. Set that."
    if name == "exploration_fraction":
        return "exploration_steps overrides it. Sweep that instead."
    if not agent.replay:
        return "replay: false fixes the buffer, the batch, the sampling and the frequency. Turn replay on."
    return "They resolve to the same training; --dry-run on one of them shows its settings. Change one or remove it."
