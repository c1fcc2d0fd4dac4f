"""Designs of components, and the credit that planted effects get."""

import csv
import io
import itertools
import zlib

import numpy as np
import pytest
from folders import exported, grid_file, made_up
from hypothesis import given
from hypothesis import strategies as st

from sb3_ablation import InputError, load_grid, load_results, run_grid, write_report
from sb3_ablation.analysis.claims import FAILS, HOLDS
from sb3_ablation.analysis.credit import Credit, credits_of, estimate_of
from sb3_ablation.analysis.view import View
from sb3_ablation.studies.obando2021.report import credits_in, judge_claims

COMPONENTS = {"big": {"gamma": 0.9}, "null": {"batch_size": 8}, "left": {"n_steps": 2}, "right": {"tau": 0.5}}


def labels(**changes):
    return [each.label for each in load_grid(grid_file(**{"components": COMPONENTS} | changes)).variants]


def test_designs(here):
    added, removed = list(COMPONENTS), [f"all but {each}" for each in reversed(COMPONENTS)]
    assert labels(design="add-one") == ["base", *added, "all"]
    assert labels(design="remove-one") == ["base", *removed, "all"]
    assert labels() == labels(design=["add-one", "remove-one"]) == ["base", *added, *removed, "all"]
    assert len(set(labels(design="factorial", sweep={"learning_rate": [1e-3, 1e-4]}))) == 32
    assert labels(components={"only": {"gamma": 0.9}}) == ["base", "only"]
    assert len(load_grid("rainbow").variants) == 3 * 14 and len(load_grid("rainbow-factorial").variants) == 3 * 64


def test_double_targets_with_no_lag_differ_only_under_noise():
    grid = load_grid("rainbow-factorial", {"env": "CartPole-v1", "target_update_interval": 1})
    assert len(grid.variants) == 16 + 32 and {len(each.names) for each in grid.variants} == {1, 2}


def test_components_add_their_callbacks_and_may_agree(here):
    components = {
        "a": {"callbacks": ["m:A"], "gamma": 0.9},
        "b": {"callbacks": [{"m:B": {"x": 1}}], "agent.gamma": 0.9},
    }
    found = [
        each.settings.callbacks for each in load_grid(grid_file(components=components, callbacks=["m:C"])).variants
    ]
    assert found == [["m:C"], ["m:C", "m:A"], ["m:C", {"m:B": {"x": 1}}], ["m:C", "m:A", {"m:B": {"x": 1}}]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"components": {"a": {"bootstrap": "double"}, "b": {"bootstrap": "munchausen"}}},
            "a and b set bootstrap differently",
        ),
        (
            {"components": {"a": {"policy_kwargs.atoms": 3}, "b": {"policy_kwargs": {"atoms": 5}}}},
            "policy_kwargs.atoms",
        ),
        ({"components": {"a": {"replay": False}, "b": {"n_steps": 3}}}, r"a \+ b cannot run. .*n_steps"),
        ({"components": {"a": {"gama": 0.9}}}, "components.a.gama: unknown key. Did you mean gamma"),
        ({"components": {"a": {"gamma": 0.99}}}, "components.a: changes nothing"),
        ({"components": {"a": None}}, "should change some settings"),
        ({"components": {"seed": {"gamma": 0.9}}}, "Rename"),
        ({"sweep": {"gamma": [0.5, 0.6]}}, "components.big: sets gamma, which the sweep"),
        ({"tune": {"over": {"gamma": [0.5, 0.6]}}}, "components.big: sets gamma, which the search"),
        ({"components": {}, "design": "factorial"}, "needs components"),
        ({"design": "full"}, "design"),
        (
            {"components": {f"c{i}": {f"env_kwargs.k{i}": 1} for i in range(60)}, "design": "factorial"},
            "design: makes more",
        ),
    ],
)
def test_refusals(here, changes, message):
    with pytest.raises(InputError, match=message):
        labels(**changes)


def planted(settings, seed):
    """The big one gives 200, and the left and the right 100 only together. On Acrobot all is 500 lower."""
    agent = settings.agent
    luck = np.random.default_rng([seed, zlib.crc32(repr(settings).encode())]).normal(0, 5) + 3 * seed
    value = 100 + 200 * (agent.gamma == 0.9) + 100 * (agent.n_steps == 2 and agent.tau == 0.5) + luck
    return {"returns": np.array([0, value]) - 500 * (settings.env == "Acrobot-v1")}


