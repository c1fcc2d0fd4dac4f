"""A publication's claims as tests.

A claim is a list of conditions, each a score per seed and the range that its mean must lie in. It holds if every
interval lies inside its range, does not hold if one lies wholly outside, and is otherwise inconclusive.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sb3_ablation.analysis.effects import by_seed
from sb3_ablation.analysis.inference import location
from sb3_ablation.analysis.numbers import LEVEL, Estimate
from sb3_ablation.results.format import Trial
from sb3_ablation.results.runs import VariantRuns

HOLDS, FAILS, INCONCLUSIVE = "holds", "does not hold", "inconclusive"


def paired(variants: Sequence[VariantRuns], score: Callable[[Trial], float]) -> np.ndarray:
    """A row per variant, and a column per seed that all of them have."""
    rows = [by_seed(each, score) for each in variants]
    seeds = sorted(set.intersection(*map(set, rows)))
    return np.array([[row[seed] for seed in seeds] for row in rows])


class Condition(NamedTuple):
    name: str
    values: np.ndarray
    low: float = -math.inf
    high: float = math.inf


@dataclass
class Evidence:
    condition: Condition
    estimate: Estimate
    verdict: str


@dataclass
class Claim:
    number: int
    text: str
    rule: str
    verdict: str
    evidence: list[Evidence]


def judge(conditions: list[Condition]) -> tuple[str, list[Evidence]]:
    """Any one condition can refute a claim, so the intervals are widened by Bonferroni's rule."""
    evidence = []
    for condition in conditions:
        found = location(condition.values, 1 - (1 - LEVEL) / len(conditions))
        inside = (
            condition.low <= found.low and found.high <= condition.high and found.value not in _finite_ends(condition)
        )
        outside = found.high < condition.low or found.low > condition.high
        evidence.append(Evidence(condition, found, HOLDS if inside else FAILS if outside else INCONCLUSIVE))
    verdicts = {each.verdict for each in evidence}
    return FAILS if FAILS in verdicts else INCONCLUSIVE if INCONCLUSIVE in verdicts else HOLDS, evidence


def _finite_ends(condition: Condition) -> list[float]:
    """Runs that all sit exactly on a limit are not past it."""
    return [end for end in (condition.low, condition.high) if math.isfinite(end)]
