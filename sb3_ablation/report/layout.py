"""Lay a picture's panes out at a given width, or draw them on the user's Axes.

Margins come from measuring the texts, which draws twice as fast as a layout engine does. Lengths are in inches.
"""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from PIL import Image

from sb3_ablation.report.canvas import report_style
from sb3_ablation.report.document import Pane, Picture, in_rows
from sb3_ablation.report.fonts import WHOLE

_LEADING = 1.25
_HANDLE = 2.2  # the length of a legend's lines, in letter heights


class Sheet(Figure):
    """A Figure that keeps its fonts wherever it is saved, and shows in a notebook without pyplot."""

    style: tuple[Any, ...] = ()  # the arguments of `report_style`

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with report_style(*self.style):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        canvas, png = FigureCanvasAgg(self), io.BytesIO()
        with report_style(*self.style):
            canvas.draw()
        # A palette makes the file a third of the size, and a chart has few colours.
        # One pass of k-means keeps grey grey.
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        image.quantize(80, Image.Quantize.MAXCOVERAGE, kmeans=10**7, dither=Image.Dither.NONE).save(png, "png")
        return png.getvalue()

    def files(self) -> dict[str, bytes]:
        """By suffix. The same figure gives the same bytes."""
        self.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        return {"png": self._repr_png_(), "pdf": pdf.getvalue()}


@lru_cache(maxsize=4096)
def _letter_width(letter: str) -> float:
    """As a share of the font's size."""
    widths = [
        text_to_path.get_text_width_height_descent(each, FontProperties(family=[WHOLE], size=100), False)[0]
        for each in (f"|{letter}|", "||")
    ]
    return (widths[0] - widths[1]) / 100


def _length(text: str) -> float:
    """In letter heights, with room for the rounding of letters to pixels."""
    return 1.04 * max(sum(map(_letter_width, line)) for line in text.split("\n"))


def _wrapped(text: str, room: float) -> str:
    """Whole, on as many lines as `room` letter heights need, so that no two texts come to read the same."""
    text = " ".join(text.split())
    letters = len(text) if _length(text) <= room else math.ceil(1.2 * len(text) * room / _length(text))
    while _length(lines := textwrap.fill(text, max(letters, 1), break_on_hyphens=False)) > room and letters > 1:
        letters -= 1
    return lines


def _lines(texts: Iterable[str]) -> int:
    return max((text.count("\n") + 1 for text in texts if text), default=0)


def _handles(key: Sequence[tuple[str, dict[str, Any]]]) -> list[Line2D]:
    return [Line2D([], [], **style) for _, style in key]


def _fill(axes: Any, pane: Pane, title: str, x_label: str, y_label: str, rows: Sequence[str]) -> None:
    pane.draw(axes)
    axes.set_title(title, parse_math=False, y=1, pad=4)
    axes.set_xlabel(x_label, parse_math=False, labelpad=2)
    axes.set_ylabel(y_label, parse_math=False, labelpad=2)
    if pane.rows:
        axes.set_ylim(len(pane.rows) - 0.4, -0.6)
        axes.set_yticks(range(len(rows)), rows, parse_math=False, linespacing=1)
        axes.tick_params("y", length=0, pad=4)


def draw_on(targets: Sequence[Any], panes: Sequence[Pane], has_legend: bool) -> None:
    """In the user's own style. Names of rows stand where a row of Axes starts, and a legend where it has news."""
    explained = set[str]()
    for axes, pane in zip(targets, panes, strict=True):
        size, place = axes.xaxis.label.get_fontsize(), axes.get_subplotspec()
        width, height = axes.bbox.size * 72 / axes.figure.dpi / size
        names = [_wrapped(each, max(0.45 * width, 14)) for each in pane.rows]
        # A layout engine takes the names' room from the Axes.
        room = max(1.2 * width - max(map(_length, names), default=0) / len(targets), 9)
        texts = _wrapped(pane.title, room / 1.2), _wrapped(pane.x_label, room), _wrapped(pane.y_label, height + 2)
        _fill(axes, pane, *texts, names * (axes is targets[0] or place is None or place.is_first_col()))
        key = [each for each in pane.key if has_legend and each[0] not in explained]
        explained.update(text for text, _ in key)
        if key:
            legend = axes.legend(_handles(key), [text for text, _ in key], fontsize="small", handlelength=_HANDLE)
            for text in legend.get_texts():
                text.set_parse_math(False)


