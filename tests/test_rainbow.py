"""Rainbow's parts against outside truth: sb3-contrib's QR-DQN, closed forms, autograd, and a known distribution."""

import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from agents import NETWORKS, EveryStep, Noise, add, small, weights
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from sb3_contrib import QRDQN
from scipy import special, stats
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from test_bounds import guarded
from test_convolutions import board
from test_parity import filled

from custom_policies import NoisyLinear, RainbowPolicy
from sb3_ablation import AblationDQN, InputError, ValidationCallback
from sb3_ablation.agent.compiled import rules
from sb3_ablation.agent.rainbow_parts import atoms_of, noisy_layers

EVERYTHING = {"dueling": True, "noisy": True, "layer_norm": True, "distribution": "categorical", "net_arch": [20]}


def rainbow(env="CartPole-v1", parts=EVERYTHING, **changes):
    return small(env, "RainbowPolicy", policy_kwargs=dict(parts), **changes)


@pytest.mark.parametrize("engine", NETWORKS)
@pytest.mark.parametrize(("quantiles", "n_steps"), [(32, 1), (5, 3)])
def test_quantile_updates_are_sb3_contribs(engine, quantiles, n_steps, monkeypatch):
    keywords, shared = {"net_arch": [20, 70]}, {"n_steps": n_steps, "max_grad_norm": None, "gamma": 0.9}
    model = filled(
        Noise(),
        "RainbowPolicy",
        engine=engine,
        policy_kwargs=keywords | {"distribution": "quantile", "atoms": quantiles},
        **shared,
    )
    theirs = keywords | {"n_quantiles": quantiles, "optimizer_class": torch.optim.Adam}
    twin = QRDQN("MlpPolicy", Noise(), learning_rate=1e-3, buffer_size=1, policy_kwargs=theirs, device="cpu", **shared)
    twin.set_logger(Logger(None, []))
    twin.replay_buffer = copy.deepcopy(model.replay_buffer)

    def by_quantile(network):
        """Theirs has the actions within each quantile."""
        *hidden, weight, bias = network.parameters()
        return [*hidden, *(each.unflatten(0, (3, -1)).transpose(0, 1).flatten(0, 1) for each in (weight, bias))]

    for ours, other in ((model.q_net, twin.quantile_net), (model.q_net_target, twin.quantile_net_target)):
        other.load_state_dict(dict(zip(other.state_dict(), by_quantile(ours), strict=True)))
    for _ in range(5):
        with model.bound() as learner:
            model.train(1, 16)
        answers = iter(np.divmod(learner.batch["rows"], 1))
        monkeypatch.setattr(np.random, "randint", lambda *_, answers=answers, **__: next(answers))
        twin.train(1, 16)
        assert learner.clock["loss"] == pytest.approx(twin.logger.name_to_value["train/loss"], rel=1e-4)
    assert model.training_path.network == {"auto": "compiled", "torch": "torch"}[engine]
    torch.testing.assert_close(by_quantile(model.q_net), list(twin.quantile_net.parameters()), rtol=1e-4, atol=1e-5)


def one_step(engine, parts, online, target, reward, ending=None, **changes):
    """By SGD at a rate of 1, where the outputs are the biases given. The change of the biases, and the loss."""
    env, plain = (
        Noise(spaces.Discrete(1), len(online)),
        {"optimizer": "sgd", "learning_rate": 1.0, "max_grad_norm": None},
    )
    model = rainbow(env, parts | {"net_arch": []}, engine=engine, **{"gamma": 0.9} | plain | changes)
    for network, outputs in ((model.q_net, online), (model.q_net_target, target)):
        network.q_net[0].weight.data[:], network.q_net[0].bias.data[:] = 0, torch.tensor(np.ravel(outputs))
    add(model, 0, 0, reward, 0, ending)
    model.exploration_rate = 0.3
    with model.bound() as learner:
        model.train(1, 1)
    return model.q_net.q_net[0].bias.detach().numpy().reshape(np.shape(online)) - online, learner.clock["loss"]


