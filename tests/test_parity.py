"""On the same batches, both networks make the updates of unmodified SB3."""

import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
from agents import NETWORKS, Noise, small, weights
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from custom_policies import DuelingPolicy, LayerNormPolicy, LinearPolicy, StudyPolicy, TabularPolicy
from sb3_ablation import AblationDQN

IMAGES = spaces.Box(0, 255, (36, 36, 1), np.uint8)


def filled(env, policy="MlpPolicy", **changes):
    """A model with a wrapped-around buffer and a target network that differs from the online one."""
    model = small(env, policy, **{"buffer_size": 120, "learning_starts": 10**6, "gamma": 0.9, **changes}).learn(160)
    for parameter in model.q_net_target.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model


def stock_twin(model):
    names = ("learning_rate", "gamma", "max_grad_norm", "n_steps", "buffer_size", "policy_kwargs", "device")
    twin = DQN(model.policy_class, model.env, **{name: getattr(model, name) for name in names})
    twin.set_parameters(copy.deepcopy(model.get_parameters()))
    twin.set_logger(Logger(None, []))
    twin.replay_buffer = copy.deepcopy(model.replay_buffer)
    return twin


def assert_same_updates(model, twin, updates=6):
    drawn = np.random.randint
    for _ in range(updates):
        with model.bound() as learner:
            model.train(1, model.batch_size)
            rows = learner.batch["rows"].copy()
        # SB3 draws the steps and then the environments.
        answers = iter(np.divmod(rows, model.n_envs))
        np.random.randint = lambda *args, answers=answers, **kwargs: next(answers)
        try:
            twin.train(1, model.batch_size)
        finally:
            np.random.randint = drawn
        assert learner.clock["loss"] == pytest.approx(twin.logger.name_to_value["train/loss"], rel=1e-4)
    np.testing.assert_allclose(weights(model.q_net), weights(twin.q_net), rtol=1e-4, atol=5e-6)
    for ours, theirs in zip(model.q_net.parameters(), twin.q_net.parameters(), strict=True):
        expected = twin.policy.optimizer.state[theirs]
        assert model.policy.optimizer.state[ours].keys() == expected.keys()
        for key, value in expected.items():
            scale = float(value.abs().max())
            torch.testing.assert_close(model.policy.optimizer.state[ours][key], value, rtol=1e-4, atol=1e-5 * scale)


@pytest.mark.parametrize("engine", NETWORKS)
@pytest.mark.parametrize("clip", [None, 0.1])
@pytest.mark.parametrize(
    ("inputs", "widths", "actions", "batch"),
    [
        (4, [128], 2, 64),
        (4, [128], 2, 1),
        (6, [256, 256], 3, 128),
        (70, [33, 7, 100], 18, 7),
        (3, [], 2, 70),
        (9, [200, 17], 40, 130),
    ],
)
def test_shapes(engine, clip, inputs, widths, actions, batch):
    arguments = {"engine": engine, "max_grad_norm": clip, "batch_size": batch, "policy_kwargs": {"net_arch": widths}}
    model = filled(Noise(inputs, actions), **arguments)
    assert model.training_path.network == {"auto": "compiled", "torch": "torch"}[engine]
    buffer = model.replay_buffer
    assert buffer.timeouts.any() and (buffer.dones > buffer.timeouts).any()
    assert_same_updates(model, stock_twin(model))


@settings(max_examples=25)
@given(st.integers(1, 140), st.lists(st.integers(1, 270), max_size=3), st.integers(1, 20), st.integers(1, 140))
def test_any_shape(inputs, widths, actions, batch):
    model = filled(
        Noise(inputs, actions),
        batch_size=batch,
        optimizer="sgd",
        learning_rate=0.05,
        policy_kwargs={"net_arch": widths},
    )
    assert_same_updates(model, stock_twin(model), updates=2)


@pytest.mark.parametrize("engine", NETWORKS)
@pytest.mark.parametrize(
    ("observations", "policy", "changes"),
    [
        (5, LayerNormPolicy, {"policy_kwargs": {"net_arch": [20, 70]}}),
        (5, DuelingPolicy, {}),
        (5, StudyPolicy, {"policy_kwargs": {}}),
        (5, LinearPolicy, {"policy_kwargs": {"bias": False}}),
        (spaces.Discrete(90), TabularPolicy, {"policy_kwargs": {}}),
        (spaces.Discrete(90), "MlpPolicy", {}),
        (spaces.Box(-1, 1, (2, 3), np.float64), "MlpPolicy", {}),
        (spaces.MultiBinary(4), "MlpPolicy", {}),
        (5, "MlpPolicy", {"optimizer": "rmsprop", "learning_rate": 1e-4}),
        (5, "MlpPolicy", {"optimizer": "sgd", "learning_rate": 0.05}),
        (5, "MlpPolicy", {"n_steps": 3}),
        (5, "MlpPolicy", {"policy_kwargs": {"optimizer_kwargs": {"betas": (0.5, 0.9), "eps": 1e-3}}}),
    ],
)
def test_policies_and_options(engine, observations, policy, changes):
    model = filled(Noise(observations), policy, engine=engine, **changes)
    assert model.training_path.network == {"auto": "compiled", "torch": "torch"}[engine]
    assert_same_updates(model, stock_twin(model))


