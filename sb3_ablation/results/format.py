"""One trial as one zip of JSON and .npy arrays, and the description of a folder's grid."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sb3_ablation.errors import InputError
from sb3_ablation.inputs.policies import RELEASED

FORMAT_VERSION = 2
TRAINING_COLUMNS = np.dtype([("step", "<i8"), ("return", "<f8"), ("length", "<i8")])
_COUNTS = ("episode", "step", "updates")

_POLICIES_OF_FORMAT_1 = ("DuelingPolicy", "LayerNormPolicy", "LinearPolicy", "StudyPolicy", "TabularPolicy")

Weights = dict[str, np.ndarray]


class Snapshot(NamedTuple):
    weights: Weights
    wrapper_state: list[dict[str, Any]]


class Damaged(Exception):
    """A stored file is not what was written."""


@dataclass(repr=False)
class Trial:
    id: str
    seed: int
    variant: str
    settings: dict[str, Any]
    versions: dict[str, str]
    path: str  # the driver and network that trained it
    totals: dict[str, int]  # episodes, steps and updates
    validations: np.ndarray  # a record per validation
    training: np.ndarray  # a record per training episode
    evaluations: np.ndarray  # a record per snapshot that was evaluated on fresh episodes
    has_snapshots: bool = False
    inputs: dict[str, str] = field(default_factory=dict)  # the digest of each thing of the user's that it read

    def __repr__(self) -> str:
        return f"<Trial of {self.variant}, seed {self.seed}: {len(self.validations):,} validations>"


@dataclass
class VariantEntry:
    label: str
    key: str
    settings: dict[str, Any]
    trials: list[tuple[int, str]] = field(repr=False)  # seed and id
    cells: list[dict[str, Any]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    imported: bool = False
    task: str = ""  # the environment's name in reports, if it is not just its id
    analysis: dict[str, Any] = field(default_factory=dict)  # the environment's own
    tuned: dict[str, Any] = field(default_factory=dict)  # the values that a search has tried or chosen
    search: "SearchEntry | None" = None


@dataclass
class SearchEntry:
    """Until a candidate is chosen, its variant's entry has the shared setting and no trials."""

    over: dict[str, Any]
    shared: VariantEntry  # the variant at the grid's shared setting, on the reported seeds
    candidates: list[VariantEntry]  # on the search seeds
    chosen: int | None


@dataclass
class Manifest:
    name: str
    description: str
    command: str
    analysis: dict[str, Any]
    variants: list[VariantEntry]
    notes: list[str] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)  # as they were at the run
    tune: dict[str, Any] = field(default_factory=dict)  # the search's score and per_env


def as_records(rows: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Rows with the same keys as a structured array."""
    names = list(rows[0]) if rows else ["return"]
    kinds = [(name, "<U8" if name == "snapshot" else "<i8" if name in _COUNTS else "<f8") for name in names]
    return np.array([tuple(row[name] for name in names) for row in rows], kinds)


def _versioned(content: Mapping[str, Any]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **content}, allow_nan=False, default=vars)


def _unversioned(data: bytes, path: Path) -> dict[str, Any]:
    content = json.loads(data)
    if (version := content.pop("format_version")) > FORMAT_VERSION:
        raise InputError(
            f"{path}: has result format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade sb3-ablation."
        )
    return content


def encode_trial(trial: Trial, snapshots: Mapping[str, Snapshot]) -> bytes:
    arrays = {name: value for name, value in vars(trial).items() if isinstance(value, np.ndarray)}
    facts = {name: value for name, value in vars(trial).items() if name not in (*arrays, "has_snapshots")}
    arrays |= {f"{which}/{name}": array for which, each in snapshots.items() for name, array in each.weights.items()}
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(zipfile.ZipInfo("trial.json"), _versioned(facts))
        for which, each in snapshots.items():
            if each.wrapper_state:
                archive.writestr(zipfile.ZipInfo(f"wrappers/{which}.json"), json.dumps(each.wrapper_state))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return data.getvalue()


@lru_cache(maxsize=4096)
def _layout(header: bytes) -> np.dtype:
    read = np.lib.format.read_array_header_1_0 if header[6] == 1 else np.lib.format.read_array_header_2_0
    return read(io.BytesIO(header[8:]))[2]


def _read_records(data: bytes) -> np.ndarray:
    """As np.load, which would parse the same header anew for each of thousands of trials."""
    start = data.index(b"\n", 12) + 1
    return np.frombuffer(data, _layout(data[:start]), offset=start)


_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, AttributeError, RuntimeError)


def _inputs_of_format_1(settings: Mapping[str, Any]) -> dict[str, str]:
    """It recorded none. The user's modules were in the id, and a policy of ours was as released."""
    policy = settings.get("agent", {}).get("policy")
    return {f"policy:{policy}": RELEASED} if policy in _POLICIES_OF_FORMAT_1 else {}


def read_trial(path: Path) -> Trial:
    try:
        with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
            facts = _unversioned(archive.read("trial.json"), path)
            arrays: dict[str, Any] = {
                name: _read_records(archive.read(f"{name}.npy")) for name in ("validations", "training", "evaluations")
            }
            weights = [name for name in archive.namelist() if "/" in name]
            for name in weights:
                archive.read(name)  # raises if the checksum is wrong
            final, best = (
                {name.partition("/")[2] for name in weights if name.startswith(each)} for each in ("final/", "best/")
            )
            if final != best:
                raise LookupError(f"it lacks the weights {min(final ^ best)}")
            facts.setdefault("inputs", _inputs_of_format_1(facts["settings"]))
            trial = Trial(**facts, **arrays, has_snapshots=bool(weights))
    except InputError:
        raise
    except (*_DAMAGE, OSError) as error:
        raise Damaged(f"{path.name} is damaged ({error})") from None
    if trial.id != path.stem:
        raise Damaged(f"{path.name} holds another trial")
    return trial


def read_snapshot(path: Path, which: str) -> Snapshot:
    try:
        with np.load(path, allow_pickle=False) as archive:
            weights = {name.partition("/")[2]: archive[name] for name in archive.files if name.startswith(f"{which}/")}
            return Snapshot(weights, json.loads(archive.get(f"wrappers/{which}.json", "[]")))
    except _DAMAGE as error:
        raise InputError(f"{path}: is damaged ({error}). Run the grid again to replace it.") from None


def encode_manifest(manifest: Manifest) -> bytes:
    return _versioned(vars(manifest)).encode()


def _read_entry(fields: dict[str, Any]) -> VariantEntry:
    if (search := fields.get("search")) is not None:
        entries = {"shared": _read_entry(search["shared"]), "candidates": list(map(_read_entry, search["candidates"]))}
        search = SearchEntry(**search | entries)
    fields["search"] = search
    return VariantEntry(**fields)


def read_manifest(path: Path) -> Manifest:
    try:
        content = _unversioned(path.read_bytes(), path)
        return Manifest(**{**content, "variants": list(map(_read_entry, content["variants"]))})
    except InputError:
        raise
    except _DAMAGE:
        raise Damaged(f"{path}: is damaged. Run the grid again: it keeps every finished trial.") from None
