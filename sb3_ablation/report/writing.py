"""Write a report's files."""

from pathlib import Path

from sb3_ablation.errors import InputError
from sb3_ablation.report import formats
from sb3_ablation.report.document import Block, Picture, Table
from sb3_ablation.report.fonts import small_first
from sb3_ablation.report.layout import figure_of

# Lists the figures and tables that a report wrote, so that the next one can remove those, and only those.
_WRITTEN = ".written"


def prepare(folder: Path) -> None:
    try:
        for part in ("figures", "tables"):
            (folder / part).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot hold a report ({error.strerror}). Choose another --out.") from None


def write(folder: Path, title: str, blocks: list[Block], methods: str, width: float) -> Path:
    files: dict[str, bytes] = {}
    images = {}
    for block in blocks:
        if isinstance(block, Picture):
            drawn = figure_of(block, width, small_first()).files()
            files |= {f"figures/{block.name}.{suffix}": data for suffix, data in drawn.items()}
            images[block.name] = drawn["png"]
        elif isinstance(block, Table):
            files[f"tables/{block.name}.csv"] = formats.as_csv(block).encode()
            files[f"tables/{block.name}.tex"] = formats.as_latex(block).encode()
    earlier = (folder / _WRITTEN).read_text("utf-8").splitlines() if (folder / _WRITTEN).is_file() else []
    for path in [*folder.glob("figures/*"), *folder.glob("tables/*")]:
        if path.relative_to(folder).as_posix() in earlier:
            path.unlink()
    files[_WRITTEN] = "".join(f"{name}\n" for name in files).encode()
    files["tables/methods.tex"] = f"{formats.as_latex_text(methods)}\n".encode()
    blocks = [each for each in blocks if not isinstance(each, Picture) or each.is_on_page]
    for page in ("report.md", "report.html"):
        files[page] = formats.render(page, title, blocks, images=images, width=width).encode()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder / "report.html"
