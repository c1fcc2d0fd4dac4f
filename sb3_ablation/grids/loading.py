"""Load a grid from its name or file, with what it extends and what the user overrides."""

import operator
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from sb3_ablation.envs.facts import misfits
from sb3_ablation.errors import InputError, suggestion
from sb3_ablation.grids.catalogue import BUILT_IN
from sb3_ablation.grids.expansion import expand
from sb3_ablation.grids.schema import GRID_KEYS, AnalysisSettings, GridSettings, as_layer, nested, override, path_of
from sb3_ablation.grids.search_space import Tuning
from sb3_ablation.grids.variants import Variant
from sb3_ablation.parsing import as_list
from sb3_ablation.settings import TrialSettings
from sb3_ablation.yaml_files import as_yaml, parse_yaml, read_mapping

MAX_EXTENDS = 30
GivenGrid = str | PathLike[str] | Mapping[str, Any]


@dataclass(repr=False)
class Grid:
    name: str
    description: str
    variants: list[Variant]
    seeds: Sequence[int]
    snapshots: bool
    analysis: AnalysisSettings
    command: str  # the one that runs this grid; empty if it came as a mapping
    content: dict[str, Any]  # a grid file that gives the same trials, and needs no other grid
    tuning: Tuning
    search_seeds: list[int]  # empty if nothing is tuned
    zoo_file: bytes | None = None  # the one that `agent_from` names, as it was read

    def __repr__(self) -> str:
        return f"<Grid {self.name}; variants: {len(self.variants):,}, seeds: {len(self.seeds):,}>"

    @cached_property
    def has_several_tasks(self) -> bool:
        return len({variant.task for variant in self.variants}) > 1

    def refuse_misfit(self, variant: Variant, returns: Sequence[float] = (), rewards: Sequence[float] = ()) -> None:
        """Refuse a scale that several environments share, if it cannot be this one's."""
        shared = self.analysis.model_dump(exclude=set(variant.analysis)) if self.has_several_tasks else {}
        for key, why in misfits(shared, dict(variant.settings), returns, rewards).items():
            raise InputError(
                f"analysis.{key}: is shared by all the environments, and does not fit {variant.task}: {why}. Move it "
                f"into the entries that it is meant for, as in env: [{{id: ..., analysis: {{{key}: ...}}}}, ...]."
            )


def locate(name: str, folder: Path = Path()) -> Path:
    if name in BUILT_IN:
        return BUILT_IN[name]
    try:
        if (path := folder / Path(name).expanduser()).is_file():
            return path
    except (OSError, RuntimeError):  # not a name that a file could have
        pass
    raise InputError(f"{name[:200]}: is neither a built-in grid nor a file.{suggestion(name, BUILT_IN)}")


