"""The first screen answers the question, and agrees with the tables."""

import re

import numpy as np
import pytest
from folders import grid_file, made_up
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sb3_ablation import InputError, analyse, load_results
from sb3_ablation.analysis.effects import gaps_between
from sb3_ablation.report.document import in_rows, listed

pytestmark = pytest.mark.usefixtures("here")
ARMS = {"plain": {"tau": 0.1}, "double": {"tau": 0.2}, "mine": {"tau": 0.3}}
ENVS = {"CartPole-v1": (0, 475), "Acrobot-v1": (-500, -100), "MountainCar-v0": (-200, -110)}


def arms_on_envs(gains, seeds=10):
    """`gains` are mine's over plain, as shares of each environment's range. Double gains 0.05 everywhere."""

    def run(settings, seed):
        arm, (low, high) = round(10 * settings.agent.tau), ENVS[settings.env]
        place = list(ENVS).index(settings.env)
        luck = np.random.default_rng(seed).normal(0, 0.05) + np.random.default_rng([seed, arm, place]).normal(0, 0.01)
        return {"returns": [low, low + (high - low) * (0.5 + luck + [0, 0.05, gains[place]][arm - 1])]}

    return made_up("results", grid_file(env=list(ENVS), variants=ARMS), run, seeds)


def test_the_pooled_effect_is_a_paired_t_test_of_each_seeds_mean():
    analysis = analyse(arms_on_envs([0.3, 0.2, -0.2]))
    table = analysis.scores.pivot(index="seed", columns=["arm", "env"], values="final_return")
    shares = {arm: sum(table[arm][env] / (high - low) for env, (low, high) in ENVS.items()) / 3 for arm in ARMS}
    for ours, theirs in (("mine", "plain"), ("mine", "double"), ("plain", "mine")):
        expected = stats.ttest_rel(shares[ours], shares[theirs]).confidence_interval()
        found = analysis.compare(ours, theirs)
        assert list(found.env) == ["pooled", *ENVS] and (found.low[0], found.high[0]) == pytest.approx(expected)
    in_report = analysis.effects.query("contrast == 'mine vs plain'")
    assert list(found.p_value) == list(in_report.p_value) and found.between_envs[0] == "differs"
    across = analysis.tables["effects"].set_index("Contrast")
    assert list(across.loc["mine vs plain", [f"{env} verdict" for env in ENVS]]) == ["higher", "higher", "lower"]
    first = analysis.findings[0]
    assert first.startswith(
        "Over the 3 environments, switching from plain to mine raises the normalised final return by"
    )
    assert re.search(
        r"differs between the environments: .* rises by .* on CartPole-v1 .* falls by .* on MountainCar-v0", first
    )
    assert first.endswith("(200 steps, no tuning, 10 seeds).")
    assert any("from double to mine" in each for each in analysis.findings)


def test_an_equal_effect_is_alike_and_opposite_ones_do_not_make_no_effect():
    assert "is alike on all of them" in analyse(arms_on_envs([0.3, 0.3, 0.3])).findings[0]
    pooled = analyse(arms_on_envs([0.3, -0.3, 0])).compare("mine", "plain").iloc[0]
    assert max(-pooled.low, pooled.high) < pooled.margin and pooled.verdict == "inconclusive"


def test_the_test_of_sameness_holds_its_rate_with_unequal_spreads():
    rng, keys = np.random.default_rng(0), made_up("results", grid_file(variants=ARMS), lambda *_: None).variants
    p_values = [
        gaps_between(
            [{each: 1} for each in keys],
            {
                each: dict(enumerate(5 + rng.normal(0, spread, 8)))
                for each, spread in zip(keys, (0.1, 1, 10), strict=True)
            },
        )[1]
        for _ in range(1000)
    ]
    assert 0.005 < np.mean(np.less(p_values, 0.05)) < 0.06


@pytest.mark.parametrize("interaction", [0, 200])
def test_switches_that_interact_are_told_at_each_level(interaction):
    def run(settings, seed):
        a, b = settings.agent.n_steps > 1, settings.agent.tau == 1
        return {"returns": [9, 200 + 100 * a - interaction * a * b + seed % 3 * (1 + a)]}

    analysis = analyse(made_up("results", grid_file(sweep={"n_steps": [1, 3], "tau": [0.1, 1]}), run, 6))
    [told] = [each for each in analysis.findings if "n_steps=3 raises" in each]
    assert bool(re.search(r"by 101 .* at tau=0.1; and lowers it by 99.0 .* at tau=1 ", told)) == bool(interaction)
    assert ("tau=" in told) == bool(interaction)


def test_a_small_sure_effect_reads_as_its_table_says():
    def run(settings, seed):
        return {"returns": [9, 200 - (10 + seed % 2) * (settings.agent.tau == 1)]}

    analysis = analyse(made_up("results", grid_file(sweep={"tau": [0.1, 1]}), run, 6))
    assert list(analysis.effects.verdict) == ["lower, within the margin"]
    assert re.search(r"lowers the final return by 10.5 \[.*\], which is within the margin", analysis.findings[0])


