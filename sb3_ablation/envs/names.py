"""Turn the names that users write, such as module:Class, into objects."""

import importlib
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sb3_ablation.errors import InputError


def look_in_current_folder() -> None:
    """Let modules in the current folder be imported, as `python` does and an installed command does not."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()


def import_name(name: str) -> Any:
    """The object for `module:Class` or `module.Class`, or the module for `module:`."""
    look_in_current_folder()
    try:
        return resolve_name(name)
    except Exception as error:  # the user's module may raise anything
        raise InputError(f"{name.rstrip(':')}: cannot be imported ({type(error).__name__}: {error}).") from None
