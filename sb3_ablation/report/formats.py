"""Write a report's parts as HTML, Markdown, CSV and LaTeX, with users' text kept as text."""

import base64
import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from sb3_ablation.analysis.numbers import Estimate, Share, show_number
from sb3_ablation.report.document import Block, Cell, Shown, Table
from sb3_ablation.results.export import as_csv_text

_LONG = 40  # characters, beyond which a cell is wrapped
_WIDE = 60  # characters in a row, beyond which a table may not fit a page
_GREEK = {
    chr(code): unicodedata.name(chr(code)).rpartition(" ")[2].lower().replace("lamda", "lambda")
    for code in (*range(0x3B1, 0x3BF), 0x3C0, 0x3C1, *range(0x3C3, 0x3CA))  # omicron has no command
}
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # after a line break these would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # pdflatex stops at these. The other Greek capitals look like Latin ones.
    **{letter: rf"$\{word}$" for letter, word in _GREEK.items()},
    **{letter: rf"$\{_GREEK[letter.lower()].title()}$" for letter in "ΓΔΘΛΞΠΣΦΨΩ"},
    **dict(
        zip("\u2212\u2264\u2265\u221e\u03f5", ("$-$", r"$\leq$", r"$\geq$", r"$\infty$", r"$\epsilon$"), strict=True)
    ),
}
_TO_LATEX = str.maketrans(_LATEX)


def as_text(cell: Cell) -> str:
    text = show_number(cell) if isinstance(cell, float) else f"{cell:,}" if isinstance(cell, int) else str(cell)
    return " ".join(text.split())


def as_markdown(cell: Cell) -> str:
    """Brackets and underscores are escaped only where they could act, so that the raw text reads well too."""
    return re.sub(r"[\\`*<>|$&~#]|(?<=\])[(:\[]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", as_text(cell))


def _fence(code: str) -> str:
    return "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])


def _are_texts(table: Table) -> list[bool]:
    """For each column."""
    return [any(isinstance(row[title], str) for row in table.rows) for title in table.rows[0]]


def render(template: str, title: str, blocks: list[Block], **more: object) -> str:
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
    return environment.get_template(template).render(
        title=title, blocks=blocks, are_texts=_are_texts, long=_LONG, **more
    )


def as_latex_text(cell: Cell) -> str:
    if isinstance(cell, Shown) and "\n" in cell.text:
        return r"\shortstack[r]{" + r"\\".join(as_latex_text(Shown(line, {})) for line in cell.text.splitlines()) + "}"
    text = as_text(cell)
    text = text if isinstance(cell, str) else re.sub(r"(?<![\w.])-(?=\d)", "\u2212", text)
    return text.translate(_TO_LATEX)


def as_latex(table: Table) -> str:
    def line(cells: Iterator[Cell]) -> str:
        return " & ".join(map(as_latex_text, cells)) + r" \\"

    def column(title: str, is_text: bool) -> str:
        is_long = any(len(as_text(row[title])) > _LONG for row in table.rows)
        return "r" if not is_text else r"p{0.35\linewidth}" if is_long else "l"

    alignment = "".join(map(column, table.rows[0], _are_texts(table)))
    head = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", line(iter(table.rows[0])), r"\midrule"]
    tabular = "\n".join([*head, *(line(iter(row.values())) for row in table.rows), r"\bottomrule", r"\end{tabular}"])
    if (
        sum(max(len(title), *(min(len(as_text(row[title])), _LONG) for row in table.rows)) for title in table.rows[0])
        <= _WIDE
    ):
        return f"% Needs the booktabs package.\n{tabular}\n"
    shrink = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
    return f"% Needs the booktabs and graphicx packages.\n{shrink}{{%\n{tabular}}}%\n"


def _fields(title: str, cell: Cell) -> dict[str, object]:
    if isinstance(cell, Estimate):
        return {title: cell.value, f"{title} low": cell.low, f"{title} high": cell.high}
    if isinstance(cell, Share):
        return {title: cell.hits, f"{title} of": cell.total, f"{title} low": cell.low, f"{title} high": cell.high}
    if isinstance(cell, Shown):
        return {f"{title} {ending}".strip(): value for ending, value in cell.values.items()}
    return {title: cell}


def as_records(table: Table) -> list[dict[str, object]]:
    """Numbers as numbers, with an interval's ends in columns of their own."""
    return [{name: value for pair in row.items() for name, value in _fields(*pair).items()} for row in table.rows]


def as_csv(table: Table) -> str:
    def field(value: object) -> object:
        return ("" if math.isnan(value) else f"{value:.8g}") if isinstance(value, float) else as_csv_text(value)

    rows = [{as_csv_text(name): field(value) for name, value in row.items()} for row in as_records(table)]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
