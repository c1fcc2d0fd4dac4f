"""Compiled convolutions make the updates of unmodified SB3, and anything more than a chain of layers goes to torch."""

import numpy as np
import pytest
import torch
from agents import EveryStep, Noise, small, weights
from gymnasium import spaces
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from test_bounds import guarded
from test_parity import assert_same_updates, filled, stock_twin
from torch import nn
from torch.nn import functional as F

from custom_policies.features import ChannelsFirst
from sb3_ablation import InputError, ValidationCallback
from sb3_ablation.agent.compiled.layers import kinds

PUBLISHED = {
    "optimizer": "rmsprop",
    "policy_kwargs": {"optimizer_kwargs": {"alpha": 0.95, "eps": 0.01, "centered": True}},
}


class Sparse(spaces.Box):
    def sample(self, *_):
        values = self.np_random.integers(1, 4, self.shape) if self.shape[0] == 7 else 1  # 7 rows break their bounds
        return (values * (self.np_random.random(self.shape) < 0.06)).astype(self.dtype)


def board(shape=(10, 10, 4), dtype=bool):
    return Noise(Sparse(0, 1, shape, dtype))


class Layers(BaseFeaturesExtractor):
    """As SB3's manual writes one."""

    def __init__(self, space, make):
        with torch.no_grad():
            super().__init__(space, make()(torch.zeros(1, *space.shape)).shape[1])
        self.cnn = make()

    def forward(self, observations):
        return self.cnn(observations)


def of(make, net_arch=(70,), kind=Layers):
    return {"features_extractor_class": kind, "features_extractor_kwargs": {"make": make}, "net_arch": list(net_arch)}


def kinds_of(model):
    with model.bound() as learner:
        return [each.kind for each in learner.compiled.layout[1]]


pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))
convolutions = st.fixed_dictionaries(
    {
        "out_channels": st.sampled_from([1, 5, 16, 17, 32, 48, 70]),
        "kernel_size": pairs | st.just(4),
        "dilation": st.just(1) | pairs,
        "bias": st.booleans(),
    }
).flatmap(
    lambda common: st.one_of(
        st.just(common | {"padding": "same"}),
        st.builds(lambda stride, padding: common | {"stride": stride, "padding": padding}, pairs, st.integers(0, 3)),
    )
)


@st.composite
def networks(draw):
    channels, size = draw(st.sampled_from([1, 3, 10, 17])), draw(st.tuples(st.integers(3, 11), st.integers(3, 11)))
    layers, is_last = (
        draw(st.lists(convolutions, min_size=1, max_size=3) | st.tuples(convolutions)),
        draw(st.booleans()),
    )
    activation = draw(st.sampled_from([nn.ReLU, nn.ReLU, nn.ReLU, nn.Tanh, nn.Identity]))

    def make():
        inputs = [channels, *(each["out_channels"] for each in layers)]
        body = [
            each for given, one in zip(inputs, layers, strict=False) for each in (nn.Conv2d(given, **one), activation())
        ]
        return nn.Sequential(*[ChannelsFirst()] * is_last, *body, nn.Flatten())

    shape = (*size, channels) if is_last else (channels, *size)
    try:
        make()(torch.zeros(1, *shape))
    except RuntimeError:
        assume(False)
    kind, dtype = draw(
        st.sampled_from([(Sparse, bool), (Sparse, np.int8), (Sparse, np.float32), (spaces.Box, np.float32)])
    )
    keywords = of(make, draw(st.sampled_from([[], [20], [70], [64], [200]])))
    return kind(0, 1, shape, dtype), {"policy_kwargs": keywords, "batch_size": draw(st.sampled_from([1, 7, 32, 70]))}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=60)
@given(networks())
def test_any_convolutions(network):
    model = filled(Noise(network[0]), optimizer="sgd", learning_rate=0.02, **network[1])
    assert model.training_path.network == "compiled"
    assert_same_updates(model, stock_twin(model), updates=2)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=30)
