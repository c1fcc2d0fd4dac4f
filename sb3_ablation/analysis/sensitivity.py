"""What a search shows: how sure its choice is, how forgiving the variant, and whether the range was wide enough."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_ablation.analysis import choice
from sb3_ablation.analysis.inference import location
from sb3_ablation.analysis.numbers import Estimate, Share, average
from sb3_ablation.analysis.view import View
from sb3_ablation.errors import InputError
from sb3_ablation.grids.schema import nested, override, path_of
from sb3_ablation.results.loading import Results
from sb3_ablation.results.runs import SearchRuns, VariantRuns
from sb3_ablation.settings import TrialSettings


@dataclass
class Edge:
    key: str
    side: str  # lowest or highest
    to_try: tuple[float, float]


@dataclass
class Sensitivity:
    variant: VariantRuns
    search: SearchRuns
    chosen: int
    score: str
    scores: list[Estimate]  # each candidate's mean, with failed and diverged runs as the worst
    returns: np.ndarray  # each candidate's mean score; or its mean final return, if the score is no return
    unsound: np.ndarray  # each candidate's failed and diverged runs
    stability: float  # the share of resamples that make the same choice
    edges: list[Edge]

    @property
    def distinct(self) -> list[int]:
        """The first of the candidates that are one algorithm."""
        keys = [each.entry.key for each in self.search.candidates]
        return sorted({key: index for index, key in reversed(list(enumerate(keys)))}.values())

    def forgiveness(self, margin: float) -> Share:
        returns = self.returns[self.distinct]
        return Share(int((returns >= returns.max() - margin).sum()), len(returns))

    def along(self, key: str) -> list[int]:
        """The candidates that differ from the chosen one in this key alone."""
        values = [{**each.entry.tuned, key: None} for each in self.search.candidates]
        return [index for index, each in enumerate(values) if each == values[self.chosen]]


def _analysis(results: Results, variant: VariantRuns) -> dict[str, Any]:
    return results.manifests[variant.source].analysis | variant.entry.analysis


def _outcomes(results: Results, variant: VariantRuns, name: str) -> np.ndarray:
    assert variant.search is not None
    analysis, rows = _analysis(results, variant), []
    for candidate in variant.search.candidates:
        score = choice.scorer(name, candidate.settings, analysis)
        found = {trial.seed: choice.judged(trial, score) for trial in candidate.trials}
        rows.append([found.get(seed, choice.FAILED) for seed, _ in candidate.entry.trials])
    return np.array(rows)


def _is_allowed(variant: VariantRuns, key: str, value: float) -> bool:
    with suppress(InputError):
        return bool(TrialSettings.parse(override(variant.settings, nested(path_of(key), value))))
    return False


def _beyond(variant: VariantRuns, key: str, edge: Any, other_end: Any) -> float | None:
    """A value as far out again, or as far as the setting allows. None if the edge is the setting's own limit."""
    is_log = min(edge, other_end) > 0 and max(edge / other_end, other_end / edge) >= 4
    far = edge * min(max(edge / other_end, 0.1), 10) if is_log else 2 * edge - other_end
    low, high = sorted([edge, far])
    for value in (far, 1, 0, (edge + far) / 2):
        value = round(value) if isinstance(edge, int) else float(f"{value:.3g}")
        if (
            value != edge
            and value * edge >= 0  # a weight or a rate seldom makes sense with the other sign
            and low - 1e-3 * abs(low) <= value <= high + 1e-3 * abs(high)
            and _is_allowed(variant, key, value)
        ):
            return value
    return None


def _edges(variant: VariantRuns, search: SearchRuns, means: np.ndarray) -> Iterator[Edge]:
    chosen = search.candidates[search.chosen or 0]
    for key, best in chosen.entry.tuned.items():
        values = [each.entry.tuned[key] for each in search.candidates]
        if not all(isinstance(each, int | float) and not isinstance(each, bool) for each in values):
            continue
        # Where another value does as well, as when the key has no effect on this variant, nothing lies beyond.
        is_tied = any(mean == means[search.chosen] and value != best for mean, value in zip(means, values, strict=True))
        tried = sorted(set(values))
        if len(tried) > 1 and not is_tied and best in (tried[0], tried[-1]):
            side, inner, other_end = (
                ("lowest", tried[1], tried[-1]) if best == tried[0] else ("highest", tried[-2], tried[0])
            )
            # A sample of a range may have left room inside it.
            end = (
                search.over[key]["low" if side == "lowest" else "high"] if isinstance(search.over[key], dict) else best
            )
            if (far := end if end != best else _beyond(variant, key, best, other_end)) is not None:
                yield Edge(key, side, (min(inner, far), max(inner, far)))


def sensitivities(view: View) -> dict[VariantRuns, Sensitivity]:
    """For each variant whose setting has been chosen. A choice rests on all of its environments, selected or not."""
    results, found = view.stored, {}
    shown = {id(each.entry): each for each in view.results.variants}
    for source, manifest in enumerate(results.manifests):
        tuned = [
            each
            for each in results.variants
            if each.source == source and each.search and each.search.chosen is not None
        ]
        for group in choice.groups_of(
            {each: each.entry.names[0] for each in tuned}, manifest.tune.get("per_env", True)
        ):
            name = manifest.tune["score"]
            searches = [_outcomes(results, each, name) for each in group]
            resampled, merit = choice.choices_on_resamples(searches), average(choice.merits(searches)[1])
            for variant, outcomes in zip(group, searches, strict=True):
                if id(variant.entry) not in shown:
                    continue
                search = (variant := shown[id(variant.entry)]).search
                assert search is not None and search.chosen is not None
                keys = np.array([each.entry.key for each in search.candidates])
                sign = choice.scorer(name, variant.settings, _analysis(results, variant)).sign
                as_returns = outcomes if sign > 0 else _outcomes(results, variant, "final_return")
                found[variant] = Sensitivity(
                    variant,
                    search,
                    search.chosen,
                    name,
                    [location(sign * row) for row in choice.settled(outcomes)],
                    average(choice.settled(as_returns)),
                    (outcomes[..., 1] != choice.SOUND).sum(axis=1),
                    float((keys[resampled] == keys[search.chosen]).mean()),
                    list(_edges(variant, search, merit)),
                )
    return found
