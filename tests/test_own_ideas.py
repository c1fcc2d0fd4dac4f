"""Callbacks, classes and probes that a grid names."""

import numpy as np
import pytest
import torch
from agents import DETERMINED, NETWORKS, assert_same, small, weights
from folders import exported, grid_file, write
from stable_baselines3 import DQN

from sb3_ablation import (
    AblationDQN,
    InputError,
    PeriodicCallback,
    ResetLayers,
    ValidationCallback,
    load_grid,
    load_results,
    run_grid,
    write_report,
)
from sb3_ablation.agent import probes
from sb3_ablation.inputs.own_code import apart_from_loaded_modules
from sb3_ablation.settings import PROBES


@pytest.fixture
def own_folder(here, in_this_process):
    with apart_from_loaded_modules():
        yield


class Noting(PeriodicCallback):
    def _on_training_start(self):
        self.seen = []

    def on_period(self):
        self.seen.append((self.num_timesteps, self.model._n_updates))


@pytest.mark.parametrize("kind", [AblationDQN, DQN])
def test_a_period_ends_after_its_last_update(kind):
    model = small(kind=kind).learn(90, callback := Noting(30))
    assert callback.seen == [(30, 10), (60, 40), (90, 70)]
    assert kind is DQN or model.training_path.driver == "compiled"


def test_resets_act_alike_on_both_networks():
    ours, theirs = (small(engine=each).learn(100, ResetLayers(40, keep=0.5)) for each in NETWORKS)
    assert_same(ours, theirs)
    assert ours.training_path.driver == "compiled"


def test_a_reset_redraws_the_head_and_shrinks_the_rest():
    model = small().learn(50)
    model._total_timesteps, before = 99, [each.detach().clone() for each in model.q_net.parameters()]
    reset = ResetLayers(10, keep=0.75)
    reset.init_callback(model)
    torch.manual_seed(1)
    fresh = list(model.policy.make_q_net().parameters())
    torch.manual_seed(1)
    reset.on_period()
    expected = [*(0.75 * old + 0.25 * new for old, new in zip(before[:2], fresh, strict=False)), *fresh[2:]]
    torch.testing.assert_close(list(model.q_net.parameters()), expected)
    assert [each in model.policy.optimizer.state for each in model.q_net.parameters()] == [True, True, False, False]


def test_probes_on_hand_made_arrays():
    assert probes.dormant_share([np.array([[0, 1, 10, -30.0]]), np.zeros((1, 2)), np.ones((1, 2))]) == 4 / 8
    assert probes.action_gap(np.array([[1, 5, 4], [0, -3, 7.0]])) == 4
    assert probes.effective_rank(np.eye(10)) == 10
    for shape in ((50, 20), (20, 50)):
        features = np.random.default_rng(0).normal(size=shape) * 0.7 ** np.arange(shape[1])
        values = np.linalg.svd(features, compute_uv=False)
        assert probes.effective_rank(features) == 1 + np.argmax(values.cumsum() >= 0.99 * values.sum())


def noisy(model, observations):
    model.q_net(observations).sum().backward()
    return torch.rand(1) + np.random.random()


@pytest.mark.parametrize("engine", NETWORKS)
def test_probes_change_neither_training_nor_validation(engine):
    plain, probed = ValidationCallback("CartPole-v1"), ValidationCallback("CartPole-v1", probes=[*PROBES, noisy])
    np.testing.assert_array_equal(*(weights(small(engine=engine).learn(200, each).q_net) for each in (plain, probed)))
    assert all(row.items() < more.items() for row, more in zip(plain.history, probed.history, strict=True))
    churn = [row["churn"] for row in probed.history]
    assert np.isnan(churn[0]) and churn[1] == 0 < max(churn[1:])  # nothing is learned in the first ten steps


