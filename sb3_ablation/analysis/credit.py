"""Share out a gain among components: what each adds, what removing it costs, and in a factorial its Shapley share.

Every quantity is a weighted sum of one seed's scores, so each has a t interval over seeds.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sb3_ablation.analysis.effects import by_seed
from sb3_ablation.analysis.inference import holm, t_test
from sb3_ablation.analysis.numbers import LEVEL, MIN_RUNS, Estimate
from sb3_ablation.analysis.pooling import pooled_margin
from sb3_ablation.analysis.tasks import Scale, Task
from sb3_ablation.analysis.view import View
from sb3_ablation.grids.variants import COMPONENT, level_name, name_of

Tricks = frozenset[str]
MOST_INTERACTING = 3


class Interaction(NamedTuple):
    members: tuple[str, ...]
    estimate: Estimate  # how much the first one's gain changes with the others, averaged over the rest
    p_value: float  # after Holm's correction


class Smallest(NamedTuple):
    members: tuple[str, ...]
    shortfall: Estimate  # the whole's score less this set's, on the seeds that had no part in the choice
    seeds: tuple[int, int]  # that chose it, and that tested it
    verdict: str


@dataclass
class Credit:
    """One design's scores: for each set of components, one for each of `seeds`."""

    where: str
    context: str  # the levels of the grid's other switches
    components: list[str]
    scores: Mapping[Tricks, np.ndarray]
    seeds: list[int]
    margin: float | None
    task: Task | None = None  # None if it is pooled over environments, in normalised units

    @property
    def is_pooled(self) -> bool:
        return self.task is None

    @property
    def whole(self) -> Tricks:
        return frozenset(self.components)

    @property
    def is_factorial(self) -> bool:
        return len(self.scores) == 2 ** len(self.components)

    def in_order(self, members: Tricks) -> tuple[str, ...]:
        return tuple(each for each in self.components if each in members)

    def difference(self, ours: Tricks, theirs: Tricks) -> np.ndarray | None:
        return self.scores[ours] - self.scores[theirs] if ours in self.scores and theirs in self.scores else None

    def gain(self) -> np.ndarray | None:
        return self.difference(self.whole, frozenset())

    def added(self, name: str) -> np.ndarray | None:
        return self.difference(frozenset([name]), frozenset())

    def removed(self, name: str) -> np.ndarray | None:
        """Positive if the whole is worse without it."""
        return self.difference(self.whole, self.whole - {name})

    def shapley(self, name: str) -> np.ndarray | None:
        if not self.is_factorial:
            return None
        count = len(self.components)
        others = (each for each in self.scores if name not in each)
        return np.sum(
            [
                (self.scores[each | {name}] - self.scores[each]) / (count * math.comb(count - 1, len(each)))
                for each in others
            ],
            axis=0,
        )

    @cached_property
    def interactions(self) -> list[Interaction]:
        """Of every two and every three, as one family of tests."""
        sizes = range(2, MOST_INTERACTING + 1) if self.is_factorial else ()
        groups = [each for size in sizes for each in itertools.combinations(self.components, size)]
        table, tests = np.array(list(self.scores.values())), []
        for group in groups:
            signs = np.array([(-1) ** len(set(group) - each) for each in self.scores])
            tests.append(t_test([signs @ table / 2 ** (len(self.components) - len(group))]))
        adjusted = holm([p_value for _, p_value in tests])
        return [Interaction(group, test[0], float(p)) for group, test, p in zip(groups, tests, adjusted, strict=True)]

    def real_interactions(self) -> list[Interaction]:
        return sorted(
            (each for each in self.interactions if each.p_value < 1 - LEVEL), key=lambda each: -abs(each.estimate.value)
        )

    def smallest(self) -> Smallest | None:
        """The best of the smallest sets that come within the margin on half of the seeds, tested on the others."""
        if not self.is_factorial or self.margin is None or len(self.seeds) < 2 * MIN_RUNS:
            return None
        half = len(self.seeds) // 2
        means = {members: scores[:half].mean() for members, scores in self.scores.items()}
        near = [each for each, mean in means.items() if mean >= means[self.whole] - self.margin]
        chosen = min(near, key=lambda each: (len(each), -means[each]))
        shortfall = t_test([(self.scores[self.whole] - self.scores[chosen])[half:]])[0]
        verdict = (
            "confirmed" if shortfall.high < self.margin else "refuted" if shortfall.low > self.margin else "unconfirmed"
        )
        return Smallest(self.in_order(chosen), shortfall, (half, len(self.seeds) - half), verdict)


def estimate_of(differences: np.ndarray | None) -> Estimate:
    return Estimate(math.nan) if differences is None else t_test([differences])[0]


def _credits_on(view: View, task: Task) -> list[Credit]:
    """One for each level of the other switches. Only seeds with a finite score for every set count."""
    designs: dict[tuple[str, str, tuple[str, ...]], dict[Tricks, dict[int, float]]] = {}
    labels, score = view.naming.labels, view.score_on(task)
    for variant in task.variants:
        for folder, cell in ((folder, cell) for folder, cells in variant.cells.items() for cell in cells):
            tricks = {level_name(key, is_on, labels): is_on for key, is_on in cell.items() if key.startswith(COMPONENT)}
            others = {key: level for key, level in cell.items() if not key.startswith(COMPONENT)}
            if tricks:
                sets = designs.setdefault((folder, name_of(others, labels) if others else "", tuple(tricks)), {})
                finite = {seed: value for seed, value in by_seed(variant, score.of).items() if math.isfinite(value)}
                sets[frozenset(filter(tricks.get, tricks))] = finite
    found, has_several_folders = [], len({folder for folder, *_ in designs}) > 1
    for (folder, context, names), sets in designs.items():
        if seeds := sorted(set.intersection(*map(set, sets.values()))):
            scores = {members: np.array([each[seed] for seed in seeds]) for members, each in sets.items()}
            context = ", ".join(filter(None, [context, folder * has_several_folders]))
            found.append(Credit(task.title, context, list(names), scores, seeds, view.margin(task), task))
    return found


def _pooled(members: Sequence[tuple[Scale, Credit]]) -> Credit | None:
    """Each seed's mean over the environments, in normalised units."""
    first = members[0][1]
    seeds = sorted(set.intersection(*(set(each.seeds) for _, each in members)))
    if len(members) < 2 or not seeds:
        return None
    scores = {
        key: np.mean(
            [scale.normalised(each.scores[key][np.isin(each.seeds, seeds)]) for scale, each in members], axis=0
        )
        for key in first.scores
        if all(key in each.scores for _, each in members)
    }
    margin = pooled_margin([(scale, each.margin) for scale, each in members])
    return Credit(f"{len(members)} environments", first.context, first.components, scores, seeds, margin)


def credits_of(view: View) -> list[list[Credit]]:
    """For each design: across the environments, if there are several, and then on each."""
    designs: dict[tuple[object, ...], list[tuple[Scale, Credit]]] = {}
    for task in view.tasks:
        for each in _credits_on(view, task):
            designs.setdefault((each.context, task.epsilon, *each.components), []).append((view.scale(task), each))
    return [[*filter(None, [_pooled(members)]), *(each for _, each in members)] for members in designs.values()]
