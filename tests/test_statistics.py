"""The statistics against rliable, SciPy and statsmodels, and their error rates by simulation."""

import math

import numpy as np
import pytest
from folders import make_trial
from hypothesis import given, settings
from hypothesis import strategies as st
from rliable import library, metrics
from scipy import stats
from statsmodels.stats.multitest import multipletests

from sb3_ablation.analysis import bootstrap, curves, scores
from sb3_ablation.analysis.claims import FAILS, Condition, judge
from sb3_ablation.analysis.contrasts import contrasts
from sb3_ablation.analysis.effects import families_of, measure
from sb3_ablation.analysis.inference import holm, location, share, t_test
from sb3_ablation.analysis.numbers import show_number
from sb3_ablation.results.format import VariantEntry, as_records
from sb3_ablation.results.runs import VariantRuns

STATISTICS = [
    (bootstrap.pooled_iqm, metrics.aggregate_iqm),
    (bootstrap.task_mean, metrics.aggregate_mean),
    (bootstrap.optimality_gap, metrics.aggregate_optimality_gap),
    (bootstrap.pooled_median, np.median),
]
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "bimodal": lambda rng, size: rng.normal(size=size) + 15 * (rng.random(size) < 0.2),
}
samples = st.lists(st.integers(-50, 50).map(lambda value: value / 10), min_size=1, max_size=30).map(np.array)


def table(seed, runs=12, tasks=3):
    return np.random.default_rng(seed).normal(0.6, 0.3, (runs, tasks)) + 0.2 * np.arange(tasks)


@pytest.mark.parametrize(("ours", "theirs"), STATISTICS)
@pytest.mark.parametrize("tasks", [1, 3])
def test_intervals_match_plain_rliable(ours, theirs, tasks):
    np.random.seed(0)
    data = table(1, tasks=tasks)
    points, intervals = library.get_interval_estimates({"": data}, lambda each: np.array([theirs(each)]), reps=2000)
    found, width = bootstrap.estimate(list(data.T), ours), np.ptp(intervals[""])
    assert found.value == pytest.approx(points[""][0])
    assert [found.low, found.high] == pytest.approx(intervals[""].ravel(), abs=0.07 * width)


@given(samples, samples)
def test_point_estimates_equal_rliables(first, second):
    for ours, theirs in STATISTICS:
        assert bootstrap.estimate([first], ours).value == pytest.approx(theirs(first[:, None]), abs=1e-9)
    expected = metrics.probability_of_improvement(first[:, None], second[:, None])
    assert bootstrap.probability_of_improvement([first], [second]).value == pytest.approx(expected)


def test_improvement_profiles_and_curves_match_plain_rliable():
    np.random.seed(0)
    first, second, levels = table(1, tasks=2), table(2, runs=11, tasks=2).round(1), np.array([0.4, 0.8])
    _, intervals = library.get_interval_estimates({"": (first, second)}, metrics.probability_of_improvement, reps=600)
    assert bootstrap.probability_of_improvement(list(first.T), list(second.T))[1:3] == pytest.approx(
        intervals[""].ravel(), abs=0.03
    )
    points, intervals = library.create_performance_profile({"": first}, levels, reps=1000)
    np.testing.assert_allclose(
        bootstrap.performance_profile(list(first.T), levels), [points[""], *intervals[""]], atol=0.05
    )
    by_column = lambda each: np.array([metrics.aggregate_iqm(each[..., i]) for i in range(2)])  # noqa: E731
    points, intervals = library.get_interval_estimates({"": first[:, None]}, by_column, reps=2000)
    np.testing.assert_allclose(bootstrap.iqm_band(first.T), [points[""], *intervals[""]], atol=0.03)


def test_the_bootstrap_leaves_the_global_generator_alone():
    np.random.seed(1)
    expected = np.random.random()
    np.random.seed(1)
    bootstrap.estimate([np.arange(37.0)])
    assert np.random.random() == expected


def test_few_runs_get_no_interval_and_non_finite_ones_rank_highest():
    assert str(bootstrap.estimate([np.array([1.0, 2, 3, 6])])) == "2.50 (runs: 1.00, 2.00, 3.00, 6.00)"
    assert str(bootstrap.estimate([np.array([5.0] * 6 + [math.inf] * 2)])) == "5.00 [5.00, non-finite]"
    assert location(np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, math.inf]))[:3] == (6, 2, 9)
    assert [show_number(value) for value in (5.2, 20, 999.6, 3e30, math.inf)] == [
        "5.20",
        "20.0",
        "1,000",
        "3.00e+30",
        "non-finite",
    ]


def test_tests_and_shares_match_scipy():
    first, second = table(3, 8, 1).ravel(), 2 * table(4, 13, 1).ravel()
    for ours, theirs in (
        (t_test([first]), stats.ttest_1samp(first, 0)),
        (t_test([first, -second]), stats.ttest_ind(first, second, equal_var=False)),
    ):
        assert (*ours[0][1:3], ours[1]) == pytest.approx((*theirs.confidence_interval(), theirs.pvalue))
    for hits in (0, 3, 10):
        assert share(np.arange(10) < hits)[2:] == pytest.approx(stats.binomtest(hits, 10).proportion_ci())


@settings(max_examples=10)  # statsmodels collects garbage at each call
@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_matches_statsmodels(p_values):
    np.testing.assert_allclose(holm([*p_values, math.nan]), [*multipletests(p_values, method="holm")[1], math.nan])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("runs", "least"), [(5, 0.935), (7, 0.935), (10, 0.90), (30, 0.92)])