@settings(max_examples=12)
@given(st.integers(2, 9), st.integers(1, 2), st.integers(1, 2), st.sampled_from([0, 30, 300]))
def test_any_grid_has_at_most_five_whole_sentences(tmp_path_factory, levels, others, envs, size):
    def run(settings, seed):
        agent = settings.agent
        return {
            "returns": [
                9,
                100 + size * agent.tau * agent.n_steps + np.random.default_rng([seed, int(10 * agent.tau)]).normal(),
            ]
        }

    grid = {
        "extends": "quick",
        "env": list(ENVS)[:envs],
        "sweep": {"tau": np.arange(1, levels + 1) / 10, "n_steps": [1, 2][:others]},
    }
    findings = analyse(made_up(tmp_path_factory.mktemp("results"), grid, run, 5)).findings
    assert 1 <= len(findings) <= 5
    for each in findings:
        assert re.fullmatch(r"(On|Over) .*\d \[.+, .+\].* \(100 episodes, no tuning, 5 seeds\)\.", each)
        assert ". " not in each and " more" not in each


def test_environments_with_other_levels_are_not_pooled():
    def run(settings, seed):
        agent = settings.agent
        if settings.env == "Acrobot-v1":
            return {"returns": [-500, -300 + seed]} if agent.n_steps == 1 else None
        return {"returns": [9, 250 + seed + (agent.tau == 1) * (200 if agent.n_steps == 1 else -200)]}

    grid = grid_file(env=list(ENVS)[:2], sweep={"tau": [0.1, 1], "n_steps": [1, 3]})
    analysis = analyse(made_up("results", grid, run, 6))
    assert analysis.effects.query("env == 'pooled'").empty
    told = " ".join(analysis.findings)
    assert re.search(r"raises the final return by 200 .* at n_steps=1; and lowers it by 200 .* at n_steps=3", told)
    assert "On Acrobot-v1 at n_steps=1, switching from tau=0.1" in told


def test_a_level_at_which_the_variants_are_identical_is_not_averaged_in():
    def run(settings, seed):
        return {"returns": [9, 100 + seed + 150 * (settings.agent.batch_size == 32)]}

    results = made_up("results", grid_file(sweep={"replay": [False, True], "batch_size": [16, 32]}), run, 6)
    [told] = [each for each in analyse(results).findings if "to batch_size=32" in each]
    assert told.startswith("On CartPole-v1 at replay=on, switching") and "by 150 [150, 150], from a mean of 102" in told


def test_a_part_of_a_design_is_not_called_the_whole():
    def run(settings, seed):
        a, b, c = settings.agent.n_steps > 1, settings.agent.tau < 1, settings.agent.gamma < 0.9
        return {"returns": [9, 100 + seed + 200 * a + 30 * b + 20 * c + 90 * a * b * c]}

    components = {"a": {"n_steps": 2}, "b": {"tau": 0.5}, "c": {"gamma": 0.5}}
    results = made_up(
        "results", grid_file(components=components, design="factorial", sweep={"batch_size": [4, 8]}), run, 5
    )
    whole = analyse(results)
    assert whole.compare("all", "base").estimate[0] == 340 and whole.compare("a", "b").estimate[0] == 170
    assert whole.effects.set_index("contrast").estimate["a vs no a"] == pytest.approx(230)
    assert "a raises the final return by 230 [230, 230] as its Shapley share" in whole.findings[1]
    part = analyse(results, variants=["a", "all but c", "all but b", "all"])
    assert not re.search("whole|Shapley|base", " ".join(part.findings))
    assert set(part.effects.query("ours == 'b' and kind == 'at a level'")["at"]) == {
        f"all but b, batch_size={each}" for each in (4, 8)
    }


def test_two_variants_that_differ_in_two_switches_are_compared():
    results = made_up("results", "quick", lambda settings, seed: {"returns": [9, 100 + 70 * settings.agent.replay]}, 5)
    [told] = analyse(results, variants=["replay=on, C=1", "replay=off, C=100"]).findings
    assert "from “replay=on, C=1” to “replay=off, C=100” lowers the final return by 70.0" in told


def test_the_order_turns_no_comparison_round_and_an_arm_is_not_compared_with_itself():
    analysis = analyse(arms_on_envs([0.3, 0.3, 0.3]), style={"order": ["mine", "double", "plain"]})
    assert list(analysis.effects.contrast.unique()) == ["mine vs plain", "double vs plain", "mine vs double"]
    with pytest.raises(InputError, match="two different variants"):
        analysis.compare("mine", "mine")


def test_another_folder_is_compared_and_missing_runs_are_named_in_the_sentence():
    made_up("mine", grid_file(), lambda _, seed: {"returns": [9, 300 + seed]} if seed else None, 6, tau=0.5)
    made_up("theirs", grid_file(), lambda _, seed: {"returns": [9, 100 + 2 * seed]}, 6)
    [told] = analyse(load_results("mine", "theirs")).findings
    assert "from “theirs: DQN” to “mine: DQN” raises the final return by 197" in told
    assert "5 seeds, with 1 run missing or failed" in told


@given(st.lists(st.integers(), max_size=40), st.integers(1, 9))
def test_rows_and_lists_lose_nothing(items, most):
    rows = in_rows(items, most)
    assert [each for row in rows for each in row] == items and all(0 <= len(rows[0]) - len(row) <= 1 for row in rows)
    assert len(rows) == -(-len(items) // most)
    assert re.findall(r"-?\d+", listed(map(str, [0, *items]))) == list(map(str, [0, *items]))
