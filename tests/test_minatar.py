"""MinAtar's games just work, repeat with one seed, and are scored as their paper is."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from agents import small, weights
from folders import made_up
from PIL import Image
from scipy import stats
from stable_baselines3 import DQN

from custom_policies import MinAtarPolicy
from sb3_ablation import ValidationCallback, load_grid, load_results, run_grid, write_report
from sb3_ablation.analysis.claims import FAILS, HOLDS
from sb3_ablation.analysis.inference import ratio
from sb3_ablation.envs.making import make_env
from sb3_ablation.play import play_trial
from sb3_ablation.results.format import TRAINING_COLUMNS
from sb3_ablation.studies.young2019.protocol import PUBLISHED, score
from sb3_ablation.studies.young2019.report import arms_in, judge_claims

GAME = "MinAtar/Breakout-v0"


def game(name=GAME, **changes):
    return make_env(load_grid("minatar", {"env": name, **changes}).variants[0].settings)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_seed_repeats_and_validation_disturbs_nothing(name):
    def make():
        return game(f"MinAtar/{name}-v0", max_episode_steps=40, **{"env_kwargs.sticky_action_prob": 0.8})

    often, seldom, reused = (
        ValidationCallback(make, every=30, episodes=2),
        ValidationCallback(make, every=90, episodes=2),
        make(),
    )
    models = [
        small(env, "MinAtarPolicy").learn(90, each) for env, each in ((make(), often), (reused, seldom), (reused, None))
    ]
    assert {each.training_path[:2] for each in models} == {("gymnasium", "compiled")}
    assert len({weights(each.q_net).tobytes() for each in models}) == 1
    assert often.history[-1] == seldom.history[-1] and models[0].replay_buffer.observations.dtype == bool


def test_the_policy_is_the_published_network_on_stock_sb3(tmp_path):
    model = DQN(MinAtarPolicy, game(), learning_starts=10, buffer_size=50).learn(20)
    shapes = [tuple(each.shape) for each in model.q_net.parameters()]
    assert shapes == [(16, 4, 3, 3), (16,), (128, 1024), (128,), (6, 128), (6,)]
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(weights(DQN.load(tmp_path / "model").q_net), weights(model.q_net))
    with pytest.raises(ValueError, match="height, width, channels"):
        DQN(MinAtarPolicy, gym.make("CartPole-v1"))


def test_an_own_target_probes_and_play(here, in_this_process):
    changes = {"env": GAME, "steps": 120, "learning_starts": 30, "seeds": 1, "variants": {}, "sweep": {}}
    changes |= {
        "bootstrap": "expected_sarsa",
        "validation.every": 60,
        "validation.probes": ["dormant", "rank", "churn"],
    }
    summary = run_grid(load_grid("minatar", changes), "results")
    [trial] = load_results("results").variants[0].trials
    assert not summary.failed and "compiled network" in trial.path and "package:minatar" in trial.inputs
    assert 0 <= trial.validations["dormant"][-1] < 1 and trial.validations["rank"][-1] > 1
    [gif] = play_trial(Path("results"), None, None, None, "final", Path("game.gif"))
    scene = np.array(Image.open(gif).convert("L"))[:, :300]
    assert scene[0].max() == 0 and scene[45].min() > 100  # an empty row, and one of bricks


def test_without_the_extra_the_error_says_how_to_install_it():
    script = "import sys; sys.modules['minatar'] = None; from sb3_ablation import load_grid; load_grid('minatar')"
    assert (
        "pip install minatar" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def earning(of_agent):
    def run(settings, seed):
        earned = of_agent(settings.agent) + 0.01 * np.random.default_rng([seed, settings.agent.replay]).normal()
        # Only the last hundred training episodes count, and no validation.
        episodes = [(step, earned + (step % 2 - 0.5) * 4 if step > 50 else -99, 1) for step in range(1, 151)]
        return {"returns": [0, 0], "training": np.array(episodes, TRAINING_COLUMNS)}

    return run


@pytest.mark.parametrize(("cost_of_no_target", "verdicts"), [(0.1, [HOLDS, HOLDS]), (2, [HOLDS, FAILS])])
def test_the_claims(tmp_path, cost_of_no_target, verdicts):
    run = earning(lambda agent: 9 - 4 * (not agent.replay) - cost_of_no_target * (agent.bootstrap == "online"))
    arms = arms_in(made_up(tmp_path, "minatar", run))
    assert len(arms) == 20 and [each.verdict for each in judge_claims(arms)] == verdicts
    for arm, variant in arms.items():
        expected = {"DQN": 9, "DQN without replay": 5}.get(
            arm.agent, (9 if arm.agent.endswith("network") else 5) - cost_of_no_target
        )
        assert score(variant.trials[0]) == pytest.approx(expected, abs=0.05)


def test_other_settings_and_short_runs_get_no_verdict(tmp_path):
    run = earning(lambda agent: 9.0)
    assert not arms_in(made_up(tmp_path / "other", "minatar", run, gamma=0.9))
    short = made_up(tmp_path / "short", "minatar", run, steps=1000, env=GAME)
    assert len(arms_in(short)) == 4 and not judge_claims(arms_in(short))
    assert "The paper has 5,000,000 frames and 30 seeds" in write_report(short, tmp_path / "report").read_text()


def test_fiellers_interval_ends_where_the_t_test_rejects():
    above, below = np.random.default_rng(0).normal([[2], [5]], 1, (2, 7))
    found = ratio(above, below)
    for end in (found.low, found.high):
        assert stats.ttest_1samp(above - end * below, 0).pvalue == pytest.approx(0.05)
    assert found.low < found.value < found.high and not ratio(above, below - 5).has_interval
