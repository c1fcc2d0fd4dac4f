"""An estimate with its interval, and how numbers read."""

import math
from typing import NamedTuple

import numpy as np

# With fewer runs than this, intervals cover far less often than they claim, so the runs are shown instead.
MIN_RUNS = 5
LEVEL = 0.95


def measured(scores: np.ndarray) -> np.ndarray:
    """Without the runs for which the score was not measured."""
    return scores[~np.isnan(scores)]


def average(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean, also of numbers whose sum would overflow. Scaling by a power of two rounds nothing."""
    scale = 2.0 ** values.shape[axis].bit_length()
    with np.errstate(invalid="ignore"):
        return (values / scale).mean(axis=axis) * scale


def show_number(value: float, sign: str = "") -> str:
    """Three significant digits. Infinity stands for a Q that was infinite or NaN, and NaN for nothing measured."""
    if math.isnan(value):
        return "n/a"
    if math.isinf(value):
        return "non-finite"
    if value == 0:
        return "0"
    if not 1e-3 <= abs(value) < 1e7:
        return f"{value:{sign}.2e}"
    return f"{value:{sign},.{max(2 - math.floor(math.log10(abs(float(f'{value:.3g}')))), 0)}f}"


class Estimate(NamedTuple):
    value: float
    low: float = math.nan
    high: float = math.nan
    runs: tuple[float, ...] = ()  # given in place of an interval

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)

    def __str__(self) -> str:
        if self.has_interval:
            return f"{show_number(self.value)} [{show_number(self.low)}, {show_number(self.high)}]"
        runs = f" (runs: {', '.join(map(show_number, self.runs))})" if len(self.runs) > 1 else ""
        return show_number(self.value) + runs


class Share(NamedTuple):
    hits: int
    total: int
    low: float = math.nan
    high: float = math.nan

    def __str__(self) -> str:
        if not self.total:
            return "n/a"
        return f"{self.hits}/{self.total}" + ("" if math.isnan(self.low) else f" [{self.low:.0%}, {self.high:.0%}]")