@pytest.mark.parametrize("engine", NETWORKS)
@pytest.mark.parametrize(
    ("reward", "ending", "expected"),
    [
        (0.5, None, [0.08, 0.37, 0.55]),
        (0, "terminated", [0, 1, 0]),
        (9, None, [0, 0, 1]),
        (-9, "terminated", [1, 0, 0]),
    ],
)
def test_the_projection_by_hand(engine, reward, ending, expected):
    parts, target = (
        {"distribution": "categorical", "atoms": 3, "value_range": (-1, 1)},
        np.log([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3]]),
    )
    change, loss = one_step(engine, parts, np.zeros((2, 3)), target, reward, ending)
    np.testing.assert_allclose(change, [np.subtract(expected, 1 / 3), [0, 0, 0]], atol=1e-6)
    assert loss == pytest.approx(np.log(3))


@pytest.mark.parametrize("engine", NETWORKS)
def test_the_quantile_loss_by_hand(engine):
    assert one_step(engine, {"distribution": "quantile", "atoms": 2}, [[0.0, 1]], [[0.5, 3]], 0, gamma=1)[1] == 0.90625


@settings(max_examples=40)
@given(
    st.sampled_from(NETWORKS),
    st.sampled_from(["target", "online", "double", "inverse_double", "mean", "expected_sarsa", "munchausen"]),
    st.integers(2, 70),
    st.integers(0, 999),
)
def test_any_projection_is_the_closed_form_of_its_mixture(engine, bootstrap, atoms, seed):
    generator, support = np.random.default_rng(seed), np.linspace(-3, 5, atoms)
    logits, reward = generator.normal(0, 2, (2, 3, atoms)), generator.normal()
    online, target = probabilities = special.softmax(logits, axis=2)
    chooser, source = (
        online if bootstrap in each else target for each in (("online", "double"), ("online", "inverse_double"))
    )
    greedy, bonuses = np.eye(3)[(chooser @ support).argmax()], np.zeros(3)
    policy = {"mean": np.full(3, 1 / 3), "expected_sarsa": 0.7 * greedy + 0.1}.get(bootstrap, greedy)
    if bootstrap == "munchausen":
        logs = 0.5 * special.log_softmax(target @ support / 0.5)
        policy, bonuses = np.exp(logs / 0.5), 0.9 * max(logs[0], -1) - 0.9 * logs
    moved = np.clip(reward + bonuses[:, None] + 0.9 * support, -3, 5)
    shares = np.maximum(1 - abs(moved[..., None] - support) / (support[1] - support[0]), 0)
    expected = np.einsum("a,aj,aji->i", policy, source, shares)
    parts = {"distribution": "categorical", "atoms": atoms, "value_range": (-3, 5)}
    keywords = {"tau": 0.5} if bootstrap == "munchausen" else {}
    change, loss = one_step(engine, parts, *logits, reward, bootstrap=bootstrap, bootstrap_kwargs=keywords)
    np.testing.assert_allclose(change[0], expected - probabilities[0, 0], atol=2e-5)
    assert loss == pytest.approx(-expected @ np.log(online[0]), rel=1e-4) and abs(change[1:]).max() < 1e-6


@given(st.integers(0, 999), st.floats(0.01, 100), st.floats(0, 1), st.floats(-3, 0))
def test_munchausen_is_its_definition(seed, tau, alpha, l0):
    q, next_q = np.random.default_rng(seed).normal(0, 3, (2, 4))
    value, next_value = (tau * special.logsumexp(each / tau) for each in (q, next_q))
    expected = 0.5 + alpha * np.clip(q[1] - value, l0, 0) + 0.9 * next_value
    assert rules.munchausen(0.5, 0.9, 1, q, next_q, tau, alpha, l0) == pytest.approx(expected, abs=1e-9)
    assert rules.munchausen(0.5, 0.9, 1, q, next_q, 1e-9, 0) == pytest.approx(rules.target(0.5, 0.9, next_q), abs=1e-6)


