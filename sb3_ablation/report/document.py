"""The parts of a report. All text in them is plain, and each format escapes it."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from sb3_ablation.analysis.numbers import Estimate, Share

_Item = TypeVar("_Item")


class Shown(NamedTuple):
    """Values that read as one text, which LaTeX stacks if it has lines. In data each has a column, named by its key."""

    text: str
    values: Mapping[str, Any]

    def __str__(self) -> str:
        return self.text


Cell = str | int | float | Estimate | Share | Shown
BLANK = Shown("", {"": None})


@dataclass
class Heading:
    text: str
    level: int = 2


@dataclass
class Paragraph:
    text: str


@dataclass
class Bullets:
    items: list[str]


@dataclass
class Code:
    text: str


@dataclass
class Table:
    name: str
    caption: str
    rows: list[dict[str, Cell]]  # by column title


@dataclass
class Pane:
    """One panel of a figure. It knows nothing of its size, so it can be drawn on any Axes."""

    draw: Callable[[Any], None]
    title: str = ""
    x_label: str = ""
    y_label: str = ""
    rows: Sequence[str] = ()  # names down the y axis, at 0, 1 and so on
    key: Sequence[tuple[str, dict[str, Any]]] = ()  # for the legend: a text, and the style of its line
    has_colour_bar: bool = False


@dataclass
class Picture:
    name: str
    caption: str
    panes: list[list[Pane]]  # in rows, which are folded where the figure is too narrow for them
    is_on_page: bool = True


Block = Heading | Paragraph | Bullets | Code | Table | Picture


@dataclass
class Section:
    """A topic. Its findings come right after its heading."""

    findings: list[str] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)

    def in_order(self) -> list[Block]:
        return [*self.blocks[:1], Bullets(self.findings), *self.blocks[1:]] if self.findings else self.blocks


def slug(text: str) -> str:
    """A name that is safe for a file on any system."""
    return re.sub(r"[\W_]+", "-", text.lower()).strip("-")[:60] or "unnamed"


def listed(items: Iterable[str], joint: str = "and") -> str:
    """All of them, as in "a, b and c". Semicolons part those that have commas of their own."""
    *most, last = items = list(items)
    if any(re.search(r", | and ", re.sub(r"\[.*?\]|\(.*?\)|\u201c.*?\u201d", "", each)) for each in items):
        return "; ".join([*most, f"{joint} " * bool(most) + last])
    return f"{', '.join(most)} {joint} {last}" if most else last


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def in_rows(items: Sequence[_Item], most: int) -> list[list[_Item]]:
    """In as few rows as hold at most so many each. The first rows have one more, if any do."""
    count = math.ceil(len(items) / most)
    ends = [row * (len(items) // count) + min(row, len(items) % count) for row in range(count + 1)] if items else []
    return [list(items[first:last]) for first, last in pairwise(ends)]
