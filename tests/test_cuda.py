"""The torch network on a GPU does what the compiled one does on the CPU."""

import numpy as np
import pytest
import torch
from agents import Noise, small, weights
from folders import TINY
from gymnasium import spaces
from test_parity import assert_same_updates, filled, stock_twin

from sb3_ablation import AblationDQN, ValidationCallback, analyse, load_model, repeat, run_grid

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
PARTS = {"dueling": True, "noisy": True, "layer_norm": True}


def test_auto_takes_the_gpu_for_torch_alone(tmp_path):
    assert filled(Noise(), device="auto").device.type == "cpu"
    model = filled(Noise(), device="auto", policy_kwargs={"activation_fn": torch.nn.Softsign})
    assert model.device.type == "cuda" and model.training_path.network == "torch"
    assert_same_updates(model, stock_twin(model))

    images = spaces.Box(0, 255, (84, 84, 4), np.uint8)
    model, validation = (
        small(Noise(images), "CnnPolicy", device="auto", sampling="prioritized"),
        ValidationCallback(Noise(images)),
    )
    model.learn(60, validation).save(tmp_path / "model")
    assert model.device.type == "cuda" and np.isfinite([row["max_q"] for row in validation.history]).all()
    np.testing.assert_array_equal(weights(AblationDQN.load(tmp_path / "model").q_net), weights(model.q_net))


@pytest.mark.parametrize("env", ["CartPole-v1", "MinAtar/Breakout-v0"])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"replay": False, "bootstrap": "online"},
        {"bootstrap": "munchausen", "n_steps": 3},
        {"bootstrap": "sb3_ablation.agent.compiled.rules:double", "tau": 0.5},
        {"policy_kwargs": PARTS | {"distribution": "categorical"}, "bootstrap": "double", "sampling": "prioritized"},
        {"policy_kwargs": PARTS | {"distribution": "quantile", "atoms": 8}},
    ],
)
def test_a_run_is_the_compiled_ones(env, changes, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    # Random actions, so that rounding cannot change what is seen.
    shared = {"optimizer": "sgd", "learning_rate": 0.01, "exploration_final_eps": 1.0, "policy_kwargs": {}} | changes
    on_cpu, on_gpu = (small(env, "RainbowPolicy", device=device, **shared) for device in ("cpu", "cuda"))
    before = weights(on_cpu.q_net)
    on_cpu.learn(80), on_gpu.learn(80)
    assert (on_cpu.training_path.network, on_gpu.training_path.network) == ("compiled", "torch")
    # As a share of the whole change, since rounding can tip a single ReLU.
    ours, theirs = weights(on_cpu.q_net), weights(on_gpu.q_net)
    assert np.linalg.norm(theirs - ours) < 0.005 * np.linalg.norm(ours - before)


def test_a_grid_with_probes_and_a_callback_repeats(here):
    grid = TINY | {
        "env": "MinAtar/Breakout-v0",
        "seeds": 1,
        "agent": TINY["agent"] | {"device": "cuda", "policy": "MinAtarPolicy"},
        "callbacks": [{"sb3_ablation:ResetLayers": {"every": 90, "keep": 0.8}}],
        "validation": {"every": 100, "probes": ["dormant", "rank", "grad_norm", "churn", "action_gap"]},
    }
    assert not run_grid(grid, "results").failed
    assert analyse("results").scores.filter(like="final_").notna().all(axis=None)
    assert load_model("results").predict(np.zeros((10, 10, 4), bool))[0] in range(6)
    assert repeat("results").matches