@given(networks(), st.sampled_from(["adam", "rmsprop"]), st.booleans())
def test_any_shape_of_convolution_stays_in_bounds(network, optimizer, is_watched):
    with guarded() as guards:
        model = small(Noise(network[0]), learning_rate=1e-5, optimizer=optimizer, **network[1])
        model.learn(30, [ValidationCallback(Noise(network[0]), every=20), *[EveryStep()] * is_watched])
    assert model.training_path.network == "compiled" and guards.are_intact()
    assert np.isfinite(model.policy.parameters_to_vector()).all()


@pytest.mark.parametrize("clip", [None, 0.1])
@pytest.mark.parametrize("batch", [1, 32, 70])
@pytest.mark.parametrize("changes", [PUBLISHED, {"policy_kwargs": {"optimizer_kwargs": {"eps": 1e-4}}}])
@pytest.mark.parametrize("env", [lambda: "MinAtar/Seaquest-v0", lambda: board((7, 6, 2), np.int8)])
def test_the_published_network(env, changes, batch, clip):
    model = filled(env(), "MinAtarPolicy", batch_size=batch, max_grad_norm=clip, **changes)
    assert kinds_of(model)[1] is (kinds.ONLINE_DENSE if batch == 1 else kinds.PATCH_DENSE)
    assert model.replay_buffer.observations.itemsize == 1
    assert_same_updates(model, stock_twin(model), updates=4)


@pytest.mark.parametrize("optimizer", [PUBLISHED, {"optimizer": "rmsprop", "policy_kwargs": {}}])
@pytest.mark.parametrize("batch", [1, 8])
def test_rows_that_rest_and_remembered_targets_change_no_bit(optimizer, batch):
    """A callback that looks at a weight wakes every row, and one that rewrites the target has it forgotten."""

    def look(callback):
        callback.model.q_net.q_net[0].weight.sum()
        if callback.n_calls % 3:
            callback.model._learner.agent["memo"]["version"] += bool(callback.model._learner.agent["memo"]["version"])

    models = [
        small(board(), "MinAtarPolicy", batch_size=batch, max_grad_norm=None, **optimizer).learn(150, each)
        for each in (None, EveryStep(look))
    ]
    assert {each.training_path.network for each in models} == {"compiled"}
    np.testing.assert_array_equal(*(weights(each.q_net) for each in models))
    for first, second in zip(*(each.policy.optimizer.state.values() for each in models), strict=True):
        torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("batch", [1, 8])
def test_the_gradients_norm_and_another_batch_size(batch):
    arguments = {"batch_size": batch, "max_grad_norm": None, "learning_starts": 5, **PUBLISHED}
    found = []
    for engine in ("auto", "torch"):
        validation = ValidationCallback(board(), every=4, probes=["grad_norm"])
        model = small(board(), "MinAtarPolicy", engine=engine, **arguments).learn(12, validation)
        with model.bound():
            for size in (5, 1, 1, 3):
                model.train(1, size)
        found.append([validation.history[-1]["grad_norm"], *weights(model.q_net)])
    np.testing.assert_allclose(*found, rtol=1e-4, atol=1e-6)


def test_no_moment_is_left_denormal():
    keywords = {"optimizer_kwargs": {"alpha": 0.5, "eps": 0.01, "centered": True}}
    model = small("MinAtar/Breakout-v0", "MinAtarPolicy", replay=False, optimizer="rmsprop", policy_kwargs=keywords)
    states = model.learn(2000).policy.optimizer.state.values()
    small_values = torch.cat(
        [value.ravel() for each in states for value in (each["square_avg"], each["grad_avg"] ** 2)]
    )
    assert (small_values == 0).any() and small_values[small_values > 0].min() >= torch.finfo().tiny


def convolution():
    return nn.Sequential(nn.Conv2d(10, 3, 3), nn.Flatten())


def written_as(forward):
    return of(convolution, kind=type("Own", (Layers,), {"forward": forward}))