def test_iqm_intervals_cover(shape, runs, least):
    rng = np.random.default_rng(0)
    truth = stats.trim_mean(SHAPES[shape](rng, 10**6), 0.25)
    _, low, high = bootstrap.iqm_band(SHAPES[shape](rng, (2000, runs)))
    assert least < ((low <= truth) & (truth <= high)).mean() < 0.99


class Run:
    def __init__(self, seed, value):
        self.seed, self.value = seed, value


def variant(values, engine="auto", **cell):
    entry = VariantEntry("", "", {"agent": {"engine": engine}}, [])
    return VariantRuns("", entry, 0, {"": [cell]}, [Run(seed, value) for seed, value in enumerate(values)])


def found_effects(variants, margin=None):
    return {effect.name: effect for effect in measure(contrasts(variants), lambda run: run.value, margin)}


def test_effects_and_interactions_are_paired_by_seed():
    luck = np.array([0, 100, -50, 7, 900, 3.0])
    found = found_effects(
        [variant(luck + 10 * a + 2 * b + 6 * a * b, a=a, b=b) for a in (0, 1) for b in (0, 1)], margin=8.5
    )
    assert {name: (each.estimate.low, each.verdict) for name, each in found.items()} == {
        "a=1 vs 0": (13, "higher"),
        "a=1 vs 0 at b=0": (10, "higher"),
        "a=1 vs 0 at b=1": (16, "higher"),
        "b=1 vs 0": (5, "higher, within the margin"),
        "b=1 vs 0 at a=0": (2, "higher, within the margin"),
        "b=1 vs 0 at a=1": (8, "higher, within the margin"),
        "(a=1 vs 0) x (b=1 vs 0)": (6, "higher, within the margin"),
    }


def test_no_effect_needs_a_margin_and_five_seeds():
    def verdict(runs, margin):
        return found_effects([variant(np.zeros(runs), a=0), variant((-1.0) ** np.arange(runs), a=1)], margin)[
            "a=1 vs 0"
        ].verdict

    assert [verdict(6, 5), verdict(6, 0.5), verdict(6, None), verdict(4, 5)] == [
        "no effect beyond the margin",
        *["inconclusive"] * 3,
    ]


def test_stock_sb3_is_unpaired_and_non_finite_scores_are_ranked():
    values = np.arange(8.0)
    [effect] = found_effects([variant(values, a=0), variant(values + 1, "sb3", a=1)]).values()
    assert not effect.paired and effect.p_value == pytest.approx(stats.ttest_ind(values + 1, values).pvalue)
    [effect] = found_effects([variant(values, a=0), variant([math.inf] * 8, a=1)], margin=1000).values()
    assert (effect.on_ranks, effect.n, effect.verdict) == (True, 8, "higher")


@pytest.mark.parametrize("shape", SHAPES)
def test_verdicts_hold_their_error_rate_when_there_is_no_effect(shape):
    rng, alarms, false_equivalences = np.random.default_rng(1), [], []
    for _ in range(500):
        luck = rng.normal(size=10)
        found = found_effects([variant(luck + SHAPES[shape](rng, 10), a=a, b=b) for a in range(2) for b in range(3)])
        alarms.append([any(each.verdict != "inconclusive" for each in one) for one in families_of([*found.values()])])
        [effect] = found_effects([variant(SHAPES[shape](rng, 10) + 6 * a, a=a) for a in range(2)], margin=6).values()
        false_equivalences.append("margin" in effect.verdict)
    assert all(0 < each < 0.07 for each in np.mean(alarms, axis=0)) and np.mean(false_equivalences) < 0.05


def test_a_claim_on_its_boundary_is_seldom_refuted():
    rng = np.random.default_rng(2)
    verdicts = [judge([Condition("", rng.normal(size=10), low=0) for _ in range(10)])[0] for _ in range(400)]
    assert 0 < verdicts.count(FAILS) / 400 < 0.05


def test_per_run_scores():
    trial = make_trial([90, 10, 20, 30, 40, 100, 60], max_q=[9, 5.2, 5.6, 20, 5, 4, 5])
    assert (scores.final_return(trial), scores.peak_q(trial), scores.steps_to_threshold(trial, 40)) == (50, 20, 400)
    assert scores.area_under_curve(trial) == pytest.approx((45 + 200 + 30) / 6)
    assert (scores.greedy_return(trial), scores.best_snapshot_return(trial), scores.training_return_at(trial, 250)) == (
        61,
        62,
        14,
    )
    assert (scores.final_return(make_trial([0, 10, 30])), scores.validation_return_at(trial, 450)) == (20, 70)
    assert scores.overshoot(trial, 0, 5, 0.5) == (15, 200, pytest.approx(2 / 6))
    assert scores.overshoot(trial, 2, 50, 0.5).size == 2  # below the range
    assert scores.steps_to_threshold(trial, 101) == scores.peak_q(make_trial([1, 1], max_q=[1, math.nan])) == math.inf


def test_q_is_judged_once_trained_and_by_the_actions_that_the_agent_prefers():
    assert scores.peak_q(make_trial([0, 0, 0], max_q=[0.1, -7, -9])) == -7
    masked = make_trial([0, 0])
    masked.validations = as_records([{"step": 1, "updates": 1, "max_q": 4, "min_q": -math.inf, "min_acted_q": -1}])
    assert (scores.overshoot(masked, 0, 5, 0.5).size, scores.any_non_finite(masked)) == (1, 0)


def test_a_shorter_run_keeps_its_last_value():
    runs = variant([])
    runs.trials = [make_trial([1, 2], steps_each=30), make_trial([10, 20, 30], steps_each=20)]
    x, values, _ = curves.aligned(runs, "return", "step")
    assert (x.tolist(), values.T.tolist()) == ([0, 20, 30, 40], [[1, 1, 2, 2], [10, 20, 20, 30]])
