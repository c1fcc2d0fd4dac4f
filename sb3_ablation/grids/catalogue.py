"""The built-in grids: our own, and those of the published studies."""

from pathlib import Path

_HERE = Path(__file__).parent
STUDIES = sorted(each.parent for each in _HERE.parent.glob("studies/*/grids"))
_FOLDERS = [_HERE / "builtin", *(each / "grids" for each in STUDIES)]
BUILT_IN = dict(sorted((path.stem, path) for folder in _FOLDERS for path in folder.glob("*.yaml")))
