"""Compiled code stands in only for known methods. After a user's code has run, training goes on as in SB3."""

import copy
import inspect

import gymnasium as gym
import numpy as np
import pytest
import torch
from agents import DETERMINED, NETWORKS, Chain, EveryStep, Noise, assert_same, small, table, tabular, weights
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import CallbackList
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from custom_policies import DuelingSum
from sb3_ablation import AblationDQN, InputError, ValidationCallback


def head(model):
    return model.q_net.q_net[-1]


def state_of(model):
    return model.policy.optimizer.state[head(model).weight]


def tie_target(model):
    for online, target in zip(model.q_net.parameters(), model.q_net_target.parameters(), strict=True):
        target.data = online.data


def step_on_another_loss(model):
    model.policy.optimizer.zero_grad()
    head(model).weight.square().sum().backward()
    model.policy.optimizer.step()


def diverge_and_restore(model):
    saved = copy.deepcopy(model.get_parameters())
    head(model).bias.data[:] = torch.nan
    model.train(2, 1)
    model.policy.load_state_dict(saved["policy"])
    for state, before in zip(
        model.policy.optimizer.state.values(), saved["policy.optimizer"]["state"].values(), strict=True
    ):
        for name in state:
            state[name].copy_(before[name])


# Each change, and whether the network can stay compiled.
CHANGES = {
    "weight decay": (lambda model: model.policy.optimizer.param_groups[0].update(weight_decay=5.0), None),
    "betas": (lambda model: model.policy.optimizer.param_groups[0].update(betas=(0.1, 0.5)), True),
    "maximize": (lambda model: model.policy.optimizer.param_groups[0].update(maximize=True), False),
    "target data": (lambda model: setattr(model.q_net_target.q_net[-1].bias, "data", torch.full((2,), -9.0)), True),
    "flattened": (lambda model: model.q_net.q_net[0].weight.data.flatten()[::2].zero_(), True),
    "viewed flat": (lambda model: model.q_net.q_net[0].weight.data.view(-1).neg_(), True),
    "flat moment": (lambda model: state_of(model)["exp_avg"].numpy().reshape(-1).fill(0), True),
    "frozen": (lambda model: head(model).weight.requires_grad_(False), False),
    "tied target": (tie_target, False),
    "moment": (lambda model: state_of(model).update(exp_avg=-state_of(model)["exp_avg"].contiguous()), True),
    "moment data": (lambda model: setattr(state_of(model)["exp_avg_sq"], "data", torch.ones(2, 24)), True),
    "step count": (lambda model: state_of(model)["step"].zero_(), True),
    "one state dropped": (lambda model: model.policy.optimizer.state.pop(head(model).weight), True),
    "new optimiser": (
        lambda model: setattr(model.policy, "optimizer", torch.optim.SGD(model.q_net.parameters())),
        True,
    ),
    "forward hook": (lambda model: head(model).register_forward_hook(lambda _, __, out: 3 * out), False),
    "target hook": (lambda model: model.q_net_target.register_forward_hook(lambda _, __, out: out - 9), False),
    "tensor hook": (lambda model: head(model).weight.register_hook(lambda gradient: -gradient), False),
    "late hook": (
        lambda model: head(model).bias.register_post_accumulate_grad_hook(lambda p: (p.grad.neg_(), None)[1]),
        False,
    ),
    "optimiser hook": (lambda model: model.policy.optimizer.register_step_pre_hook(lambda o, *_: o.zero_grad()), False),
    "activation": (lambda model: model.q_net.q_net.__setitem__(1, nn.Softsign()), False),
    "patched layer": (lambda model: setattr(model.q_net.q_net[1], "forward", torch.sin), False),
    "target network": (lambda model: setattr(model, "q_net_target", copy.deepcopy(model.q_net)), False),
    "patched policy": (
        lambda model: setattr(model.policy, "_predict", lambda *_, **__: torch.zeros(1, dtype=int)),
        False,
    ),
    "patched buffer": (lambda model: setattr(model.replay_buffer, "add", lambda *_: None), False),
    "calls": (lambda model: setattr(model, "_n_calls", 20), True),
    "gradient steps": (lambda model: setattr(model, "gradient_steps", 3), True),
    "gravity": (lambda model: setattr(model.env.envs[0].unwrapped, "gravity", 90.0), True),
    "wrapper": (lambda model: model.env.envs.__setitem__(0, gym.wrappers.ClipReward(model.env.envs[0], -9, -8)), True),
    "another loss": (step_on_another_loss, True),
    "restored": (diverge_and_restore, True),
}


