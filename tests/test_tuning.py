"""A search chooses each variant's setting on seeds of its own, and the report says what survives."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from folders import cli, exported, grid_file, make_trial, page_of, write_task
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmarks import simulations
from sb3_ablation import InputError, load_grid, load_model, load_results, run_grid, write_report
from sb3_ablation.analysis.choice import DIVERGED, FAILED, SOUND, choose
from sb3_ablation.grids.search_space import Range, candidates
from sb3_ablation.inputs.own_code import apart_from_loaded_modules
from sb3_ablation.results.format import encode_trial
from sb3_ablation.results.store import Store
from sb3_ablation.running.choosing import make_choices
from sb3_ablation.running.manifests import manifest_of
from sb3_ablation.training.runner import Runner

pytestmark = pytest.mark.usefixtures("here", "in_this_process")
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
RATES = [1e-4, 1e-3, 1e-2]


def tuned(over=None, seeds=3, **changes):
    tune = {"over": over or {"learning_rate": RATES}, "seeds": 2, **changes.pop("tune", {})}
    return grid_file(seeds=seeds, tune=tune, **changes)


def values_of(variant):
    return [each.tuned for each in variant.candidates]


@in_one_folder
@given(st.floats(1e-6, 1e-3), st.floats(2, 1000), st.booleans(), st.integers(1, 20))
def test_candidates_lie_in_their_range_and_more_only_adds_some(low, factor, log, count):
    over = {"rate": Range(low=low, high=low * factor, log=log), "size": [8, 16]}
    some, more = (candidates(over, {}, each, {"rate": False}) for each in (count, count + 5))
    assert some == more[:count] and len(set(map(repr, more))) == count + 5
    assert all(low <= each["rate"] <= low * factor for each in more)


def test_every_variant_gets_the_same_candidates_and_may_add_keys():
    variants = {"plain": {}, "trick": {"bootstrap": "double", "tune": {"over": {"tau": [0.5, 1.0]}}}}
    plain, trick = load_grid(tuned(variants=variants)).variants
    assert (len(plain.candidates), len(trick.candidates)) == (3, 6)
    over = {"learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}, "batch_size": {"low": 4, "high": 64}}
    plain, trick = load_grid(tuned(over, variants=variants, tune={"candidates": 8})).variants
    assert [{**each, "tau": 1} for each in values_of(plain)] == [{**each, "tau": 1} for each in values_of(trick)]
    assert len(plain.candidates) == 8 and all(type(each["batch_size"]) is int for each in values_of(plain))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sweep": {"agent.learning_rate": [0.1, 0.2]}}, "both swept and tuned"),
        ({"over": {"gamma": {"low": 0.9, "high": 0.9}}, "tune": {"candidates": 2}}, "is empty"),
        ({"over": {"batch_size": {"low": 1.2, "high": 1.8}}, "tune": {"candidates": 2}}, "no whole number"),
        ({"over": {"gamma": []}}, "is empty"),
        ({"over": {"gamma": {"low": 0.5, "high": 0.9}}}, "how many candidates"),
        ({"over": {"gamma": [0.9, 7]}}, "gamma=7 cannot run"),
        ({"over": {"gama": [0.9]}}, "Did you mean gamma"),
        ({"tune": {"seeds": [2, 9]}}, "seed 2 is also reported"),
        ({"tune": {"score": "final_retrun"}}, "Did you mean final_return"),
    ],
)
def test_a_bad_search_is_refused_before_any_work(changes, message):
    with pytest.raises(InputError, match=message):
        run_grid(tuned(**changes), "results")
    assert not Path("results").exists()


def sound(*scores):
    return [(score, SOUND) for score in scores]


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        ([sound(1, 2), sound(3, 0), sound(0, 0)], 0),  # a tie goes to the first
        ([[(9, SOUND), FAILED], sound(1, 1)], 1),
        ([[(9, SOUND), (9, DIVERGED)], sound(0, 10)], 1),  # 4.5 against 5
        ([[(5, SOUND), (1, DIVERGED)], sound(5, 1)], 1),
        ([[FAILED, FAILED], [FAILED, FAILED]], None),
    ],
)
def test_the_rule_of_choice(search, expected):
    assert choose([np.array(search)]) == expected


@in_one_folder
@given(st.integers(0, 10**6), st.sampled_from([FAILED, (np.nan, DIVERGED)]))
def test_a_candidate_never_gains_by_failing(seed, outcome):
    rng = np.random.default_rng(seed)
    search = np.array([sound(*row) for row in rng.normal(size=(4, 3))])
    loser = (choose([search]) + rng.integers(1, 4)) % 4
    search[loser, rng.integers(3)] = outcome
    assert choose([search]) != loser


def test_a_choice_for_all_environments_ignores_their_scales():
    first, second = np.array([sound(0), sound(2), sound(3)]), np.array([sound(9000), sound(8000), sound(0)])
    assert choose([first, second, first[[0, 2, 1]]]) == 1


def test_the_search_is_stored_reused_exported_and_kept_apart_from_the_results():
    grid, progress = tuned(sweep={"replay": [True, False]}), []
    assert run_grid(grid, "results", dry_run=True).to_do == 2 * (3 * 2 + 3 + 3) and not Path("results").exists()
    summary = run_grid(grid, "results", on_progress=lambda *each: progress.append(each))
    assert progress[0] == (0, 24) and progress[-1] == (summary.trained, summary.trained)
    results = load_results("results")
    reported, search = results.to_frame(), results.to_frame("tuning")
    assert set(reported["seed"]) == {0, 1, 2} and len(set(search["seed"]) - {0, 1, 2}) == 2
    means = search[search["step"] > 0].groupby(["variant", "learning_rate"])["return"].mean()
    for variant in results.variants:
        assert variant.agent["learning_rate"] == means[variant.label].idxmax()
        assert load_model(results, variant.label).learning_rate == variant.agent["learning_rate"]
    assert cli("export", "results", "--tuning").stdout.count("\n") == len(search) + 1
    assert run_grid(grid, "results").trained == 0
    grown = tuned({"learning_rate": [*RATES, 1e-9]}, sweep={"replay": [True, False]})
    assert run_grid(grown, "results").trained == 2 * 2


def test_shards_choose_only_from_a_complete_search():
    run_grid(grid := tuned(), "whole")
    assert not run_grid(grid, "parts", shard=(1, 2)).choices
    assert "Not chosen" in load_results("parts").left_out()[-1] and write_report("parts").is_file()
    for shard in (2, 1):
        assert run_grid(grid, "parts", shard=(shard, 2)).choices
    assert exported("parts") == exported("whole")


def report_of(pay, **changes):
    """The task pays the expression `pay` of a and b, with a little noise."""
    write_task("mine.py", f"(lambda a=0, b=0: {pay})(**self.options) + self.np_random.normal(0, 0.01)")
    grid = tuned(
        {"env_kwargs.a": [1, 2, 3]},
        seeds=6,
        steps=4,
        validation={"every": 1, "final_episodes": 1},
        **{"env": "mine:Task-v0", "sweep": {"env_kwargs.b": [0, 1]}, "analysis": {"margin": 1}, **changes},
    )
    with apart_from_loaded_modules():
        summary = run_grid(grid, "results")
    return summary, page_of("results")


@pytest.mark.parametrize(("effect", "verdict"), [(4, "survives"), (2, "shrinks"), (0, "vanishes"), (-4, "reverses")])
def test_the_verdict(effect, verdict):
    report = report_of(f"4 * b if a == 0 else {effect} * b - abs(a - 2)")[1]
    told = f"{verdict} {'with ' * (effect != 4)}tuning: it changes the final return by 4.0"
    assert told in report.replace("3.99", "4.0") and "edge of its search" not in report


def test_an_effect_that_only_tuning_brings_out():
    report = report_of("0 if a == 0 else 4 * b - abs(a - 2)")[1]
    assert "appears only with tuning" in report and "| appears |" in report


def test_a_best_value_at_the_edge_is_named_and_a_failing_candidate_is_not_chosen():
    summary, report = report_of("a if b else 9 / (3 - a)")
    assert summary.choices == {0: 1, 1: 2} and len(summary.failed) == 2
    assert "b=1 does best at the highest a that was tried, 3, so try 2 to 5" in report.replace("env_kwargs.", "")


def test_one_choice_for_all_environments():
    envs = [{"id": "mine:Task-v0", "env_kwargs": {"b": b}} for b in (0, 1)]
    pay = "[[1, 2, 2.1], [900, 1000, 0]][b][a - 1]"
    assert report_of(pay, env=envs, sweep={})[0].choices == {0: 2, 1: 1}
    assert report_of(pay, env=envs, sweep={}, tune={"per_env": False})[0].choices == {0: 1, 1: 1}


def test_a_choice_holds_no_trial_in_memory():
    grid, store = load_grid(tuned(tune={"seeds": 100})), Store(Path("results"))
    store.begin(manifest_of(grid))
    for candidate in grid.variants[0].candidates:
        for seed in grid.search_seeds:
            trial = make_trial(np.ones(200), id=candidate.trial_id(seed), seed=seed)
            store.save(trial.id, encode_trial(trial, {}))
    with Runner(store, False, 1, None, print) as runner:
        tracemalloc.start()
        assert make_choices(grid, runner.stored, ()) == {0: 0}
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 300 * trial.validations.nbytes / 4


@pytest.mark.parametrize("noise", simulations.NOISES.values())
def test_error_rates(noise):
    """The bounds are three standard errors beyond the nominal rates."""
    searched, picked = simulations.false_effects(noise, 1, 1000)
    assert searched < 0.07 < 0.11 < picked
    assert simulations.tuned_coverage(noise, 1000)[0] > 0.93
    assert simulations.band_coverage(noise, 300) > 0.91
    assert simulations.verdicts(noise, -2, 50)["reverses"] == 50
