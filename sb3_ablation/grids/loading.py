"""Load a grid from its name or file, with what it extends and what the user overrides."""

import itertools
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
from sb3_ablation.grids.schema import GRID_KEYS, AnalysisSettings, GridSettings, nested, override, path_of
from sb3_ablation.grids.search_space import Tuning
from sb3_ablation.grids.variants import Variant
from sb3_ablation.settings import TrialSettings
from sb3_ablation.yaml_files import as_yaml, read_mapping

MAX_EXTENDS = 30


@dataclass
class Grid:
    name: str
    description: str
    variants: list[Variant]
    seeds: Sequence[int]
    snapshots: bool
    analysis: AnalysisSettings
    command: str  # the one that runs this grid
    tuning: Tuning
    search_seeds: list[int]  # empty if nothing is tuned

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
    content = read_mapping(path)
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
        content["agent_from"] = str(path.parent / source)
    if (parent := content.pop("extends", None)) is None:
        return content
    inherited = _read(locate(str(parent), path.parent), (*children, path.resolve()))
    inherited.pop("description", None)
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
    last: dict[str, Any] = {}
    # These two drop inherited settings, so they come first and spare the user's other overrides.
    for key, value in sorted(overrides.items(), key=lambda item: item[0] not in ("env", "agent_from")):
        path = path_of(key, GRID_KEYS[1:])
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


def load_grid(
    grid: str | PathLike[str], overrides: Mapping[str, Any] | None = None, seeds: int | Sequence[int] | None = None
) -> Grid:
    """Load a built-in grid or a file. `overrides` takes the keys of `--set`, such as {"gamma": 0.9}."""
    path, overrides = locate(str(grid)), dict(overrides or {})
    if seeds is not None:
        overrides["seeds"] = list(map(int, seeds)) if isinstance(seeds, Iterable) else operator.index(seeds)
    content, last = _apply(_read(path), overrides)
    if isinstance(content.get("sweep"), dict) and "env" in content["sweep"]:
        raise InputError("sweep.env: write the list as `env: [...]` at the top of the grid.")
    settings = GridSettings.parse({key: value for key, value in content.items() if key in GRID_KEYS})
    if isinstance(settings.seeds, list) and len(set(settings.seeds)) < len(settings.seeds):
        raise InputError("seeds: a seed is listed twice.")
    variants = expand(
        settings, {key: value for key, value in content.items() if key in TrialSettings.model_fields}, last
    )
    overridden = {key.partition(".")[2] for key in overrides if key.startswith("analysis.")} | set(
        overrides.get("analysis") or ()
    )
    for variant, key in itertools.product(variants, overridden):
        variant.analysis.pop(key, None)  # its candidates share the mapping
    words = ["sb3-ablation", "run", "--grid", str(grid)]
    for key, value in overrides.items():
        text = value if isinstance(value, str) else as_yaml(value)
        words += ["--seeds", text] if key == "seeds" and isinstance(value, int) else ["--set", f"{key}={text}"]
    chosen = range(settings.seeds) if isinstance(settings.seeds, int) else settings.seeds
    search_seeds = settings.tune.search_seeds(chosen) if any(each.candidates for each in variants) else []
    described = path.stem, settings.description, variants, chosen, settings.snapshots, settings.analysis
    loaded = Grid(*described, shlex.join(words), settings.tune, search_seeds)
    for variant in variants:
        loaded.refuse_misfit(variant)
    return loaded