def test_planted_effects(here):
    grid = grid_file(components=COMPONENTS, design="factorial", seeds=12, env=["CartPole-v1", "Acrobot-v1"])
    results = made_up("results", grid, planted)
    [[across, cartpole, _]] = credits_of(View(results))
    expected = {"big": (200, 200, 200), "null": (0, 0, 0), "left": (0, 100, 50), "right": (0, 100, 50)}
    for credit, unit in ((cartpole, 1), (across, (1 / 475 + 1 / 400) / 2)):
        for name, values in expected.items():
            for measure, value in zip((credit.added, credit.removed, credit.shapley), values, strict=True):
                found = estimate_of(measure(name))
                assert found.value == pytest.approx(value * unit, abs=6 * unit) and found.high - found.low < 14 * unit
        [real] = credit.real_interactions()
        assert real.members == ("left", "right") and real.estimate.low < 100 * unit < real.estimate.high
        smallest = credit.smallest()
        assert (smallest.members, smallest.seeds, smallest.verdict) == (("big", "left", "right"), (6, 6), "confirmed")
    rows = list(csv.DictReader(io.StringIO(exported("results"))))
    assert {(each["big"], each["null"]) for each in rows if each["variant"] == "big"} == {("True", "False")}
    page = write_report(results, "report").with_suffix(".md").read_text()
    assert "The largest is left x right" in page and "is big + left + right, as chosen on 6 seeds" in page


def credit_of(table, margin=None):
    names = [str(each) for each in range(len(table).bit_length() - 1)]
    sets = [frozenset(itertools.compress(names, flags)) for flags in itertools.product([0, 1], repeat=len(names))]
    return Credit("", "", names, dict(zip(sets, table, strict=True)), list(range(table.shape[1])), margin)


@given(st.integers(1, 4), st.integers(0, 999))
def test_a_share_is_the_mean_over_orders_and_the_shares_sum_to_the_gain(count, seed):
    credit = credit_of(np.random.default_rng(seed).normal(size=(2**count, 3)))
    for name in credit.components:
        earlier = [frozenset(order[: order.index(name)]) for order in itertools.permutations(credit.components)]
        np.testing.assert_allclose(
            credit.shapley(name), np.mean([credit.difference(each | {name}, each) for each in earlier], 0)
        )
    np.testing.assert_allclose(sum(map(credit.shapley, credit.components)), credit.gain())


def test_noise_alone_seldom_makes_an_interaction():
    tables = np.random.default_rng(0).normal(size=(300, 8, 10))
    assert sum(bool(credit_of(each).real_interactions()) for each in tables) < 0.08 * len(tables)


def test_a_set_that_was_only_lucky_is_refuted():
    table = np.random.default_rng(0).normal(0, 0.01, (4, 10)) + np.eye(4)[3][:, None]
    table[1, :5] += 1
    assert credit_of(table, margin=0.1).smallest()[::3] == (("1",), "refuted")
    assert credit_of(table[:, :9], margin=0.1).smallest() is None


@pytest.mark.parametrize(("c51", "verdicts"), [(30, [HOLDS, HOLDS, FAILS, HOLDS]), (-90, [FAILS, FAILS, HOLDS, FAILS])])
def test_revisiting_rainbows_claims(tmp_path, c51, verdicts):
    def run(settings, seed):
        agent, parts = settings.agent, settings.agent.policy_kwargs
        others = [
            agent.n_steps > 1,
            agent.bootstrap == "double",
            agent.sampling != "uniform",
            "noisy" in parts,
            "dueling" in parts,
        ]
        luck = np.random.default_rng([seed, *map(int, others), len(parts)]).normal()
        return {"returns": [0, 10 * sum(others) + c51 * ("distribution" in parts) + luck]}

    assert [
        each.verdict for each in judge_claims(credits_in(made_up(tmp_path / "same", "rainbow", run, 5)))
    ] == verdicts
    assert not credits_in(made_up(tmp_path / "other", "rainbow", run, 1, gamma=0.9))


def test_tuned_components_from_the_grid_to_the_report(here, in_this_process):
    components = {
        "C51": {"policy_kwargs.distribution": "categorical"},
        "resets": {"callbacks": [{"sb3_ablation:ResetLayers": {"every": 90}}]},
    }
    grid = load_grid(
        grid_file(components=components, seeds=1, tune={"over": {"learning_rate": [1e-3, 1e-2]}, "seeds": 1}),
        {"policy": "RainbowPolicy"},
    )
    assert not run_grid(grid, "results").failed
    assert set(load_results("results").to_frame("tuning")[["C51", "resets"]].itertuples(False)) == set(
        itertools.product([False, True], repeat=2)
    )
    assert "never diverges, by construction" in write_report("results", "report").read_text()