def changing(hook, change, when=10):
    def act(callback):
        if callback.model.num_timesteps == when:
            change(callback.model)
        return True

    return type("Changing", (EveryStep,), {hook: act})()


@pytest.mark.parametrize("hook", ["_on_step", "_on_rollout_start", "_on_rollout_end"])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_acts_as_in_sb3(hook, name):
    change, stays_compiled = CHANGES[name]
    ours, stock, unchanged = (
        small(kind=kind, **DETERMINED).learn(40, changing(hook, each))
        for kind, each in ((AblationDQN, change), (DQN, change), (AblationDQN, id))
    )
    assert_same(ours, stock)
    assert stays_compiled in (None, ours.training_path.network == "compiled")
    assert name == "restored" or not np.allclose(weights(ours.q_net), weights(unchanged.q_net), atol=1e-4)


@pytest.mark.parametrize("name", ["forward hook", "target data", "weight decay", "tied target"])
def test_a_change_at_the_start_of_training(name):
    assert_same(
        *(
            small(kind=kind, **DETERMINED).learn(40, changing("_on_training_start", CHANGES[name][0], 0))
            for kind in (AblationDQN, DQN)
        )
    )


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model.q_net_target.q_net[-1].bias.data.sub_(9),
        lambda model: model.replay_buffer.next_observations.fill(-30),
    ],
)
def test_an_edit_in_place_is_not_hidden_by_remembered_target_values(edit):
    arguments = {"target_update_interval": 999, "loss": "mse", "optimizer": "sgd"}
    ours, theirs = (small(engine=each, **arguments).learn(80, changing("_on_step", edit, 60)) for each in NETWORKS)
    assert_same(ours, theirs)


@pytest.mark.parametrize("taken", ["before", "at the start"])
def test_a_view_of_the_weights_stays_one(taken):
    def train(kind):
        model, views = small(kind=kind, **DETERMINED), []
        views += [head(model).bias.data] * (taken == "before")
        start = changing("_on_training_start", lambda _: views.append(head(model).bias.data), 0)
        rebind = changing("_on_step", CHANGES["betas"][0])
        return model.learn(40, [start, rebind, EveryStep(lambda _: views[0].mul_(0.9) is None)])

    assert_same(train(AblationDQN), train(DQN))
    model = small()
    view = head(model).bias.detach().numpy()
    assert model.learn(40).training_path.network == "compiled" and view.tolist() == head(model).bias.tolist()


def test_a_callback_that_only_reads_stays_compiled_and_sees_sb3s_gradients():
    def read(callback):
        model = callback.model
        model.predict(np.zeros(4, np.float32), deterministic=True)
        model.own_count = callback.n_calls
        model.logger.record("mine", 1)
        return sum(float(each.grad.norm()) for each in model.q_net.parameters() if each.grad is not None)

    ours, theirs = EveryStep(read), EveryStep(read)
    assert small(max_grad_norm=0.1, **DETERMINED).learn(30, ours).training_path.network == "compiled"
    small(kind=DQN, max_grad_norm=0.1, **DETERMINED).learn(30, theirs)
    assert ours.seen == pytest.approx(theirs.seen, rel=1e-4)
    assert ours.locals["learner"].bindings <= 3


@pytest.mark.parametrize("engine", NETWORKS)
def test_what_a_callback_writes_into_the_step_is_stored(engine):
    def edit(callback):
        callback.locals["buffer_actions"][0], callback.locals["dones"][0] = 1, True
        callback.locals["infos"][0]["TimeLimit.truncated"], callback.model._last_obs[0, 1] = True, 7

    arguments = {**DETERMINED, "buffer_size": 9, "gradient_steps": 0}
    ours, stock = (small(**arguments, **more).learn(8, EveryStep(edit)) for more in ({"engine": engine}, {"kind": DQN}))
    for name in ("observations", "next_observations", "actions", "dones", "timeouts"):
        np.testing.assert_array_equal(getattr(ours.replay_buffer, name), getattr(stock.replay_buffer, name))


@pytest.mark.parametrize("engine", NETWORKS)
def test_epsilon_set_at_the_start_of_a_rollout_is_used(engine):
    greedy = type(
        "Greedy", (EveryStep,), {"_on_rollout_start": lambda self: setattr(self.model, "exploration_rate", 0)}
    )
    model = tabular(Chain([[0] * 9]), engine=engine, exploration_final_eps=1.0).learn(50, greedy())
    assert not model.replay_buffer.actions.any()