def _read(path: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    if path.resolve() in children or len(children) >= MAX_EXTENDS:
        chain = " -> ".join(each.name for each in (*children, path))
        raise InputError(f"extends: {chain} is a cycle or longer than {MAX_EXTENDS} files.")
    return _resolved(read_mapping(path), path.parent, (*children, path.resolve()))


def _resolved(content: dict[str, Any], folder: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    """With what it extends. The files that it names are relative to `folder`."""
    for key, value in content.items():
        if path_of(key, GRID_KEYS) != [key]:
            raise InputError(f"{key}: belongs under `{path_of(key, GRID_KEYS)[0]}:`. Indent it there.")
        if value is None and key in (
            "agent",
            "sweep",
            "variants",
            "components",
            "validation",
            "analysis",
            "env_kwargs",
        ):
            content[key] = {}
    if isinstance(source := content.get("agent_from"), str) and source != "zoo":
        content["agent_from"] = str(folder / source)
    if (parent := content.pop("extends", None)) is None:
        return content
    inherited = _read(locate(str(parent), folder), children)
    if "overrides" in inherited:
        raise InputError(f"extends: {parent} has overrides, which would hide this grid's settings. Edit a copy of it.")
    inherited = {key: value for key, value in inherited.items() if key not in ("name", "description")}
    # A sweep or a search that is only inherited must not hide a value that this file sets.
    for key in content["agent"] if isinstance(content.get("agent"), dict) else ():
        if "sweep" not in content:
            _drop_axis(inherited, ["agent", key])
        if "tune" not in content:
            _drop_searched(inherited, ["agent", key])
    return override(inherited, content)


def _drop_axis(content: dict[str, Any], path: list[str]) -> None:
    if isinstance(content.get("sweep"), dict):
        content["sweep"] = {key: levels for key, levels in content["sweep"].items() if path_of(key) != path}


def _searched(content: dict[str, Any]) -> dict[str, Any]:
    over = content["tune"].get("over") if isinstance(content.get("tune"), dict) else None
    return over if isinstance(over, dict) else {}


def _drop_searched(content: dict[str, Any], path: list[str]) -> None:
    kept = {key: axis for key, axis in _searched(content).items() if path_of(key) != path}
    if len(kept) < len(_searched(content)):
        has_own = any("tune" in (each or {}) for each in (content.get("variants") or {}).values())
        content["tune"] = {**content["tune"], "over": kept} if kept or has_own else {}


def _apply(content: dict[str, Any], overrides: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The grid with the overrides, and those of them that must also win over each variant's own settings."""
    if not isinstance(stored := content.pop("overrides", None) or {}, Mapping):
        raise InputError("overrides: should be a mapping of keys to values.")
    last = as_layer(stored)
    # These two drop inherited settings, so they come first and spare the user's other overrides.
    for key, value in sorted(overrides.items(), key=lambda item: item[0] not in ("env", "agent_from")):
        path = path_of(key, GRID_KEYS[2:])
        sweep = content["sweep"] if isinstance(content.get("sweep"), dict) else {}
        axis = next((name for name in sweep if path_of(name) == path), None)
        if len(path) == 2 and path[0] == "agent" and path[1] != "train_freq":  # which can itself be a list
            axis = axis or key
        if path[0] == "sweep" and len(path) > 1:
            content["sweep"] = {**sweep, ".".join(path[1:]): value}
        elif path[:2] == ["tune", "over"] and len(path) > 2:
            content = override(content, {"tune": {"over": {**_searched(content), ".".join(path[2:]): value}}})
        elif axis is not None and isinstance(value, list):
            content["sweep"] = {**sweep, axis: value}
        elif path[0] in ("variants", "components") and len(path) > 1:
            raise InputError(f"{key}: {path[0]} can only be set whole. Edit a copy from `sb3-ablation grids NAME`.")
        else:
            _drop_axis(content, path)
            _drop_searched(content, path)
            content = override(content, nested(path, value))
            if path[0] not in GRID_KEYS:
                last = override(last, nested(path, value))
    return content, last


def _without_own_analysis(entry: Any, keys: set[str]) -> Any:
    if not isinstance(entry, Mapping) or not isinstance(entry.get("analysis"), Mapping):
        return entry
    return {**entry, "analysis": {key: value for key, value in entry["analysis"].items() if key not in keys}}


def load_grid(
    grid: GivenGrid, overrides: Mapping[str, Any] | None = None, seeds: int | Sequence[int] | None = None
) -> Grid:
    """Load a built-in grid, a file, or a mapping with a file's keys.

    `overrides` takes the keys of `--set`, such as {"gamma": 0.9}.
    """
    overrides = dict(overrides or {})
    if seeds is not None:
        overrides["seeds"] = list(map(int, seeds)) if isinstance(seeds, Iterable) else operator.index(seeds)
    if isinstance(grid, Mapping):  # through YAML, so that it means what its stored file will
        given, name = _resolved(parse_yaml(as_yaml(grid), "grid"), Path(), ()), ""
    else:
        given, name = _read(path := locate(str(grid))), path.stem
    content, last = _apply(given, overrides)
    overridden = {key.removeprefix("analysis.") for key in overrides if key.startswith("analysis.")}
    overridden |= set(overrides["analysis"] if isinstance(overrides.get("analysis"), Mapping) else ())
    if overridden and "env" in content:
        content["env"] = [_without_own_analysis(each, overridden) for each in as_list(content["env"])]
    if isinstance(content.get("sweep"), dict) and "env" in content["sweep"]:
        raise InputError("sweep.env: write the list as `env: [...]` at the top of the grid.")
    settings = GridSettings.parse({key: value for key, value in content.items() if key in GRID_KEYS})
    if isinstance(settings.seeds, list) and len(set(settings.seeds)) < len(settings.seeds):
        raise InputError("seeds: a seed is listed twice.")
    variants = expand(
        settings, {key: value for key, value in content.items() if key in TrialSettings.model_fields}, last
    )
    if last and (settings.variants or any(each.settings for each in settings.env)):
        content["overrides"] = last
    words = ["sb3-ablation", "run", "--grid", str(grid)]
    for key, value in overrides.items():
        text = value if isinstance(value, str) else as_yaml(value, key)
        words += ["--seeds", text] if key == "seeds" and isinstance(value, int) else ["--set", f"{key}={text}"]
    chosen = range(settings.seeds) if isinstance(settings.seeds, int) else settings.seeds
    search_seeds = settings.tune.search_seeds(chosen) if any(each.candidates for each in variants) else []
    command, name = shlex.join(words) if name else "", name if name and "name" not in content else settings.name
    described = name, settings.description, variants, chosen, settings.snapshots, settings.analysis
    loaded = Grid(*described, command, content, settings.tune, search_seeds)
    if settings.agent_from not in (None, "zoo"):
        loaded.zoo_file = Path(str(settings.agent_from)).read_bytes()
    for variant in variants:
        loaded.refuse_misfit(variant)
    return loaded
