"""Verdicts are computed: each flips with the data, and appears only under the study's settings."""

import numpy as np
import pytest
from folders import made_up

from sb3_ablation import load_results
from sb3_ablation.analysis.claims import FAILS, HOLDS, INCONCLUSIVE
from sb3_ablation.analysis.tasks import tasks_of
from sb3_ablation.studies.lang2019.claims import judge_claims
from sb3_ablation.studies.lang2019.early_peak import explain_early_peak
from sb3_ablation.studies.lang2019.protocol import arms_in


def world(**changes):
    """Runs of which every claim is true, unless changed."""
    facts = {"on": 200, "off": 20, "off_gain": 0, "on_gain": 0, "late": -40, "long_off": 20, "on_q": 5, "off_q": 6.5}
    facts |= {"peak_at": 4, "peak_slope": -0.01, "elsewhere": -300, "noise": 1} | changes

    def run(settings, seed):
        agent, points = settings.agent, np.arange(settings.episodes // 5 + 1)
        side, lagged = "on" if agent.replay else "off", agent.target_update_interval > 1
        level = facts[side] + lagged * facts[f"{side}_gain"] + (points > 20) * facts["late"] * agent.replay
        level = (
            {500: facts["long_off"]}.get(settings.episodes, level)
            if settings.env == "CartPole-v1"
            else facts["elsewhere"]
        )
        noise = np.random.default_rng([seed, agent.target_update_interval, agent.replay]).normal(size=(2, len(points)))
        peak = 20 + facts["peak_slope"] * agent.target_update_interval
        max_q = np.where(points == facts["peak_at"], peak, facts[f"{side}_q"]) + 0.01 * noise[1]
        return {"returns": level + facts["noise"] * noise[0], "max_q": max_q}

    return run


def verdicts(folder, run, grids=("classic-control", "appendix"), seeds=8, **overrides):
    for grid in grids:
        made_up(folder / grid, grid, run, seeds, **overrides)
    return {claim.number: claim.verdict for claim in judge_claims(arms_in(load_results(folder)))}


ALL_HOLD = dict.fromkeys(range(1, 12), HOLDS)


@pytest.mark.parametrize(
    ("changes", "flipped"),
    [
        ({}, []),
        ({"off": 120}, [1]),
        ({"on": 130, "off": 90}, [2]),
        ({"off_gain": 70}, [3]),
        ({"on_gain": 70}, [4]),
        ({"late": 40}, [5]),
        ({"long_off": 150}, [6]),
        ({"on_q": 4.3}, [7]),
        ({"on_q": np.nan}, [7, 9, 10]),
        ({"off_q": 9}, [8]),
        ({"peak_at": 8}, [9]),
        ({"peak_slope": 0.01}, [10]),
        ({"elsewhere": -105}, [11]),
    ],
)
def test_each_verdict_flips(tmp_path, changes, flipped):
    found = verdicts(tmp_path, world(**changes))
    assert [number for number in ALL_HOLD if found[number] != HOLDS] == flipped
    assert not flipped or found[flipped[0]] == FAILS


def test_noise_or_few_seeds_are_inconclusive(tmp_path):
    assert verdicts(tmp_path / "noisy", world(noise=300), ["default"])[4] == INCONCLUSIVE
    assert set(verdicts(tmp_path / "few", world(), seeds=4).values()) == {INCONCLUSIVE}


def test_only_claims_with_data_are_judged(tmp_path):
    assert list(verdicts(tmp_path, world(), ["default"], engine="sb3")) == [1, 2, 3, 4, 7, 8, 9, 10]


@pytest.mark.parametrize(
    "change",
    [
        {"gamma": 0.9},
        {"freeze_target_once": True},
        {"episodes": 50},
        {"validation.epsilon": 0},
        {"max_episode_steps": 200},
        {"policy": "MlpPolicy"},
    ],
)
def test_other_settings_get_no_verdict(tmp_path, change):
    assert verdicts(tmp_path, world(), ["default"], **change) == {}


@pytest.mark.parametrize(
    ("no_max", "norm", "lowers"), [(5.1, 20, [True, False]), (20, 5.1, [False, True]), (9, 9, [True, True])]
)
def test_the_answer_on_the_early_peak_follows_the_data(tmp_path, no_max, norm, lowers):
    def run(settings, seed):
        peak = (
            no_max if settings.agent.bootstrap == "mean" else norm if settings.agent.policy == "LayerNormPolicy" else 20
        )
        return {"returns": [1, 1], "max_q": peak + 0.01 * seed}

    [task] = tasks_of(made_up(tmp_path, "triad", run, 5))
    remedies = explain_early_peak(task).remedies
    assert [each.lowers for each in remedies.values()] == lowers
    assert remedies["no max"].leaves_some == (no_max > 5.5)