parts_of_any_kind = st.fixed_dictionaries(
    {
        **dict.fromkeys(("dueling", "noisy", "layer_norm", "glorot"), st.booleans()),
        "distribution": st.sampled_from([None, "categorical", "quantile"]),
        "atoms": st.sampled_from([2, 16, 17, 51, 64]),
        "net_arch": st.lists(st.sampled_from([7, 64, 70, 256]), max_size=2),
    }
)
switches = st.sampled_from(
    [
        {},
        {"replay": False},
        {"batch_size": 70, "target_update_interval": 1},
        {"bootstrap": "double", "n_steps": 3, "sampling": "prioritized"},
        {"bootstrap": "munchausen", "n_steps": 2},
    ]
)


@settings(max_examples=60)
@given(parts_of_any_kind, switches, st.sampled_from(["flat", "rescaled", "board"]), st.integers(1, 4))
def test_any_shape_of_rainbow_is_autograds_and_stays_in_bounds(parts, changes, inputs, actions):
    parts = parts | {"input_range": [(-1, 3), (0, 0.5)] if inputs == "rescaled" else None}
    plain = {"optimizer": "sgd", "learning_rate": 0.003, "exploration_final_eps": 0.5} | changes
    with guarded() as guards:
        ours, torchs = (
            rainbow(board((5, 6, 2)) if inputs == "board" else Noise(2, actions), parts, engine=each, **plain).learn(26)
            for each in NETWORKS
        )
    assert (ours.training_path.network, torchs.training_path.network) == ("compiled", "torch") and guards.are_intact()
    np.testing.assert_allclose(weights(ours.q_net), weights(torchs.q_net), rtol=1e-4, atol=2e-5)
    observation = ours.observation_space.sample()
    with ours.bound() as learner:
        q = learner.network.q_values(observation)
    np.testing.assert_allclose(q, ours.q_net(ours.policy.obs_to_tensor(observation)[0])[0].detach(), atol=2e-5)


def test_a_noisy_layer_is_its_definition():
    layer, inputs = NoisyLinear(4, 3, scale=0.4).eval(), torch.randn(5, 4)
    assert (layer.weight_sigma == 0.2).all() and (layer.bias_sigma == 0.2).all() and layer.weight.abs().max() <= 0.5
    torch.testing.assert_close(layer(inputs), inputs @ layer.weight.T + layer.bias)
    by_input, by_unit = layer.noise = torch.randn(4), torch.randn(3)
    expected = (
        inputs @ layer.weight.T + layer.bias + by_unit * ((inputs * by_input) @ layer.weight_sigma.T + layer.bias_sigma)
    )
    torch.testing.assert_close(layer(inputs), expected)
    with rainbow().bound() as learner:
        learner.kernels.draw_noise(learner.address, drawn := np.empty(400_000, np.float32))
    assert (
        stats.kstest(drawn * abs(drawn), "norm").pvalue > 0.01 and abs(np.corrcoef(drawn[1:], drawn[:-1])[0, 1]) < 0.02
    )


def test_noise_explores_and_has_a_stream_of_its_own():
    greedy = {"exploration_initial_eps": 0, "exploration_final_eps": 0, "learning_starts": 0, "learning_rate": 1e-12}
    own = type("Own", (AblationDQN,), {"predict": lambda *args, **kwargs: DQN.predict(*args, **kwargs)})
    for noisy, kind, actions in ((False, AblationDQN, 1), (True, AblationDQN, 3), (True, own, 3)):
        model = rainbow(Noise(spaces.Discrete(1)), {"noisy": noisy, "noise_scale": 2}, kind=kind, **greedy).learn(60)
        assert len(np.unique(model.replay_buffer.actions[:60])) == actions
    runs = [
        rainbow(env, **changes).learn(200, callback)
        for env, changes, callback in (
            ("CartPole-v1", {}, None),
            ("CartPole-v1", {"engine": "gymnasium"}, ValidationCallback("CartPole-v1", every=30, probes=["churn"])),
            (
                make_vec_env("CartPole-v1"),
                {"kind": type("Own", (AblationDQN,), {"_store_transition": lambda *a: DQN._store_transition(*a)})},
                EveryStep(),
            ),
        )
    ]
    assert [each.training_path.driver for each in runs] == ["compiled", "gymnasium", "vector"]
    assert len({weights(each.q_net).tobytes() for each in runs}) == 1
    assert all(each.noise is None for each in noisy_layers(runs[0].policy))


