"""Checks against other people's files, which .ci/run selects with `-m outside`."""

import os
import zipfile

import numpy as np
import pandas as pd
import pytest
import yaml

from sb3_ablation import import_zoo, load_grid, load_results, run_grid
from sb3_ablation.analysis import scores
from sb3_ablation.analysis.tasks import scores_of
from sb3_ablation.studies.lang2019.protocol import INTERVALS, PUBLISHED, Arm, arms_in
from sb3_ablation.zoo_settings.published import HYPERPARAMETERS

pytestmark = pytest.mark.outside


def authors_scores(folder, arm, column):
    name = {"max_q": "max_q", "return": "returns" if arm.episodes == 100 else f"returns_{arm.episodes}_episodes"}[
        column
    ]
    frame = pd.read_csv(folder / "study-2019" / f"{name}.csv")
    runs = frame[(frame["replay"] == arm.replay) & (frame["target_update_interval"] == arm.interval)].groupby("run")[
        column
    ]
    return runs.apply(lambda values: values.tail(5).mean()), runs.max()


def test_the_published_numbers_are_those_of_the_authors_raw_data(outside_data):
    for arm, published in PUBLISHED.items():
        final, _ = authors_scores(outside_data, arm, "return")
        assert (len(final), final.mean(), final.std()) == pytest.approx(
            (published.runs, *published.final_return), abs=0.051
        )
        if published.peak_q:
            final, peak = authors_scores(outside_data, arm, "max_q")
            assert (peak.mean(), peak.std()) == pytest.approx(published.peak_q, abs=0.051)
            assert (final.mean(), final.std()) == pytest.approx(published.final_max_q, abs=0.0051)


def test_freezing_the_target_once_comes_closer_to_the_authors_data(outside_data, tmp_path):
    for grid in ("default", "released"):
        run_grid(load_grid(grid, {"replay": True}, seeds=30), tmp_path / grid)
    arms = arms_in(load_results(tmp_path))
    for interval in INTERVALS[1:]:
        theirs = authors_scores(outside_data, Arm(True, interval), "max_q")[1].mean()
        default, released = (
            scores_of(arms[Arm(True, interval, frozen_once=once)], scores.peak_q).mean() for once in (False, True)
        )
        print(f"C={interval}: mean peak Q {theirs:.1f} published, {released:.1f} released, {default:.1f} default")
        assert abs(released - theirs) < abs(default - theirs)


def test_the_zoos_published_runs(outside_data, tmp_path):
    assert import_zoo(outside_data / "zoo", tmp_path).notes == []
    acrobot, cartpole = (variant.trials[0] for variant in load_results(tmp_path).variants)
    assert cartpole.validations["return"] == pytest.approx([134.5, 182.8, 500.0, 98.2, 171.1])
    assert cartpole.training["step"][99] == 2074
    assert scores.greedy_return(cartpole) == 500 and 100 < scores.peak_q(cartpole) < 115
    assert np.isclose(scores.greedy_return(acrobot), -76.6, atol=15)


def test_the_built_in_settings_are_those_in_the_zoos_wheel(tmp_path):
    if not (wheel := os.environ.get("RL_ZOO_WHEEL")):
        pytest.skip("RL_ZOO_WHEEL does not name a downloaded rl_zoo3 wheel")
    with zipfile.ZipFile(wheel) as archive:
        text = archive.read("rl_zoo3/hyperparams/dqn.yml")
    for env, ours in HYPERPARAMETERS.items():
        assert yaml.safe_load(text)[env] == {
            **ours,
            "policy_kwargs": "dict(net_arch={net_arch})".format(**ours["policy_kwargs"]),
        }
    (file := tmp_path / "dqn.yml").write_bytes(text)
    built_in, from_file = (
        load_grid("zoo", {"env": list(HYPERPARAMETERS), "agent_from": source}) for source in ("zoo", str(file))
    )
    assert [each.key for each in built_in.variants] == [each.key for each in from_file.variants]
