"""Write a report's files."""

from pathlib import Path

from sb3_ablation.errors import InputError
from sb3_ablation.report import formats
from sb3_ablation.report.document import Block, Picture, Table
from sb3_ablation.report.drawing import files_of

# Lists the figures and tables that a report wrote, so that the next one can remove those, and only those.
_WRITTEN = ".written"


def prepare(folder: Path) -> None:
    try:
        for part in ("figures", "tables"):
            (folder / part).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot hold a report ({error.strerror}). Choose another --out.") from None


def write(folder: Path, title: str, blocks: list[Block], methods: str, width: float) -> Path:
    pictures = [each for each in blocks if isinstance(each, Picture)]
    drawn = dict(zip((each.name for each in pictures), files_of(pictures, width), strict=True))
    files = {f"figures/{name}.{suffix}": data for name, each in drawn.items() for suffix, data in each.items()}
    for table in (each for each in blocks if isinstance(each, Table)):
        files[f"tables/{table.name}.csv"] = formats.as_csv(table).encode()
        files[f"tables/{table.name}.tex"] = formats.as_latex(table).encode()
    earlier = (folder / _WRITTEN).read_text("utf-8").splitlines() if (folder / _WRITTEN).is_file() else []
    for path in [*folder.glob("figures/*"), *folder.glob("tables/*")]:
        if path.relative_to(folder).as_posix() in earlier:
            path.unlink()
    files[_WRITTEN] = "".join(f"{name}\n" for name in files).encode()
    files["tables/methods.tex"] = f"{formats.as_latex_text(methods)}\n".encode()
    blocks = [each for each in blocks if not isinstance(each, Picture) or each.is_on_page]
    images = {name: each["png"] for name, each in drawn.items()}
    for page in ("report.md", "report.html"):
        files[page] = formats.render(page, title, blocks, images=images, width=width).encode()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder / "report.html"