@pytest.mark.parametrize("engine", NETWORKS)
@pytest.mark.parametrize("hook", ["_on_step", "_on_rollout_end"])
@pytest.mark.parametrize("resets", [False, True])
def test_set_env_in_mid_run(engine, hook, resets):
    def switch(model):
        model.set_env(Chain([[5], [6], [7]]))
        if resets:
            model._last_obs = model.env.reset()

    buffer = tabular(Chain([[1], [2], [3]]), engine=engine).learn(14, changing(hook, switch)).replay_buffer
    assert buffer.rewards[8:14, 0].tolist() == [3, 1, 5, 6, 7, 5]
    assert buffer.observations[8:14].ravel().tolist() == [2, 0, 0, 1, 2, 0]
    assert buffer.next_observations[8:14].ravel().tolist() == [0, 1, 1, 2, 0, 1]


def test_a_callback_added_in_mid_run_is_called():
    late = EveryStep()
    callbacks = CallbackList(
        [changing("_on_step", lambda model: (late.init_callback(model), callbacks.callbacks.append(late)))]
    )
    small().learn(20, callbacks)
    assert late.n_calls == 10


@pytest.mark.parametrize("method", ["set_training_mode", "predict", "obs_to_tensor", "_predict", "parameters"])
def test_a_policys_own_method_is_called_as_often_as_in_sb3(method):
    def count(kind):
        calls = []

        def counting(self, *args, **kwargs):
            calls.append(args[0] if method == "set_training_mode" else None)
            return getattr(DQNPolicy, method)(self, *args, **kwargs)

        model = small(policy=type("Own", (DQNPolicy,), {method: counting}), kind=kind, train_freq=4, **DETERMINED)
        calls.clear()
        model.learn(40)
        return calls

    assert count(AblationDQN) == count(DQN) != []


def test_patched_classes_and_global_hooks_are_honoured(monkeypatch):
    def both():
        assert_same(*(small(kind=kind, **DETERMINED).learn(30) for kind in (AblationDQN, DQN)))

    with register_optimizer_step_pre_hook(lambda optimizer, *_: optimizer.zero_grad()):
        both()
    with nn.modules.module.register_module_forward_hook(lambda _, __, out: 2 * out):
        both()
    monkeypatch.setattr(nn.ReLU, "forward", nn.Tanh.forward)
    both()


def test_an_edited_dueling_sum_is_not_replaced_by_the_kernels_own(monkeypatch):
    monkeypatch.setattr(DuelingSum, "forward", lambda _, out: out[:, :-1] + out[:, -1:])
    assert small(policy="DuelingPolicy").learn(5).training_path.network == "torch"


def test_torchs_own_wrapping_of_a_step_is_no_patch_and_hides_none(monkeypatch):
    plain = inspect.unwrap(torch.optim.Adam.step)
    for step, network in ((plain, "compiled"), (lambda *args: plain(*args), "torch")):
        monkeypatch.setattr(torch.optim.AdamW, "step", step)  # as it is before any optimiser has been made
        assert small(optimizer="adamw").learn(5).training_path.network == network


def test_what_is_found_too_late_is_an_error_that_names_it(monkeypatch):
    patch = changing("_on_step", lambda _: monkeypatch.setattr(nn.ReLU, "forward", lambda _, x: x))
    with pytest.raises(InputError, match="ReLU has its own forward"):
        small().learn(40, patch)


class Meddling(gym.Wrapper):
    def step(self, action):
        self.act(self.model)
        return super().step(action)


def test_an_environment_that_knows_the_model():
    def train(act, kind=AblationDQN):
        env = Meddling(gym.make("CartPole-v1"))
        env.act, env.model = act, small(env, kind=kind, **DETERMINED)
        return env.model.learn(40)

    def anneal(model):
        model.gamma = 1 - model.num_timesteps / 40

    assert_same(train(anneal), train(anneal, DQN))
    with pytest.raises(InputError, match="hooks"):
        train(lambda model: head(model).register_forward_hook(lambda *_: None))


