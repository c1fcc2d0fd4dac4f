"""The `tune` key of a grid, and the candidates that it stands for."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictInt, model_validator

from sb3_ablation.errors import InputError
from sb3_ablation.parsing import Count, Model, Number, Seed, as_list
from sb3_ablation.settings import TrialSettings

# Far above any count of reported seeds.
FIRST_SEARCH_SEED = 1_000_000
_MOST_DRAWS = 2**15


class Range(Model):
    low: StrictInt | Number
    high: StrictInt | Number
    log: bool = False

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"the range from {self.low:g} to {self.high:g} is empty. Make low less than high.")
        if self.log and self.low <= 0:
            raise ValueError("a range with log: true needs a low above 0.")
        return self

    def at(self, share: float, is_whole: bool) -> float:
        low, high = (math.ceil(self.low) - 0.5, math.floor(self.high) + 0.5) if is_whole else (self.low, self.high)
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        if is_whole:
            return min(math.floor(value + 0.5), math.floor(self.high))
        # Short, so that it reads well and every machine gives the same trial id. A narrow range needs more digits.
        digits = 3 + max(0, math.floor(math.log10(max(abs(low), abs(high)) / (high - low))))
        return min(max(float(f"{value:.{digits}g}"), self.low), self.high)


Axis = Range | list[Any]


def _read_axes(over: Any) -> Any:
    if not isinstance(over, Mapping):
        return over
    axes: dict[str, Axis] = {}
    for key, given in over.items():
        try:
            axes[key] = Range.parse(given) if isinstance(given, Mapping) else as_list(given)
        except InputError as error:
            raise ValueError(f"{key}: {str(error).lstrip(': ')}") from None
        if axes[key] == [] or given is None:
            raise ValueError(f"{key}: the list is empty.")
    return axes


class OwnTuning(Model):
    """What a variant may add."""

    over: Annotated[dict[str, Any], BeforeValidator(_read_axes)] = Field(default={})


class Tuning(OwnTuning):
    candidates: Count | None = None
    seeds: Count | Annotated[list[Seed], Field(min_length=1)] = 10
    score: str = "final_return"
    per_env: bool = True

    def search_seeds(self, reported: Sequence[int]) -> list[int]:
        if isinstance(self.seeds, int):
            return list(
                itertools.islice(
                    (each for each in itertools.count(FIRST_SEARCH_SEED) if each not in reported), self.seeds
                )
            )
        if len(set(self.seeds)) < len(self.seeds):
            raise InputError("tune.seeds: a seed is listed twice.")
        if both := [seed for seed in self.seeds if seed in reported]:
            raise InputError(
                f"tune.seeds: seed {both[0]} is also reported, and a run that helped to choose would flatter the "
                "choice. Give other seeds, or a count."
            )
        return self.seeds


def count_candidates(over: Mapping[str, Axis], most: int | None) -> int:
    ranges = [key for key, axis in over.items() if isinstance(axis, Range)]
    if ranges and most is None:
        raise InputError(f"tune.candidates: {ranges[0]} is a range, so say how many candidates to draw.")
    return int(min(math.inf if ranges else math.prod(map(len, over.values())), most or math.inf))  # type: ignore[arg-type]


def is_whole(path: Sequence[str], axis: Range) -> bool:
    """Our own settings have a type. An argument of the user's is whole if its ends are, and are more than 1 apart."""
    defaults = TrialSettings(env="", steps=1).model_dump()
    try:
        return not isinstance(reduce(dict.__getitem__, path, defaults), float)
    except (KeyError, TypeError):
        return isinstance(axis.low, int) and isinstance(axis.high, int) and axis.high - axis.low > 1


@cache
def _sobol_points(dimensions: int) -> Any:
    """Not scrambled, so that later keys change no earlier key's values, and more candidates only add some."""
    from scipy.stats import qmc

    return qmc.Sobol(dimensions, scramble=False).random(_MOST_DRAWS)[1:]


def _draws(over: Mapping[str, Axis], whole: Mapping[str, bool], skipped: int) -> Iterator[dict[str, Any]]:
    for point in _sobol_points(skipped + len(over)):
        yield {
            key: axis.at(float(share), whole[key]) if isinstance(axis, Range) else axis[int(share * len(axis))]
            for (key, axis), share in zip(over.items(), point[skipped:], strict=True)
        }


def candidates(
    shared: Mapping[str, Axis], own: Mapping[str, Axis], most: int | None, whole: Mapping[str, bool]
) -> list[dict[str, Any]]:
    """Every combination of the lists, or `most` quasi-random points. Own keys are added to the shared points."""
    over = {**shared, **own}
    count = count_candidates(over, most)
    if not any(isinstance(axis, Range) for axis in over.values()) and count == count_candidates(over, None):
        return [dict(zip(over, values, strict=True)) for values in itertools.product(*over.values())]
    if own:
        bases = itertools.cycle(candidates(shared, {}, most, whole))
        drawn = (base | values for base, values in zip(bases, _draws(own, whole, len(shared)), strict=False))
    else:
        drawn = (values for values in _draws(shared, whole, 0))
    distinct: dict[str, dict[str, Any]] = {}
    for values in drawn:
        distinct.setdefault(repr(values), values)
        if len(distinct) == count:
            break
    return list(distinct.values())
