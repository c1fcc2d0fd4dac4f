"""The built-in grids."""

from pathlib import Path

BUILT_IN = {
    path.stem: path for path in sorted((Path(__file__).parent / "builtin").glob("*.yaml"), key=lambda p: p.stem)
}
