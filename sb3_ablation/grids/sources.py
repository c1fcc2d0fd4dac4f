"""Find the user's own source files that a trial depends on. Their text is part of the trial's id."""

import ast
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from importlib.util import decode_source, find_spec, resolve_name
from pathlib import Path
from typing import Any

from sb3_ablation.envs import making
from sb3_ablation.envs.names import look_in_current_folder
from sb3_ablation.errors import InputError
from sb3_ablation.settings import TrialSettings

# Their versions are recorded with each trial instead.
_LIBRARIES = {"gymnasium", "stable_baselines3", "torch", "th", "nn", "numpy", "ale_py", "sb3_ablation"}
_LIBRARIES |= {"custom_policies", *sys.stdlib_module_names}


def names_a_class(key: str, value: Any) -> bool:
    """Whether an entry of policy_kwargs is the name of something to import."""
    return key.endswith(("_class", "_fn")) and isinstance(value, str)


def _names_in(keywords: Mapping[str, Any]) -> Iterator[str]:
    for key, value in keywords.items():
        if isinstance(value, Mapping):
            yield from _names_in(value)
        elif names_a_class(key, value):
            yield value


def _module_of(name: str) -> str:
    return name.partition(":")[0] if ":" in name else name.rpartition(".")[0]


def modules_named(settings: TrialSettings) -> frozenset[str]:
    entry_point = making.find_spec(settings.env).entry_point
    names = [settings.agent.policy, *_names_in(settings.agent.policy_kwargs), *dict(making.wrapper_calls(settings))]
    names.append(entry_point if isinstance(entry_point, str) else f"{getattr(entry_point, '__module__', '')}:")
    modules = {settings.env.rpartition(":")[0], *map(_module_of, names)}
    if "__main__" in modules:
        raise InputError(
            "env, policy: workers cannot see your script. Move the class to a module and write module:Name."
        )
    return frozenset(module for module in modules if module and module.partition(".")[0] not in _LIBRARIES)


def _files_along(module: str, root: Path) -> Iterator[Path]:
    """The files under `root` that importing `module` runs."""
    parts = module.split(".")
    for depth in range(1, len(parts) + 1):
        stem = root.joinpath(*parts[:depth])
        yield from (file for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")) if file.is_file())


def _imports(text: str, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _root_of(module: str) -> Path | None:
    """The folder on the import path that holds the module's top-level package."""
    top = module.partition(".")[0]
    spec = PathFinder.find_spec(top) or find_spec(top)
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(place).parent if place else None


def read_sources(modules: frozenset[str]) -> dict[str, str]:
    """The text of the modules and of what they import from beside them, by path from the import root."""
    look_in_current_folder()
    sources: dict[str, str] = {}
    for first in sorted(modules):
        if (root := _root_of(first)) is None:
            raise InputError(f"{first}: no such module in the current folder or among the installed packages.")
        # Beside an installed package lie all the other libraries.
        only = first.partition(".")[0] if root.name.endswith("-packages") else None
        waiting = [first]
        while waiting:
            module = waiting.pop()
            if only not in (None, top := module.partition(".")[0]) or top in _LIBRARIES:
                continue
            for file in _files_along(module, root):
                path = file.relative_to(root)
                if path.as_posix() not in sources:
                    try:
                        text = sources[path.as_posix()] = decode_source(file.read_bytes())
                        waiting += _imports(text, ".".join(path.parent.parts))
                    except (SyntaxError, ValueError) as error:
                        raise InputError(f"{path}: is not valid Python ({error}).") from None
    return sources