@pytest.mark.parametrize(
    ("env", "policy", "changes", "network"),
    [
        (lambda: make_vec_env(Noise, 4), "MlpPolicy", {"n_steps": 3}, "compiled"),
        (lambda: VecNormalize(make_vec_env(Noise, 2), clip_reward=0.5), "MlpPolicy", {"n_steps": 2}, "torch"),
        (lambda: Noise(spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1, (2,)))), "MultiInputPolicy", {}, "torch"),
        (lambda: Noise(IMAGES), "CnnPolicy", {"optimizer": "sgd", "engine": "torch"}, "torch"),
        (lambda: Noise(spaces.MultiDiscrete([2, 3])), "MlpPolicy", {}, "torch"),
        (Noise, "MlpPolicy", {"policy_kwargs": {"activation_fn": torch.nn.Softsign}}, "torch"),
        (Noise, "MlpPolicy", {"policy_kwargs": {"optimizer_kwargs": {"amsgrad": True}}}, "torch"),
    ],
)
def test_what_borrows_sb3s_collection(env, policy, changes, network):
    model = filled(env(), policy, **changes)
    assert model.training_path[:2] == ("vector", network)
    assert_same_updates(model, stock_twin(model))


@pytest.mark.parametrize("engine", NETWORKS)
def test_after_save_and_load(engine, tmp_path):
    model = filled(Noise(), engine=engine, max_grad_norm=None)
    model.train(5)
    model.save(tmp_path / "model")
    ours, stock = AblationDQN.load(tmp_path / "model", Noise()), DQN.load(tmp_path / "model", Noise())
    stock.set_logger(Logger(None, []))
    ours.replay_buffer, stock.replay_buffer = model.replay_buffer, copy.deepcopy(model.replay_buffer)
    assert stock.max_grad_norm == math.inf
    assert_same_updates(ours, stock)
    assert {float(state["step"]) for state in ours.policy.optimizer.state.values()} == {11}


@pytest.mark.parametrize("engine", [*NETWORKS, "gymnasium"])
@pytest.mark.parametrize(
    "changes", [{}, {"train_freq": 4, "gradient_steps": -1, "tau": 0.3}, {"train_freq": (2, "episode")}]
)
def test_a_whole_run_equals_sb3s(engine, changes):
    """With no exploration and a buffer of one, neither draws a random number, so whole runs can be compared."""
    greedy = {"exploration_initial_eps": 0, "exploration_final_eps": 0, "learning_starts": 0}
    arguments = {**greedy, "buffer_size": 1, "batch_size": 1, "target_update_interval": 7, **changes}
    ours, stock = small(engine=engine, **arguments).learn(150), small(kind=DQN, **arguments).learn(150)
    for name in ("num_timesteps", "_n_updates", "_n_calls", "_episode_num", "_current_progress_remaining"):
        assert getattr(ours, name) == getattr(stock, name)
    assert [each["l"] for each in ours.ep_info_buffer] == [each["l"] for each in stock.ep_info_buffer]
    np.testing.assert_array_equal(ours._last_obs, stock._last_obs)
    np.testing.assert_allclose(weights(ours.policy), weights(stock.policy), atol=2e-5)


@pytest.mark.parametrize("policy", ["MlpPolicy", "LayerNormPolicy", "DuelingPolicy"])
@pytest.mark.parametrize(
    "activation", [nn.Tanh, nn.ELU, nn.LeakyReLU, nn.GELU, nn.SiLU, partial(nn.GELU, "tanh"), partial(nn.ELU, 0.3)]
)
def test_activations(policy, activation):
    keywords = {"activation_fn": activation, "net_arch": [70, 19]}
    model = filled(Noise(5, 3), policy, optimizer="sgd", learning_rate=0.05, batch_size=70, policy_kwargs=keywords)
    assert model.training_path.network == "compiled"
    assert_same_updates(model, stock_twin(model), updates=3)


@pytest.mark.parametrize("activation", [nn.Tanh, nn.ELU, nn.LeakyReLU, nn.GELU, nn.SiLU])
def test_activations_over_their_whole_range(activation):
    model = small(Noise(1, 1), policy_kwargs={"activation_fn": activation, "net_arch": [1]})
    for layer in model.q_net.q_net[::2]:
        layer.weight.data[:], layer.bias.data[:] = 1, 0
    values = torch.tensor([sign * 10.0**power for sign in (-1, 1) for power in np.arange(-6, 12, 0.1)] + [math.nan])
    with model.bound() as learner:
        ours = [learner.compiled.q_values(each)[0] for each in values.numpy()]
    np.testing.assert_allclose(ours, activation()(values.double()), rtol=2e-6, atol=5e-7)


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        ("adamw", {"weight_decay": 5}),
        ("adam", {"weight_decay": 0.3}),
        ("sgd", {"momentum": 0.9, "weight_decay": 0.3}),
        ("sgd", {"momentum": 0.9, "nesterov": True}),
        ("rmsprop", {"alpha": 0.95, "eps": 0.01, "centered": True}),
        ("rmsprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1, "eps": 1e-3}),
    ],
)
def test_optimiser_options(optimizer, options):
    torch._dynamo.eval_frame.TorchPatcher.patch()  # as any torch.compile in the process does
    model = filled(Noise(), optimizer=optimizer, policy_kwargs={"net_arch": [20], "optimizer_kwargs": options})
    assert model.training_path.network == "compiled", model.training_path.reason
    assert_same_updates(model, stock_twin(model))