@pytest.mark.parametrize("engine", NETWORKS)
@pytest.mark.parametrize("clip", [None, 1e-3])
def test_the_gradient_norm_is_sb3s_before_clipping(engine, clip):
    ours, stock = (ValidationCallback("CartPole-v1", probes=["grad_norm"]) for _ in range(2))
    small(engine=engine, max_grad_norm=clip, **DETERMINED).learn(1, ours)
    small(kind=DQN, max_grad_norm=np.inf, **DETERMINED).learn(1, stock)
    assert ours.history[-1]["grad_norm"] == pytest.approx(stock.history[-1]["grad_norm"], rel=1e-5)


MINE = """
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from sb3_ablation import AblationDQN, PeriodicCallback

class Count(PeriodicCallback):
    def on_period(self):
        self.logger.record("mine/step", self.num_timesteps)
        self.logger.record("return", -1)

class Each(BaseCallback):
    def _on_step(self):
        self.logger.record("mine/step", self.num_timesteps)
        return True

class Idle(AblationDQN):
    def __init__(self, *args, mark, **kwargs):
        super().__init__(*args, **kwargs)
        self.mark = mark
    def train(self, gradient_steps, batch_size=100):
        self.logger.record("mine/step", self.mark)

class Buffer(ReplayBuffer):
    def __init__(self, *args, message, **kwargs):
        super().__init__(*args, **kwargs)
        self.message = message
    def sample(self, *args, **kwargs):
        raise ValueError(self.message)

def slow(reward):
    return float(str(reward))
"""


def test_a_grid_names_callbacks_classes_and_probes(own_folder):
    write("mine.py", MINE)
    variants = {
        "plain": {},
        "counted": {"callbacks": [{"mine:Count": {"every": 40}}, {"sb3_ablation:ResetLayers": {"every": 90}}]},
        "each": {"callbacks": "mine:Each"},
        "idle": {"agent_class": {"mine:Idle": {"mark": 7}}},
        "buffer": {"replay_buffer_class": "mine:Buffer", "replay_buffer_kwargs.message": "drawn"},
        "slow": {"bootstrap": "mine:slow"},
    }
    notices, validation = [], {"every": 100, "final_episodes": 1, "probes": ["churn"]}
    summary = run_grid(
        grid_file(variants=variants, seeds=1, validation=validation), "results", on_notice=notices.append
    )
    assert [(label, "ValueError: drawn" in text) for label, _, text in summary.failed] == [("buffer", True)]
    assert [each.split(": ")[1] for each in notices] == ["each", "idle", "buffer", "slow"]
    frame = load_results("results").to_frame().query("step > 0").groupby("variant").agg(list)
    assert frame["mine/step"][["counted", "each", "idle"]].tolist() == [[80, 200], [100, 200], [7, 7]]
    assert frame["resets"]["counted"] == [1, 2] and frame["logged/return"]["counted"] == [-1, -1]
    assert frame["updates"]["idle"] == [0, 0] and "nan" not in exported("results")
    figures = {each.stem for each in write_report("results").parent.glob("figures/*probe*.png")}
    assert figures >= {"cartpole-v1-probe-churn", "cartpole-v1-probe-mine-step"}


def test_an_own_rule_is_never_taken_for_a_built_in_one(own_folder):
    sweep = {"bootstrap": ["target", "double", "mellowmax", "expected_sarsa"], "target_update_interval": [1]}
    assert [len(each.names) for each in load_grid(grid_file(sweep=sweep)).variants] == [2, 1, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"callbacks": ["collections:Counter"]}, "subclass of BaseCallback"),
        ({"callbacks": [{"sb3_ablation:ResetLayers": {"every": 0}}]}, "every"),
        ({"agent_class": "stable_baselines3:DQN"}, "subclass of AblationDQN"),
        ({"validation": {"probes": ["dormnat"]}}, "Did you mean dormant"),
        ({"validation": {"probes": ["mine:max_q"]}}, "Rename the function"),
        ({"agent": {"bootstrap": "mellowmax", "bootstrap_kwargs": {"omga": 1}}}, "Did you mean omega"),
    ],
)
def test_refusals(own_folder, changes, message):
    with pytest.raises(InputError, match=message):
        run_grid(grid_file(**changes), "results")