@pytest.mark.parametrize(
    "keywords",
    [
        written_as(lambda self, x: F.relu(self.cnn(x.permute(0, 2, 1, 3).float()))),
        written_as(
            lambda self, x: torch.tanh(self.cnn(x.transpose(2, 3).contiguous().transpose(2, 3))).view(len(x), -1)
        ),
        written_as(lambda self, x: nn.functional.leaky_relu(self.cnn(x), 0.3).reshape(x.shape[0], -1)),
        of(lambda: nn.Sequential(nn.Conv2d(10, 3, 3), nn.LayerNorm([3, 8, 2]), nn.ReLU(), nn.Flatten())),
        of(lambda: nn.Sequential(nn.Conv2d(10, 3, 3), nn.ReLU(), nn.Flatten(), nn.LayerNorm(48), nn.Linear(48, 9))),
    ],
)
def test_other_ways_to_write_one(keywords):
    model = filled(board(), optimizer="sgd", learning_rate=0.05, policy_kwargs=keywords)
    assert model.training_path.network == "compiled"
    assert_same_updates(model, stock_twin(model), updates=3)


SCALE = [1.0]


@pytest.mark.parametrize(
    "keywords",
    [
        written_as(lambda self, x: self.cnn(x * 2)),
        written_as(lambda self, x: self.cnn(x) + self.cnn(x)),
        written_as(lambda self, x: self.cnn(x).relu() if self.training else self.cnn(x)),
        written_as(lambda self, x: (SCALE.append(1), self.cnn(x))[1]),
        written_as(lambda self, x: F.leaky_relu(self.cnn(x), SCALE[0])),
        written_as(lambda self, x: self.cnn(x.transpose(0, 1).reshape(x.shape))),
        written_as(lambda self, x: self.cnn(x).view(-1, 3, 16).transpose(1, 2).flatten(1)),
        of(lambda: nn.Sequential(nn.Conv2d(10, 4, 3, groups=2), nn.Flatten())),
        of(lambda: nn.Sequential(nn.Conv2d(10, 4, 3, padding=1, padding_mode="circular"), nn.Flatten())),
        of(lambda: nn.Sequential(nn.Conv2d(10, 4, 3), nn.MaxPool2d(2), nn.Flatten())),
        of(lambda: nn.Sequential(nn.Conv2d(10, 4, 3), nn.LayerNorm(2), nn.Flatten())),
        of(lambda: nn.Sequential(nn.Linear(4, 5), nn.Flatten())),
    ],
)
def test_anything_more_goes_to_torch(keywords):
    assert small(board(), policy_kwargs=keywords).learn(22).training_path.network == "torch"


@pytest.mark.parametrize("shape", [(36, 40, 1), (2, 40, 36)])
@pytest.mark.parametrize("normalised", [True, False])
def test_images(shape, normalised):
    def make():
        return Noise(spaces.Box(0, 255, shape, np.uint8))

    keywords = {"normalize_images": normalised, "features_extractor_kwargs": {"features_dim": 40}}
    model = filled(make(), "CnnPolicy", optimizer="sgd", learning_rate=1e-6, policy_kwargs=keywords)
    assert model.training_path.network == "compiled" and model.replay_buffer.observations.dtype == np.uint8
    assert_same_updates(model, stock_twin(model), updates=2)
    image = make().reset(seed=0)[0]
    validation = ValidationCallback(make, states={"one": image})
    model.learn(1, validation)
    expected = model.q_net(model.policy.obs_to_tensor(image)[0]).max().item()
    assert validation.history[-1]["q_one"] == pytest.approx(expected, rel=1e-4)


def test_large_convolutions_are_left_to_torch(monkeypatch):
    def path(batch_size):
        return (
            small(Noise(spaces.Box(0, 255, (4, 84, 84), np.uint8)), "CnnPolicy", batch_size=batch_size)
            .learn(1)
            .training_path
        )

    assert path(32).network == "compiled" and "large" in path(64).reason
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    assert path(32).network == "torch"


def test_a_forward_that_is_replaced_in_mid_run_is_not_missed():
    keywords = written_as(lambda self, x: self.cnn(x))

    def replace(callback):
        keywords["features_extractor_class"].forward = lambda self, x: self.cnn(x).tanh()

    with pytest.raises(InputError, match="did not follow"):
        small(board(), policy_kwargs=keywords).learn(30, EveryStep(replace))
