"""The parts of a report. All text in them is plain, and each format escapes it."""

import re
from dataclasses import dataclass, field

from sb3_ablation.analysis.numbers import Estimate, Share

Cell = str | int | float | Estimate | Share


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
class Picture:
    name: str
    caption: str
    png: bytes
    pdf: bytes


Block = Heading | Paragraph | Bullets | Code | Table | Picture


@dataclass
class Section:
    """What a topic adds to the findings at the top, and to the body."""

    findings: list[str] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    leads: bool = False  # it has the results' own score, so it comes before the general sections

    def with_findings_inside(self) -> "Section":
        """The findings move from the top of the report to below this section's heading."""
        return Section([], [*self.blocks[:1], Bullets(self.findings), *self.blocks[1:]]) if self.findings else self


def slug(text: str) -> str:
    """A name that is safe for a file on any system."""
    return re.sub(r"[\W_]+", "-", text.lower()).strip("-")[:60] or "unnamed"


def listed(items: list[str], most: int = 4) -> str:
    return "; ".join(items[:most]) + (f"; and {len(items) - most} more" if len(items) > most else "")