class Coin(gym.Env):
    """One step, which pays 3 a quarter of the time and else -1."""

    observation_space = action_space = spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = getattr(self, "steps", 0)
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, 3.0 if self.steps % 4 == 0 else -1.0, True, False, {}


@pytest.mark.parametrize(("engine", "steps"), [("auto", 1500), ("torch", 500)])
@pytest.mark.parametrize("distribution", ["categorical", "quantile"])
def test_a_known_distribution_is_learned(engine, steps, distribution):
    parts = {"distribution": distribution, "atoms": 5, "value_range": (-1, 3), "net_arch": []}
    validation = ValidationCallback(Coin(), every=steps)
    model = rainbow(Coin(), parts, engine=engine, sampling="newest", learning_rate=0.02).learn(steps, validation)
    atoms = atoms_of(model.q_net, torch.zeros(1, dtype=torch.long))[0, 0].detach()
    if distribution == "categorical":
        np.testing.assert_allclose(atoms.softmax(0), [0.75, 0, 0, 0, 0.25], atol=0.01)
        assert validation.history[-1]["edge_mass"] > 0.99 and validation.history[0]["edge_mass"] < 0.9
    else:  # Huber's corner draws each quantile towards the other outcome, to where the two slopes balance
        odds = np.array([1, 3, 5, 7, 9]) / np.array([9, 7, 5, 3, 1]) / 3
        np.testing.assert_allclose(atoms, np.where(odds < 1, odds - 1, 3 - 1 / odds), atol=0.05)


@pytest.mark.parametrize("distribution", ["categorical", "quantile"])
def test_it_stays_an_sb3_model(tmp_path, distribution):
    model = rainbow(parts=EVERYTHING | {"distribution": distribution}).learn(60)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    states = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    loaded = AblationDQN.load(tmp_path / "model"), DQN.load(tmp_path / "model"), RainbowPolicy.load(tmp_path / "policy")
    for each in loaded:
        np.testing.assert_array_equal(
            each.predict(states, deterministic=True)[0], model.predict(states, deterministic=True)[0]
        )
    stock = DQN(
        RainbowPolicy, "CartPole-v1", learning_starts=5, policy_kwargs=model.policy_kwargs, buffer_size=50
    ).learn(20)
    assert all(each.weight_sigma.grad.any() for each in noisy_layers(stock.q_net))


def test_the_presets_and_the_parts_start_from_one_seeds_weights():
    plain = small(policy_kwargs={"net_arch": [20]}).q_net.q_net[0].weight
    for parts in itertools.product([False, True], repeat=3):
        keywords = dict(zip(("dueling", "noisy", "layer_norm"), parts, strict=True), net_arch=[20])
        assert (rainbow(parts=keywords).q_net.q_net[0].weight == plain).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bootstrap": "mellowmax"}, "bootstrap: mellowmax .* policy_kwargs.distribution"),
        ({"bootstrap": lambda reward: reward}, "bootstrap: <lambda>"),
        ({"loss": "mse"}, "loss: mse .* policy_kwargs.distribution"),
        ({"bootstrap": "munchausen", "bootstrap_kwargs": {"tau": 0}}, "tau must be above 0"),
        ({"parts": {"distribution": "c51"}}, "categorical or quantile"),
        ({"parts": {"distribution": "categorical", "value_range": [3, 1]}}, "value_range"),
        ({"parts": {"dueling": "no"}}, "true or false"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(changes, message):
    with pytest.raises((InputError, ValueError), match=message):
        rainbow(**changes)


@pytest.mark.parametrize("name", ["NoisyLinear", "Expectation", "DuelingSum"])
def test_an_edited_layer_goes_to_torch(monkeypatch, name):
    kind = vars(__import__("custom_policies"))[name]
    monkeypatch.setattr(kind, "forward", lambda self, inputs, real=kind.forward: 2 * real(self, inputs))
    assert rainbow().learn(22).training_path.network == "torch"