@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored")
@pytest.mark.parametrize("engine", NETWORKS)
@pytest.mark.parametrize(
    ("buffer", "n"),
    [
        ({"replay_buffer_class": ReplayBuffer}, 1),
        ({"replay_buffer_class": NStepReplayBuffer, "replay_buffer_kwargs": {"n_steps": 5, "gamma": 0.5}}, 5),
        (
            {
                "replay_buffer_class": type("Own", (NStepReplayBuffer,), {}),
                "replay_buffer_kwargs": {"n_steps": 3, "gamma": 0.5},
            },
            3,
        ),
    ],
)
def test_the_buffer_decides_the_number_of_steps_as_in_sb3(engine, buffer, n):
    model = tabular(
        Chain([[1]] * 9), engine=engine, n_steps=3, gamma=0.5, learning_rate=4.0, learning_starts=9, **buffer
    )
    model.learn(9).train(60, 200)
    assert table(model.q_net)[0, 0] == pytest.approx(2 - 0.5 ** (n - 1), abs=1e-3)


def test_a_logger_of_the_users_own_hears_what_it_would_from_sb3():
    class Own(Logger):
        def dump(self, step=0):
            heard.append(step)

        def record(self, key, value, exclude=None):
            keys.add(key)

    found = []
    for kind in (AblationDQN, DQN):
        heard, keys, model = [], set(), small(kind=kind, **DETERMINED)
        model.set_logger(Own(None, []))
        model.learn(60, log_interval=1)
        found.append((heard, keys))
    assert found[0] == found[1] and heard


class Masked(spaces.Discrete):
    def sample(self, *_):
        return np.int64(1)


@pytest.mark.parametrize("engine", NETWORKS)
def test_exploration_uses_the_action_spaces_own_sample(engine):
    def make():
        env = Chain([[0, 1, 0]])
        env.action_space = Masked(3)
        return env

    validation = ValidationCallback(make, episodes=9, epsilon=1)
    model = tabular(make(), engine=engine, learning_starts=20, exploration_final_eps=1).learn(40, validation)
    assert (model.replay_buffer.actions[:40] == 1).all() and validation.history[0]["return"] == 1


def test_what_stock_sb3_runs_we_run(tmp_path):
    model = small()
    model.policy = torch.compile(model.policy, backend="eager")
    assert model.learn(40, ValidationCallback("CartPole-v1"))._n_updates == 20

    strict = Monitor(gym.make("Acrobot-v1", max_episode_steps=50), allow_early_resets=False)
    assert small(strict).learn(200).training_path.driver == "compiled" and strict.get_episode_lengths() == [50] * 4

    validation = ValidationCallback(gym.make("CartPole-v1", max_episode_steps=10**12))
    small().learn(5, validation)
    assert 0 < validation.history[0]["length"] < 500

    env = gym.make("CartPole-v1")
    env.unwrapped.np_random = np.random.RandomState(0)
    assert small(env, seed=None).learn(60)._episode_num > 0

    keywords = {"net_arch": [], "optimizer_kwargs": {"eps": 0}}
    assert np.isfinite(weights(small(Noise(), policy_kwargs=keywords, batch_size=64).learn(60).q_net)).all()

    small(optimizer="rmsprop").save(tmp_path / "model")
    assert AblationDQN.load(tmp_path / "model", policy_kwargs={"net_arch": [24]}).optimizer == "rmsprop"
    with pytest.raises(ValueError, match="policy_kwargs"):
        AblationDQN.load(tmp_path / "model", policy_kwargs={"net_arch": [3]})


def test_train_takes_sb3s_default_batch():
    model, sizes = small().learn(30), []
    model.q_net.register_forward_hook(lambda _, __, out: sizes.append(len(out)))
    model.train(1)
    assert sizes == [100]


@pytest.mark.parametrize(
    "own", [{"gamma": property(lambda _: 0.5, lambda *_: None)}, {"_update_current_progress_remaining": id}]
)
def test_an_override_that_would_never_act_is_refused(own):
    with pytest.raises(InputError, match=next(iter(own))):
        small(kind=type("Own", (AblationDQN,), own))


def test_a_callback_can_copy_save_and_keep_the_weights(tmp_path):
    def train(kind):
        kept = []

        def look(callback):
            weight = callback.model.q_net.q_net[0].weight
            if callback.num_timesteps == 10:
                callback.model.save(tmp_path / "model")
                kept.append(copy.deepcopy(weight))
            if callback.num_timesteps == 20:
                kept.append(weight.data.view(-1))
            return len(kept) < 2 or kept[1].mul_(0.9) is not None

        return small(kind=kind, **DETERMINED).learn(40, EveryStep(look)), kept[0]

    (ours, copied), (stock, expected) = train(AblationDQN), train(DQN)
    assert_same(ours, stock)
    assert type(copied) is nn.Parameter and torch.allclose(copied, expected, atol=1e-5)
    assert {type(each) for each in ours.policy.parameters()} == {nn.Parameter}
