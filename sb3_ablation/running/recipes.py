"""A results folder's copy of its grid and of the user's modules.

Data files are not copied: a trial may have read a secret or gigabytes, and the folder is meant to be passed on.
"""

import shutil
from pathlib import Path, PurePath

from sb3_ablation.errors import InputError
from sb3_ablation.grids.loading import Grid
from sb3_ablation.inputs.bundles import paths_of
from sb3_ablation.inputs.digests import KINDS, MISSING, Inputs, file_digest
from sb3_ablation.results.store import GRID_FILE, RECIPE, Store
from sb3_ablation.yaml_files import as_yaml_file

_ZOO_FILE = "agent_from.yaml"


def _is_inside(path: PurePath) -> bool:
    return not path.anchor and ".." not in path.parts


def _module_place(name: str) -> tuple[PurePath, PurePath] | None:
    """Where an input that is a module lies in a recipe, and the folder there from which it is imported."""
    kind, _, rest = name.partition(":")
    module, _, given = rest.partition(":") if kind == "module" else ("", "", rest)
    if kind not in ("module", "file") or (path := PurePath(given)).suffix != ".py":
        return None
    if kind == "file":
        return (path, PurePath()) if _is_inside(path) else None
    by_name = (
        PurePath(*module.split("."), "__init__.py")
        if path.stem == "__init__"
        else PurePath(*module.split(".")).with_suffix(".py")
    )
    place = path if _is_inside(path) else by_name
    return (place, PurePath(*place.parts[: -len(by_name.parts)])) if _is_inside(place) else None


def store_recipe(store: Store, grid: Grid, inputs: Inputs) -> None:
    """`inputs` are those of the trials that count."""
    content, files = dict(grid.content), dict[PurePath, bytes]()
    if grid.zoo_file is not None:
        files[PurePath(_ZOO_FILE)], content["agent_from"] = grid.zoo_file, _ZOO_FILE
    files[PurePath(GRID_FILE)] = as_yaml_file(content).encode()
    for name, digest in inputs.items():
        if (found := _module_place(name)) and digest != MISSING and file_digest(path := next(paths_of(name))) == digest:
            files[found[0]] = path.read_bytes()
    for place, data in files.items():
        path = store.folder / RECIPE / place
        if not (path.is_file() and path.read_bytes() == data):
            path.parent.mkdir(parents=True, exist_ok=True)
            store.write(path, data)


def lay_out(folder: Path, inputs: Inputs, scratch: Path) -> list[str]:
    """Copy into `scratch` the stored modules, and the data files from the current folder. Returns its search path."""
    roots, copies, lacking = {scratch: None}, dict[PurePath, Path](), list[str]()
    for name, digest in inputs.items():
        if digest == MISSING:
            continue
        kind, _, rest = name.partition(":")
        if found := _module_place(name):
            source = folder / RECIPE / found[0]
            roots[scratch / found[1]], copies[found[0]] = None, source
            if file_digest(source) != digest:
                raise InputError(f"{source}: is missing, or is not the module that was run. Ask for the whole folder.")
        elif kind in ("file", "exists", "folder"):
            lacking += [rest] * (KINDS[kind](rest) != digest)
            copies = {path: path for path in paths_of(name) if path.is_file() and _is_inside(path)} | copies
    if lacking:
        raise InputError(
            f"{', '.join(sorted(lacking))}: the run read these files, and a results folder keeps no copy of data. Put "
            "them there unchanged, counting from the current folder."
        )
    for place, source in copies.items():
        (scratch / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, scratch / place)
    return list(map(str, roots))
