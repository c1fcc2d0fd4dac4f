"""Compiled code stays inside its arrays, whatever the shapes and settings."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from agents import NETWORKS, EveryStep, Noise, small
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_ablation import InputError, ValidationCallback
from sb3_ablation.agent import compiled_network
from sb3_ablation.agent.compiled import layout
from sb3_ablation.agent.compiled.layout import LayoutError, Lender, check_layout

GUARD = 512


class Guards:
    """Arrays between borders that a stray write would alter, and that would put NaN into a stray read."""

    def __init__(self):
        self.borders = []

    def around(self, array):
        filler = np.nan if array.dtype.kind == "f" else 2**40
        spare = np.full(array.size + 2 * GUARD, filler, array.dtype)
        self.borders += [(border, border.tobytes()) for border in (spare[:GUARD], spare[-GUARD:])]
        inside = spare[GUARD:-GUARD].reshape(array.shape)
        inside[...] = array
        return inside

    def are_intact(self):
        return all(border.tobytes() == before for border, before in self.borders)


@contextmanager
def guarded():
    guards = Guards()
    with pytest.MonkeyPatch.context() as patch:
        for module in (layout, compiled_network):
            patch.setattr(module, "aligned_zeros", lambda count: guards.around(np.zeros(count, np.float32)))
        yield guards


sizes = st.sampled_from([1, 2, 15, 16, 17, 32, 33, 63, 64, 65, 128, 129, 256]) | st.integers(1, 200)
choices = st.fixed_dictionaries(
    {
        "policy": st.sampled_from(["MlpPolicy", "LayerNormPolicy", "DuelingPolicy"]),
        "policy_kwargs": st.fixed_dictionaries(
            {
                "net_arch": st.lists(sizes, max_size=3),
                "activation_fn": st.sampled_from([torch.nn.ReLU, torch.nn.ReLU, torch.nn.GELU]),
            }
        ),
        "batch_size": sizes,
        "buffer_size": st.integers(1, 70),
        "n_steps": st.integers(1, 90),
        "sampling": st.sampled_from(["uniform", "newest", "prioritized"]),
        "bootstrap": st.sampled_from(["target", "online", "double", "mean", "expected_sarsa"]),
        "optimizer": st.sampled_from(["adam", "adamw", "rmsprop", "sgd"]),
        "learning_starts": st.integers(0, 20),
    }
)


@settings(max_examples=80)
@given(choices, sizes, st.booleans(), sizes, st.integers(1, 3), st.booleans())
def test_any_shape_and_setting_stays_in_bounds(arguments, inputs, is_discrete, actions, n_envs, is_watched):
    def make():
        return Noise(spaces.Discrete(inputs) if is_discrete else inputs, actions)

    with guarded() as guards:
        model = small(make_vec_env(make, n_envs), learning_rate=1e-5, **arguments)
        for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts"):
            stored = getattr(model.replay_buffer, name)
            setattr(model.replay_buffer, name, guards.around(stored if name == "actions" else stored.astype("f")))
        validation = ValidationCallback(make(), every=50)
        model.learn(90, [validation, *[EveryStep()] * is_watched])
    assert model.training_path.network == "compiled" and guards.are_intact()
    assert np.isfinite(model.policy.parameters_to_vector()).all() and np.isfinite(validation.history[-1]["max_q"])


@pytest.mark.slow
def test_the_same_under_numbas_bounds_checks(tmp_path):
    """It compiles the kernels anew, under NUMBA_DISABLE_JIT too, which they must ignore."""
    variables = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_DISABLE_JIT": "1", "SB3_ABLATION_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "any_shape or stray"]
    command += [str(Path(__file__).with_name(f"test_{each}.py")) for each in ("bounds", "convolutions", "rainbow")]
    ran = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert "4 passed" in ran.stdout, ran.stdout


def test_a_stray_vector_is_caught_where_checks_are_on():
    model = small().learn(30)
    with model.bound() as learner:
        learner.compiled.layers[0]["output"]["rows"] = 1
        with pytest.raises(LayoutError, match="output"):
            check_layout(learner.agent, learner.compiled.layout)
        if os.environ.get("NUMBA_BOUNDSCHECK"):
            with pytest.raises(IndexError):
                learner.compiled.train(1)


@pytest.mark.parametrize(
    "array",
    [np.zeros((8, 8), np.float32).T, np.zeros(8, ">f4"), np.broadcast_to(np.float32(0), 8), np.zeros((2, 2, 2))],
)
def test_other_layouts_are_refused(array):
    with pytest.raises(LayoutError):
        Lender()({}, array=array)


def with_layer(index, layer, network="q_net"):
    class Misfit(DQNPolicy):
        def _build(self, schedule):
            super()._build(schedule)
            for name in network.split():
                getattr(self, name).q_net[index] = layer()
            self.optimizer = torch.optim.Adam(self.q_net.parameters())

    return Misfit


@pytest.mark.parametrize("engine", NETWORKS)
@pytest.mark.parametrize("network", ["q_net", "q_net_target", "q_net q_net_target"])
@pytest.mark.parametrize(("index", "shape"), [(0, (4, 24)), (0, (900, 24)), (2, (7, 3)), (2, (24, 1)), (2, (24, 70))])
def test_a_layer_of_another_size_is_an_error(engine, network, index, shape):
    with pytest.raises((RuntimeError, ValueError, IndexError)):
        small("Acrobot-v1", with_layer(index, lambda: torch.nn.Linear(*shape), network), engine=engine).learn(60)


@pytest.mark.parametrize("engine", NETWORKS)
@pytest.mark.parametrize("sampling", ["uniform", "prioritized"])
def test_a_lowered_buffer_size_is_honoured_as_in_sb3(engine, sampling):
    models = small(engine=engine, sampling=sampling).learn(30), small(kind=DQN).learn(30)
    for model in models:
        model.replay_buffer.buffer_size = 50
        model.learn(100)
    assert models[0].replay_buffer.rewards.tolist() == models[1].replay_buffer.rewards.tolist()


@pytest.mark.parametrize("engine", NETWORKS)
@pytest.mark.parametrize(
    "change",
    [
        {"buffer_size": 10**6},
        {"buffer_size": 5},
        {"pos": -3},
        {"pos": 10**6},
        {"dones": np.zeros((7, 1), np.float32)},
        {"actions": np.zeros((500, 1, 2), np.int64)},
        {"next_observations": np.zeros((500, 1, 2), np.float32)},
        {"n_envs": 3},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_buffer_that_contradicts_itself_is_an_error(engine, change):
    def alter(callback):
        if callback.n_calls == 30:
            vars(callback.model.replay_buffer).update(change)

    with pytest.raises((ValueError, RuntimeError)):
        small(engine=engine).learn(60, EveryStep(alter))


def test_an_emptied_buffer_is_not_trained_on():
    emptying = type("Emptying", (EveryStep,), {"_on_rollout_end": lambda self: self.model.replay_buffer.reset()})
    with pytest.raises(ValueError, match="empty"):
        small().learn(60, emptying())


@pytest.mark.parametrize("changes", [{}, {"engine": "torch"}, {"kind": DQN}])
@pytest.mark.parametrize("other", [lambda: Noise(1, 2), lambda: Noise(4, 3), lambda: gym.make("Acrobot-v1")])
def test_validation_on_other_spaces_is_refused(changes, other):
    with pytest.raises(InputError, match="the model's are"):
        small(**changes).learn(10, ValidationCallback(other))


def test_a_classic_task_with_other_spaces_is_not_compiled():
    env = gym.make("Acrobot-v1")
    env.unwrapped.action_space = spaces.Discrete(2)
    assert small(env).learn(30).training_path.driver == "gymnasium"
