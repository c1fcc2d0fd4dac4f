"""Error rates of the tuned comparison on synthetic scores. `python -m benchmarks.simulations` prints them."""

from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import stats

from sb3_ablation.analysis.bootstrap import iqm_band
from sb3_ablation.analysis.budgets import WINDOWS, simultaneous_band
from sb3_ablation.analysis.choice import SOUND, choose
from sb3_ablation.analysis.contrasts import contrasts
from sb3_ablation.analysis.effects import measure
from sb3_ablation.analysis.inference import t_test
from sb3_ablation.analysis.survival import survivals
from sb3_ablation.results.format import VariantEntry
from sb3_ablation.results.runs import SearchRuns, VariantRuns

CANDIDATES, SEARCH_SEEDS, SEEDS = 16, 10, 30
Noise = Callable[[np.random.Generator, Any], np.ndarray]
# Each has mean 0 and variance 1. Runs that either learn or fail give the last.
NOISES: dict[str, Noise] = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.exponential(size=size) - 1,
    "bimodal": lambda rng, size: (4 * (rng.random(size) < 0.3) - 1.2 + rng.normal(size=size)) / np.sqrt(4.36),
}
# True mean scores along the candidates.
FLAT, PEAKED = np.zeros(CANDIDATES), -(np.linspace(-2, 2, CANDIDATES) ** 2)


def _search(rng: np.random.Generator, noise: Noise, means: np.ndarray) -> int:
    scores = means[:, None] + noise(rng, (len(means), SEARCH_SEEDS))
    return choose([np.stack([scores, np.full_like(scores, SOUND)], axis=-1)]) or 0


def false_effects(noise: Noise, rival_candidates: int, repeats: int) -> tuple[float, float]:
    """How often two equal variants differ at 5%: chosen by a search, and chosen on the reported seeds."""
    rng, found = np.random.default_rng(0), np.zeros(2)
    for _ in range(repeats):
        sides = [noise(rng, (count, SEEDS)) for count in (CANDIDATES, rival_candidates)]
        searched = [each[_search(rng, noise, FLAT[: len(each)])] for each in sides]
        picked = [each[each.mean(axis=1).argmax()] for each in sides]
        found += [t_test([ours - theirs])[1] < 0.05 for ours, theirs in (searched, picked)]
    return found[0] / repeats, found[1] / repeats


def tuned_coverage(noise: Noise, repeats: int) -> tuple[float, float]:
    """How often the interval holds the difference at the chosen settings, and at the truly best ones."""
    rng, covered = np.random.default_rng(0), np.zeros(2)
    for _ in range(repeats):
        chosen = PEAKED[_search(rng, noise, PEAKED)] - PEAKED[_search(rng, noise, PEAKED)]
        found = t_test([chosen + noise(rng, SEEDS) - noise(rng, SEEDS)])[0]
        covered += [found.low <= truth <= found.high for truth in (chosen, 0)]
    return covered[0] / repeats, covered[1] / repeats


def band_coverage(noise: Noise, repeats: int) -> float:
    """How often the band holds the whole true curve, where each run's curve is a random walk."""
    rng, covered = np.random.default_rng(0), 0
    for _ in range(repeats):
        walks = noise(rng, (2, SEEDS, WINDOWS)).cumsum(axis=-1)
        _, low, high = simultaneous_band([walks[0] - walks[1]])
        covered += ((low <= 0) & (high >= 0)).all()
    return covered / repeats


def _runs(scores: np.ndarray, name: str) -> VariantRuns:
    trials: list[Any] = [SimpleNamespace(seed=seed, score=score) for seed, score in enumerate(scores)]
    return VariantRuns(name, VariantEntry(name, name, {"agent": {}}, []), 0, {"": [{"variant": name}]}, trials)


def verdicts(noise: Noise, tuned_effect: float, repeats: int) -> Counter[str]:
    """The effect is 2 at the shared setting and `tuned_effect` at the best ones, and the margin is 1."""
    rng, found, score = np.random.default_rng(0), Counter[str](), attrgetter("score")
    for _ in range(repeats):
        variants = []
        for name, at_shared, at_best in (("base", -4, 0), ("trick", -2, tuned_effect)):
            variant = _runs(at_best + PEAKED[_search(rng, noise, PEAKED)] + noise(rng, SEEDS), name)
            variant.search = SearchRuns({}, _runs(at_shared + noise(rng, SEEDS), name), [], 0)
            variants.append(variant)
        found[survivals(measure(contrasts(variants), score, 1), score, 1)[0].verdict] += 1
    return found


def iqm_coverage(noise: Noise, runs: int, repeats: int) -> float:
    rng = np.random.default_rng(0)
    truth = stats.trim_mean(noise(rng, 10**6), 0.25)
    _, low, high = iqm_band(noise(rng, (repeats, runs)))
    return float(((low <= truth) & (truth <= high)).mean())


def main(repeats: int = 10_000) -> None:
    for name, noise in NOISES.items():
        print(name)
        for rival in (CANDIDATES, 1):
            print(f"  false effects against {rival} candidates:", *false_effects(noise, rival, 5 * repeats))
        print("  interval at the chosen and at the best settings:", *tuned_coverage(noise, repeats))
        print("  band:", band_coverage(noise, repeats // 2))
        for effect in (-2, 0, 2):
            print(f"  verdicts for a tuned effect of {effect}:", dict(verdicts(noise, effect, repeats // 10)))
        print("  IQM:", {runs: iqm_coverage(noise, runs, repeats // 2) for runs in (5, 7, 9, 10, 15, 30)})


if __name__ == "__main__":
    main()
