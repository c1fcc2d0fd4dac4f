"""The present digest of an input, by its name."""

import ast
import hashlib
import importlib
import os
import platform
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from sb3_ablation.inputs.places import LIBRARIES, is_own, locate_module

Inputs = dict[str, str]
MISSING = "missing"


def digest_of(parts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:20]


@lru_cache(maxsize=4096)
def _content_digest(path: Path, *_unchanged_while: int) -> str:
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError, RecursionError):
            return digest_of([ast.unparse(ast.parse(path.read_bytes()))])  # so comments and layout do not count
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def file_digest(path: str | Path) -> str:
    try:
        facts = (path := Path(path).absolute()).stat()
        return _content_digest(path, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_size) if path.is_file() else MISSING
    except (OSError, ValueError):
        return MISSING


def _module(name_and_path: str) -> str:
    """Another file may have taken the name, and the user's code may extend the search path for itself."""
    name, _, path = name_and_path.partition(":")
    found = locate_module(name)
    return file_digest(found if found is not None and (is_own(found) or not path) else path)


def _listing(pattern: str) -> str:
    folder, _, suffix = pattern.rpartition("*")
    try:
        names = os.listdir(folder or ".")  # noqa: PTH208
    except OSError:
        return MISSING
    return digest_of(
        sorted(name for name in names if name.endswith(suffix) and not name.startswith((".", "__pycache__")))
    )


@cache
def distribution_of(package: str) -> tuple[str, str] | None:
    """The name and version of what installed a top-level module. `packages_distributions` would take a second."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.metadata(package)["Name"], metadata.version(package)
    for each in metadata.distributions():
        listed = f"\n{each.read_text('RECORD')}"
        if (
            package in (each.read_text("top_level.txt") or "").split()
            or f"\n{package}/" in listed
            or f"\n{package}." in listed
        ):
            return each.name, each.version
    return None


@cache
def _package(name: str) -> str:
    """Its version, and its code if it is installed: `pip install .` need not change the version."""
    spec, files = find_spec(name), list[Path]()
    for place in (spec.submodule_search_locations or [spec.origin or ""]) if spec else ():
        if not is_own(root := Path(place).absolute()):
            files += sorted(root.rglob("*.py")) if root.is_dir() else [root] * root.is_file()
    version = (distribution_of(name) or (name, "unversioned"))[1]
    return (
        MISSING
        if spec is None
        else f"{version} {digest_of(hashlib.sha256(each.read_bytes()).digest() for each in files)}"
    )


# By the first part of an input's name.
KINDS: Mapping[str, Callable[[str], str]] = {
    "file": file_digest,
    "module": _module,
    "folder": _listing,
    "exists": lambda path: "present" if os.path.exists(path) else MISSING,  # noqa: PTH110  # it never raises
    "package": _package,
}


def forget_installed() -> None:
    """Before a run or a report, since a process can outlive an installation."""
    importlib.invalidate_caches()
    for function in (distribution_of, _package, library_versions):
        function.cache_clear()


def describe(names: Iterable[str], most: int = 5) -> str:
    def one(name: str) -> str:
        kind, _, rest = name.partition(":")
        if kind == "module":
            return rest.partition(":")[2] or f"the module {rest.rstrip(':')}"
        return {"package": f"the package {rest}", "policy": "custom_policies"}.get(kind, rest)

    described = sorted(set(map(one, names)))
    return ", ".join(described[:most]) + (f" and {len(described) - most} other files" if len(described) > most else "")


@cache
def library_versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: metadata.version(name) for name in LIBRARIES.values()}}