class _Layout:
    """Here lengths are in letter heights, and y runs down from the top."""

    def __init__(self, picture: Picture, width: float) -> None:
        self.width, panes = width, [pane for row in picture.panes for pane in row]
        share = 0.55 if max(map(len, picture.panes)) == 1 else 0.42
        self.names = {name: _wrapped(name, share * width) for pane in panes for name in pane.rows}
        self.has_numbers = any(not pane.rows for pane in panes)
        self.left = max([5.2 * self.has_numbers, *(_length(each) + 0.9 for each in self.names.values())])
        self.gap, least = (3.6, 10.5) if self.has_numbers else (2.2, 7.5)
        room = width - self.left - (7.8 if any(pane.has_colour_bar for pane in panes) else 1.6) + self.gap
        self.rows = [part for row in picture.panes for part in in_rows(row, max(int(room // (least + self.gap)), 1))]
        self.pane_width = room / max(map(len, self.rows)) - self.gap
        self.key = list({repr(each): each for pane in panes for each in pane.key}.values())
        self.key.sort(key=lambda each: each[1].get("zorder", 0))  # bounds and references follow the variants
        self.key_texts = [_wrapped(text, width - _HANDLE - 2) for text, _ in self.key]
        widest = max(map(_length, self.key_texts), default=0) + _HANDLE + 1.6
        self.key_rows = in_rows(list(range(len(self.key))), max(int(width // widest), 1))

    def key_height(self) -> float:
        return len(self.key_rows) * (_lines(self.key_texts) * _LEADING + 0.15) + 0.5 * bool(self.key)

    def height_of(self, pane: Pane) -> float:
        if not pane.rows:
            return min(max(0.62 * self.pane_width, 9), 18 if not pane.has_colour_bar else 50)
        return (len(pane.rows) + 0.4) * (1.1 * _lines(map(self.names.__getitem__, pane.rows)) + 0.45)

    def add_key(self, figure: Figure) -> None:
        columns = len(self.key_rows[0])
        order = [row[column] for column in range(columns) for row in self.key_rows if column < len(row)]
        spacing = {
            "columnspacing": 1,
            "handletextpad": 0.5,
            "labelspacing": 0.3,
            "borderaxespad": 0.1,
            "borderpad": 0.2,
        }
        figure.legend(
            _handles([self.key[each] for each in order]),
            [self.key_texts[each] for each in order],
            loc="upper center",
            ncols=columns,
            handlelength=_HANDLE,
            **spacing,
        )


def font_size_for(width: float) -> float:
    return 9 if width >= 6 else 8 if width >= 4 else 7


def figure_of(picture: Picture, width: float, fonts: Sequence[str] = (WHOLE,)) -> Sheet:
    size = font_size_for(width)
    with report_style(size, fonts):
        layout, placed = _Layout(picture, width * 72 / size), []
        y = layout.key_height() + 0.4
        for row in layout.rows:
            height, room = max(map(layout.height_of, row)), layout.pane_width + layout.gap - 0.8
            titles, x_labels = ([_wrapped(getattr(pane, text), room) for pane in row] for text in ("title", "x_label"))
            y += _lines(titles) * _LEADING + 0.5
            for column, pane in enumerate(row):
                y_label = _wrapped(pane.y_label, height + 2) if column == 0 else ""
                names = [layout.names[each] for each in pane.rows if column == 0]
                box = layout.left + column * (layout.pane_width + layout.gap), y, height
                placed.append((pane, box, (titles[column], x_labels[column], y_label, names)))
            y += height + 1.9 + _lines(x_labels) * _LEADING
        # A y label of several lines takes its room from the panes.
        shift = max(_lines(texts[2] for *_, texts in placed) - 1, 0) * _LEADING
        squeeze = (layout.width - layout.left - shift) / (layout.width - layout.left)
        figure = Sheet(figsize=(width, y * size / 72), dpi=max(120, min(300, round(1000 / width))))
        figure.style = size, fonts
        for pane, (x, top, height), texts in placed:
            x = layout.left + shift + (x - layout.left) * squeeze
            shares = x / layout.width, 1 - (top + height) / y, layout.pane_width * squeeze / layout.width, height / y
            _fill(figure.add_axes(shares), pane, *texts)
        if layout.key:
            layout.add_key(figure)
    return figure
