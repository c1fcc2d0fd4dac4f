"""What every figure shares: its style, its colours, its scales and its files."""

import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator
from PIL import Image

from sb3_ablation.report.document import Picture

WIDTH = 9.0  # inches
# Paul Tol's "muted" scheme, which is safe for colour-blind readers, and black.
PALETTE = ("#332288", "#CC6677", "#117733", "#DDCC77", "#88CCEE", "#882255", "#44AA99", "#999933", "#AA4499", "#000000")
NEUTRAL = "#33557A"
BOUND_STYLE: dict[str, Any] = {"color": "#555555", "linestyle": "--", "linewidth": 0.9, "zorder": 1}
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a label such as $x_1$ is text
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


def colours_for(labels: Iterable[str]) -> dict[str, str]:
    """A colour for each label. With more labels than safe colours, position tells them apart and none has one."""
    labels = list(dict.fromkeys(labels))
    return dict(zip(labels, PALETTE, strict=False)) if len(labels) <= len(PALETTE) else {}


@contextmanager
def report_style() -> Iterator[None]:
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the tables beside the figure have the full label
        yield


def wrapped(label: str, width: int, lines: int = 2) -> str:
    return textwrap.fill(label, width, max_lines=lines, placeholder="...")


def new_figure(
    rows: int, columns: int, row_height: float, left: float, right: float, top: float, gaps: tuple[float, float]
) -> tuple[Figure, Any]:
    """Margins and gaps are in inches. Fixed ones draw twice as fast as a layout engine's."""
    bottom = 0.5
    height = top + rows * row_height + (rows - 1) * gaps[1] + bottom
    column_width = (WIDTH - left - right - (columns - 1) * gaps[0]) / columns
    figure = Figure(figsize=(WIDTH, height), dpi=120)
    edges = {"left": left / WIDTH, "right": 1 - right / WIDTH, "top": 1 - top / height, "bottom": bottom / height}
    spacing = {"wspace": gaps[0] / column_width, "hspace": gaps[1] / row_height}
    return figure, figure.subplots(rows, columns, squeeze=False, gridspec_kw=edges | spacing)


def _tick_label(value: float, _: object = None) -> str:
    return f"{value / 1000:g}k" if 1000 <= abs(value) < 1e6 else f"{value:.4g}".replace("e+0", "e").replace("e+", "e")


def set_ticks(axis: Axis, count: int = 5) -> None:
    axis.set_major_locator(MaxNLocator(count, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(_tick_label))


class Scale:
    """Limits that hold all finite values. It is logarithmic if they run far past `ordinary`, as diverging Q does."""

    def __init__(self, values: Iterable[Any], ordinary: float | None = None) -> None:
        flat = np.concatenate([np.ravel(each) for each in values])
        flat = np.clip(flat[np.isfinite(flat)], -1e300, 1e300)  # the axis and its ticks need room beyond
        self.low, self.high = (float(flat.min()), float(flat.max())) if len(flat) else (0.0, 1.0)
        self._ordinary = max(ordinary or 0, 1)
        self.is_log = ordinary is not None and max(-self.low, self.high) > 50 * self._ordinary

    def apply(self, axes: Any, name: str, ticks: int = 5) -> None:
        axis = getattr(axes, f"{name}axis")
        if self.is_log:
            getattr(axes, f"set_{name}scale")("symlog", linthresh=self._ordinary)
        set_ticks(axis, ticks)
        ends = axis.get_transform().transform(np.array([self.low, self.high]))
        room = 0.05 * (ends[1] - ends[0]) or max(0.5, 1e-3 * abs(ends[0]))
        getattr(axes, f"set_{name}lim")(*axis.get_transform().inverted().transform(ends + np.array([-room, room])))
        if self.is_log:
            powers = np.arange(np.ceil(np.log10(self._ordinary)), np.log10(max(-self.low, self.high)) + 1)
            powers = 10.0 ** powers[:: -(-len(powers) // ticks)][len(powers) > 3 * ticks :]
            axis.set_major_locator(FixedLocator([*-powers, 0, *powers]))
            axis.set_minor_locator(NullLocator())


def as_picture(figure: Figure, name: str, caption: str) -> Picture:
    canvas, png, pdf = FigureCanvasAgg(figure), io.BytesIO(), io.BytesIO()
    canvas.draw()
    # A palette makes the file a third of the size, and a chart has few colours.
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.quantize(160, Image.Quantize.MAXCOVERAGE, kmeans=200, dither=Image.Dither.NONE).save(png, "png")
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, caption, png.getvalue(), pdf.getvalue())
