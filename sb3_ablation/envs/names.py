"""Turn the names that users write, such as module:Class, into objects."""

import importlib
import re
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sb3_ablation.errors import InputError

# Installed beside this package, and found by its place, since a user's module may have the same name.
POLICIES_FOLDER = Path(__file__).parents[2] / "custom_policies"
if not POLICIES_FOLDER.is_dir():  # a copy of this package alone
    POLICIES_FOLDER = Path(find_spec("custom_policies").origin).parent  # type: ignore[union-attr, arg-type]


def look_in_current_folder() -> None:
    """Let modules in the current folder be imported, as `python` does and an installed command does not."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()


def _refuse_hidden_module(module: str) -> None:
    beside = PathFinder.find_spec(module, [str(Path.cwd())]) if module.isidentifier() else None
    if beside is not None and beside.origin is not None:
        found = getattr(sys.modules[module], "__spec__", None) if module in sys.modules else find_spec(module)
        if found is not None and Path(found.origin or "").resolve() != Path(beside.origin).resolve():
            raise InputError(f"{module}: another module of that name hides yours in this folder. Rename yours.")


def import_name(name: str) -> Any:
    """The object for `module:Class` or `module.Class`, or the module for `module:`."""
    look_in_current_folder()
    _refuse_hidden_module(re.split(r"[.:]", name)[0])
    try:
        return resolve_name(name)
    except Exception as error:  # the user's module may raise anything
        raise InputError(f"{name.rstrip(':')}: cannot be imported ({type(error).__name__}: {error}).") from None


def import_class(name: str, base: type) -> Any:
    if not (isinstance(found := import_name(name), type) and issubclass(found, base)):
        raise InputError(f"{name}: should be a subclass of {base.__name__}.")
    return found
