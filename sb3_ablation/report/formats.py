"""Write a report's parts as HTML, Markdown, CSV and LaTeX, with users' text kept as text."""

import base64
import csv
import io
import math
import re
from collections.abc import Iterator

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from sb3_ablation.analysis.numbers import Estimate, Share, show_number
from sb3_ablation.report.document import Block, Cell, Table
from sb3_ablation.results.export import as_csv_text

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # after a line break these would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def as_text(cell: Cell) -> str:
    text = show_number(cell) if isinstance(cell, float) else f"{cell:,}" if isinstance(cell, int) else str(cell)
    return " ".join(text.split())


def as_markdown(cell: Cell) -> str:
    """Brackets and underscores are escaped only where they could act, so that the raw text reads well too."""
    return re.sub(r"[\\`*<>|$&~#]|(?<=\])[(:\[]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", as_text(cell))


def _fence(code: str) -> str:
    return "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])


def _is_text(table: Table, title: str) -> bool:
    return all(isinstance(row[title], str) for row in table.rows)


def render(template: str, title: str, blocks: list[Block]) -> str:
    environment = Environment(
        loader=PackageLoader("sb3_ablation.report"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "text": as_text,
        "markdown": as_markdown,
        "fence": _fence,
        "kind": lambda block: type(block).__name__,
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    return environment.get_template(template).render(title=title, blocks=blocks, is_text=_is_text)


def as_latex(table: Table) -> str:
    def line(cells: Iterator[Cell]) -> str:
        return " & ".join(as_text(cell).translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

    alignment = "".join("l" if _is_text(table, title) else "r" for title in table.rows[0])
    head = [
        "% Needs the booktabs package.",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        line(iter(table.rows[0])),
    ]
    body = [line(iter(row.values())) for row in table.rows]
    return "\n".join([*head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _csv_fields(title: str, cell: Cell) -> dict[str, object]:
    if isinstance(cell, Estimate):
        return {title: cell.value, f"{title} low": cell.low, f"{title} high": cell.high}
    if isinstance(cell, Share):
        return {title: cell.hits, f"{title} of": cell.total, f"{title} low": cell.low, f"{title} high": cell.high}
    return {title: cell}


def as_csv(table: Table) -> str:
    """Numbers as numbers, with an interval's ends in columns of their own."""

    def field(value: object) -> object:
        return ("" if math.isnan(value) else f"{value:.6g}") if isinstance(value, float) else as_csv_text(value)

    rows = [
        {name: field(value) for title, cell in row.items() for name, value in _csv_fields(title, cell).items()}
        for row in table.rows
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
