"""Which files are the user's own, and which file a module's name stands for."""

import sys
import sysconfig
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from sb3_ablation.envs.names import POLICIES_FOLDER

# What every trial is built on. Their versions are stored with it, and a new one retrains nothing.
LIBRARIES = {
    "sb3_ablation": "sb3-ablation",
    "stable_baselines3": "stable-baselines3",
    "torch": "torch",
    "gymnasium": "gymnasium",
    "numba": "numba",
    "numpy": "numpy",
}
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/run", "/usr/lib", "/usr/share")


@cache
def _library_folders() -> list[Path]:
    origins = (spec.origin for spec in map(find_spec, LIBRARIES) if spec is not None and spec.origin)
    folders = [
        *_SYSTEM,
        sysconfig.get_path("stdlib"),
        str(POLICIES_FOLDER),
        *(str(Path(each).parent) for each in origins),
    ]
    return [Path(folder).absolute() for folder in folders if not Path.cwd().is_relative_to(folder)]


def is_own(path: Path) -> bool:
    """Whether an absolute path is outside Python, the installed packages and the system."""
    if any(part.endswith(("site-packages", "dist-packages", ".dist-info", ".egg-info")) for part in path.parts):
        return False
    return not any(map(path.is_relative_to, _library_folders()))


def own_file_of(module: object) -> Path | None:
    """A loaded module's file, or its folder if it has none, provided that it is the user's."""
    spec = getattr(module, "__dict__", {}).get("__spec__")
    place = spec and (spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None))
    return Path(place).absolute() if place and is_own(Path(place).absolute()) else None


def locate_module(name: str, search_path: list[str] | None = None) -> Path | None:
    """The file that an import would run. Nothing is imported."""
    folders, spec = [*sys.path, str(Path.cwd())] if search_path is None else search_path, None
    for part in name.split("."):
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return None
        folders = list(spec.submodule_search_locations or ())
    return Path(spec.origin).absolute() if spec is not None and spec.origin else None
