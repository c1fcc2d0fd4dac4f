"""What every figure shares: its style and its scales."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from sb3_ablation.report.fonts import WHOLE

BOUND_STYLE: dict[str, Any] = {"color": "#777777", "linestyle": (0, (1, 1.5)), "linewidth": 1, "zorder": 1}
_STYLE: Any = {
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.7,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "legend.frameon": False,
    "text.parse_math": False,  # a label such as $x_1$ is text
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "ps.fonttype": 42,
}


@contextmanager
def report_style(font_size: float = 9, fonts: Sequence[str] = (WHOLE,)) -> Iterator[None]:
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE | {"font.size": font_size, "font.family": list(fonts)})
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the tables beside the figure have the full label
        yield


def _tick_label(value: float, _: object = None) -> str:
    if 1000 <= abs(value) < 1e8:
        return f"{value / 1000:g}k" if abs(value) < 1e6 else f"{value / 1e6:g}M"
    return f"{value:.4g}".replace("e+0", "e").replace("e+", "e")


def _room_for_ticks(axis: Any) -> int:
    return int(np.clip(axis.get_tick_space() * (0.85 if axis.axis_name == "x" else 1), 2 + (axis.axis_name == "y"), 6))


class _Ticks(MaxNLocator):
    """As many as there is room for when it is drawn, since a user's layout may shrink the Axes."""

    def __call__(self) -> Any:
        self.set_params(nbins=_room_for_ticks(self.axis))
        return super().__call__()


def set_ticks(axis: Axis) -> None:
    axis.set_major_locator(_Ticks(steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(_tick_label))


class Limits:
    """Limits that hold all finite values. It is logarithmic if they run far past `ordinary`, as diverging Q does."""

    def __init__(self, values: Iterable[Any], ordinary: float | None = None) -> None:
        flat = np.concatenate([np.ravel(each) for each in values])
        flat = np.clip(flat[np.isfinite(flat)], -1e300, 1e300)  # the axis and its ticks need room beyond
        self.low, self.high = (float(flat.min()), float(flat.max())) if len(flat) else (0.0, 1.0)
        self._ordinary = max(ordinary or 0, 1)
        self.is_log = ordinary is not None and max(-self.low, self.high) > 50 * self._ordinary

    @property
    def span(self) -> float:
        return self.high - self.low

    def apply(self, axes: Any, name: str) -> None:
        axis = getattr(axes, f"{name}axis")
        ticks = _room_for_ticks(axis)
        if self.is_log:
            getattr(axes, f"set_{name}scale")("symlog", linthresh=self._ordinary)
        set_ticks(axis)
        ends = axis.get_transform().transform(np.array([self.low, self.high]))
        room = 0.05 * (ends[1] - ends[0]) or max(0.5, 1e-3 * abs(ends[0]))
        getattr(axes, f"set_{name}lim")(*axis.get_transform().inverted().transform(ends + np.array([-room, room])))
        if self.is_log:
            powers = np.arange(np.ceil(np.log10(self._ordinary)), np.log10(max(-self.low, self.high)) + 1)
            powers = 10.0 ** powers[:: -(-len(powers) // ticks)][len(powers) > 3 * ticks :]
            axis.set_major_locator(FixedLocator([*-powers, 0, *powers]))
            axis.set_minor_locator(NullLocator())
