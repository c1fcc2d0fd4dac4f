"""Expand a grid into variants, and give each trial an id that follows from its content."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, reduce
from pathlib import Path
from typing import Any

from sb3_ablation import settings as settings_module
from sb3_ablation.errors import InputError
from sb3_ablation.grids.equivalence import canonical, fingerprint
from sb3_ablation.grids.schema import MAX_TRIALS, MAX_VARIANTS, GridSettings, as_layer, override, path_of
from sb3_ablation.settings import TrialSettings
from sb3_ablation.yaml_files import read_mapping
from sb3_ablation.zoo import hyperparameters, published


def digest(content: Any) -> str:
    return hashlib.sha256(fingerprint(content).encode()).hexdigest()[:20]


@dataclass
class Variant:
    """One algorithm on one environment. It fills several cells of the grid if they are all that algorithm."""

    settings: TrialSettings
    sources: dict[str, str]
    names: list[str] = field(default_factory=list)
    cells: list[dict[str, Any]] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.names[0] + (f" (+{len(self.names) - 1} identical)" if len(self.names) > 1 else "")

    @cached_property
    def key(self) -> str:
        return digest([settings_module.SEMANTICS_VERSION, self.settings.changes(), self.sources])

    def trial_id(self, seed: int) -> str:
        return digest([self.key, seed])


def show(value: Any) -> str:
    """A setting's value in a label."""
    if isinstance(value, bool) or value is None:
        return "on" if value else "off"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {show(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(show, value)) + "]"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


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


def _cells(
    grid: GridSettings, base: Mapping[str, Any], last: Mapping[str, Any]
) -> Iterator[tuple[dict[str, Any], TrialSettings]]:
    entries = None
    if grid.agent_from is not None:
        entries = published.HYPERPARAMETERS if grid.agent_from == "zoo" else read_mapping(Path(grid.agent_from))
    arms = grid.variants or {"": {}}
    for env, (name, arm), levels in itertools.product(
        grid.env, arms.items(), list(itertools.product(*grid.sweep.values()))
    ):
        swept = dict(zip(grid.sweep, levels, strict=True))
        values = reduce(override, [as_layer(arm), as_layer(swept), last], {**base, "env": env})
        zoo = None
        if entries is not None:
            zoo = hyperparameters.settings_for(
                _full_id(str(values["env"])).rpartition(":")[2], entries, str(grid.agent_from)
            )
        given, settings = _resolve(values, zoo)
        plain = given.model_dump(mode="json")
        cell = {key: reduce(dict.__getitem__, path_of(key), plain) for key in swept}
        yield ({"variant": name} if grid.variants else {}) | cell, settings


def _full_id(env: str) -> str:
    # Imported late, so that a mistyped key is reported without the wait for Gymnasium.
    from sb3_ablation.envs.making import find_spec

    module, colon, _ = env.rpartition(":")
    return module + colon + find_spec(env).id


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
    for name, arm in grid.variants.items():
        if both := [key for key in grid.sweep if _sets(as_layer(arm), path_of(key))]:
            raise InputError(f"variants.{name}: sets {both[0]}, which the sweep overrides. Keep it in one of them.")
    cells = list(_cells(grid, base, last))

    from sb3_ablation.grids.sources import modules_named, read_sources

    sources, variants, seen = cache(read_sources), dict[str, Variant](), set()
    for cell, settings in cells:
        settings = settings.model_copy(update={"env": _full_id(settings.env)})
        if (place := fingerprint([settings.env, cell])) in seen:
            raise InputError(f"sweep, env: {_name(cell)} on {settings.env} is listed twice.")
        seen.add(place)
        variant = variants.setdefault(
            fingerprint(canonical(settings)), Variant(settings, sources(modules_named(settings)))
        )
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
                contexts.setdefault(fingerprint([variant.settings.env, {**cell, axis: None}]), set()).add(index)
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
