"""Each switch against a case worked out by hand, on both networks."""

import math

import gymnasium as gym
import numpy as np
import pytest
from agents import NETWORKS, Chain, EveryStep, add, set_table, small, table, tabular, weights
from stable_baselines3.common.utils import LinearSchedule

from sb3_ablation import AblationDQN, ValidationCallback
from sb3_ablation.envs.counterexample import Counterexample
from sb3_ablation.switches import Switches


@pytest.fixture(params=NETWORKS)
def engine(request):
    return request.param


def two_states(engine, **changes):
    """In state 1 the online network prefers action 0, and the target network action 2."""
    arguments = {"engine": engine, "learning_rate": 1.0, "gamma": 0.5, "batch_size": 1, **changes}
    model = tabular(Chain([[0] * 3] * 2), **arguments)
    set_table(model.q_net, [[1, 0, 0], [8, 2, 4]])
    set_table(model.q_net_target, [[0, 0, 0], [6, 14, 16]])
    return model


@pytest.mark.parametrize(
    ("bootstrap", "next_value"), [("target", 16), ("online", 8), ("double", 6), ("inverse_double", 4), ("mean", 12)]
)
def test_bootstrap(engine, bootstrap, next_value):
    model = two_states(engine, bootstrap=bootstrap)
    add(model, 0, 0, 3.0, 1)
    model.train(1, model.batch_size)
    assert table(model.q_net).tolist() == [[3 + 0.5 * next_value, 0, 0], [8, 2, 4]]


@pytest.mark.parametrize(
    ("changes", "ending", "q", "loss"),
    [
        ({"loss": "mse"}, None, 11, 50),  # the error is 1 - (3 + 8)
        ({"loss": "mse"}, "truncated", 11, 50),
        ({"loss": "mse"}, "terminated", 3, 2),
        ({"loss": "huber"}, None, 2, 9.5),
        ({"max_grad_norm": 4}, None, 5, 50),
        ({"optimizer": "adam", "learning_rate": 0.25}, None, 1.25, 50),  # Adam's first step is the rate
        ({"optimizer": "rmsprop", "learning_rate": 0.25}, None, 3.5, 50),  # 10 / sqrt(0.01 * 100) times the rate
    ],
)
def test_one_update(engine, changes, ending, q, loss):
    model = two_states(engine, **changes)
    add(model, 0, 0, 3.0, 1, ending)
    with model.bound() as learner:
        model.train(1, model.batch_size)
    assert (table(model.q_net)[0, 0], learner.clock["loss"]) == pytest.approx((q, loss), rel=1e-5)


def test_n_steps_and_newest(engine):
    model = two_states(engine, n_steps=3, sampling="newest", batch_size=3, learning_rate=3.0)
    add(model, 1, 1, 100.0, 0)  # too old to be drawn
    add(model, 0, 0, 1.0, 0)
    add(model, 0, 1, 2.0, 0)
    add(model, 0, 2, 4.0, 1)
    model.train(1, model.batch_size)
    expected = [1 + 2 / 2 + 4 / 4 + 16 / 8, 2 + 4 / 2 + 16 / 4, 4 + 16 / 2]
    np.testing.assert_allclose(table(model.q_net), [expected, [8, 2, 4]], rtol=1e-6)


def test_prioritized_sampling(engine):
    """Errors of 1, 4 and 25 give priorities of 1, 2 and 5, so 8 equal slices hold exactly that many of each."""
    model = two_states(engine, sampling="prioritized", priority_alpha=0.5, priority_beta=0.5, batch_size=8)
    set_table(model.q_net, np.zeros((2, 3)))
    for action, reward in enumerate([1.0, 4.0, 25.0]):
        add(model, 0, action, reward, 1, "terminated")
    model.lr_schedule = lambda _: 0.0
    model.train(1, model.batch_size)
    model.lr_schedule = lambda _: 1.0
    model.train(1, model.batch_size)
    copies, importance = np.array([1, 2, 5]), np.array([1, 2, 5]) ** -0.5
    np.testing.assert_allclose(table(model.q_net)[0], copies * importance * [1, 4, 25] / 8, rtol=1e-4)


def test_uniform_sampling_reaches_every_stored_row_equally():
    model = small(buffer_size=100, batch_size=7000, learning_starts=10**6).learn(7)
    with model.bound() as learner:
        model.train(1, model.batch_size)
    assert np.bincount(learner.batch["rows"]) == pytest.approx([1000] * 7, abs=120)


def test_polyak(engine):
    model = two_states(engine, tau=0.25, target_update_interval=1, learning_starts=10).learn(1)
    assert table(model.q_net_target).tolist() == [[0.25, 0, 0], [6.5, 11, 13]]


def test_the_target_is_frozen_and_copied_again_and_again(engine):
    model = small(engine=engine, target_update_interval=10, learning_starts=0)
    watcher = EveryStep(lambda _: (weights(model.q_net), weights(model.q_net_target)))
    model.learn(55, watcher)
    # The callback of step s sees the weights before that step's refresh and update.
    online, target = zip(*watcher.seen, strict=True)
    for step in range(1, 56):
        np.testing.assert_array_equal(target[step - 1], online[max((step - 1) // 10 * 10 - 1, 0)])
    assert len({each.tobytes() for each in target}) == 6


def test_an_interval_of_one_is_no_target_network(engine):
    def trained(**changes):
        return weights(small(engine=engine, **changes).learn(150).q_net).tolist()

    assert trained(target_update_interval=1) == trained(bootstrap="online") != trained(target_update_interval=2)


def test_a_target_frozen_once_is_the_online_network_afterwards(engine):
    model = two_states(engine, freeze_target_once=True, target_update_interval=2)
    add(model, 0, 0, 3.0, 1)
    values = []
    for _ in range(4):
        model.train(1, model.batch_size)
        values.append(table(model.q_net)[0, 0])
    assert values == [11, 11, 7, 7]


def test_without_replay_each_transition_is_trained_on_once_in_order(engine):
    """This is the textbook update, replayed by hand from what the environment gave."""
    model = tabular(
        "FrozenLake-v1",
        engine=engine,
        replay=False,
        bootstrap="online",
        learning_starts=5,
        train_freq=8,
        learning_rate=0.5,
        gamma=0.9,
    )
    start = np.random.default_rng(0).random((16, 4))
    set_table(model.q_net, start)
    watcher = EveryStep(lambda callback: (model._last_obs[0], dict(callback.locals)))
    model.learn(callback=watcher, total_episodes=30)
    for state, step in watcher.seen[5:]:
        action, info = step["actions"][0], step["infos"][0]
        ended = step["dones"][0] and not info["TimeLimit.truncated"]
        goal = (
            step["rewards"][0] + 0.9 * (not ended) * start[info.get("terminal_observation", step["new_obs"][0])].max()
        )
        start[state, action] += 0.5 * (goal - start[state, action])
    np.testing.assert_allclose(table(model.q_net), start, atol=1e-6)
    assert (model._n_updates, model._episode_num) == (model.num_timesteps - 5, 30)


def test_tabular_q_learning_converges_to_value_iteration():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    best = np.zeros((16, 4))
    for _ in range(100):
        for state, action in np.ndindex(16, 4):
            [(_, reached, reward, ended)] = env.unwrapped.P[state][action]
            best[state, action] = reward + 0.9 * (not ended) * best[reached].max()
    model = tabular(env, replay=False, bootstrap="online", gamma=0.9, learning_rate=0.5, exploration_final_eps=1.0)
    np.testing.assert_allclose(table(model.learn(80_000).q_net), best, atol=1e-4)


@pytest.mark.parametrize(
    ("rewards", "ending", "true_q"),
    [
        ([[1]], "terminated", [[1]]),
        ([[1]], "truncated", [[2]]),
        ([[0, 1], [2, -1]], "terminated", [[1, 2], [2, -1]]),
    ],
)
def test_probe_environments_reach_their_true_q(engine, rewards, ending, true_q):
    model = small(
        Chain(rewards, ending), engine=engine, gamma=0.5, learning_rate=0.01, exploration_final_eps=1.0
    ).learn(600)
    with model.bound() as learner:
        np.testing.assert_allclose(
            [learner.network.q_values(state) for state in range(len(rewards))], true_q, atol=0.02
        )


def counterexample(engine, env=None, policy="LinearPolicy", **changes):
    arguments = {"policy_kwargs": {"bias": False, "initial_weight": 1}, "learning_rate": 0.1, "gamma": 0.99, **changes}
    plain = {"replay": False, "bootstrap": "online", "optimizer": "sgd", "loss": "mse", "max_grad_norm": None}
    return small(Counterexample(**env or {}), policy, engine=engine, learning_starts=0, **plain, **arguments)


def test_the_counterexample_follows_its_closed_form(engine):
    assert weights(counterexample(engine).learn(200).q_net) == pytest.approx(
        (1 + 0.1 * (2 * 0.99 - 1)) ** 200, rel=1e-4
    )


@pytest.mark.parametrize(
    "leg", [{"gamma": 0}, {"env": {"visit_both": True}}, {"env": {"discrete": True}, "policy": "TabularPolicy"}]
)
def test_the_counterexample_needs_all_three_legs(leg):
    assert abs(weights(counterexample("auto", **leg).learn(2000).q_net)).max() <= 1


def test_infinite_and_nan_q_are_recorded_and_the_run_goes_on(engine):
    validation = ValidationCallback(Counterexample, every=1)
    model = counterexample(engine, learning_rate=10).learn(60, validation)
    readings = np.array([row["max_q"] for row in validation.history])
    assert np.nanmax(readings) > 1e36 and np.isnan(readings[-1]) and model._n_updates == 60


@pytest.mark.parametrize(
    "changes", [{}, {"policy": "LayerNormPolicy"}, {"sampling": "prioritized"}, {"max_grad_norm": None}]
)
def test_nan_in_a_hidden_layer_is_not_hidden(engine, changes):
    model, validation = small(engine=engine, **changes), ValidationCallback("CartPole-v1")
    model.q_net.q_net[0].bias.data[3] = math.nan
    model.learn(100, validation)
    assert all(math.isnan(row["max_q"]) for row in validation.history) and model.num_timesteps == 100


@pytest.mark.parametrize(
    ("changes", "epsilon_at"),
    [
        ({"exploration_fraction": 0.5}, lambda step: max(1 - 0.95 * step / 50, 0.05)),
        ({"exploration_steps": 400}, lambda step: 1 - 0.95 * step / 400),
        (
            {"exploration_steps": 40, "exploration_decay": "exponential"},
            lambda step: 0.05 + 0.95 * math.exp(-step / 40),
        ),
        ({"exploration_steps": 200, "exploration_delay_steps": 30}, lambda step: 1 - 0.95 * max(step - 30, 0) / 200),
    ],
)
def test_epsilon(engine, changes, epsilon_at):
    watcher = EveryStep(lambda callback: callback.model.exploration_rate)
    small(engine=engine, **changes).learn(100, watcher)
    assert watcher.seen == pytest.approx([epsilon_at(step) for step in range(100)])


def test_actions_are_random_as_often_as_epsilon_says():
    model = tabular(
        Chain([[0] * 4]), exploration_initial_eps=0.4, exploration_final_eps=0.4, buffer_size=20_000, gradient_steps=0
    )
    counts = np.bincount(model.learn(20_000).replay_buffer.actions.ravel())
    assert counts / 20_000 == pytest.approx([0.7, 0.1, 0.1, 0.1], abs=0.01)


@pytest.mark.parametrize("schedule", [LinearSchedule(0.5, 0.1, 1.0), lambda left: 0.1 + 0.4 * left])
def test_the_learning_rate_follows_the_fraction_of_episodes_done(engine, schedule):
    model = tabular(Chain([[1]]), engine=engine, replay=False, learning_rate=schedule).learn(total_episodes=4)
    assert table(model.q_net)[0, 0] == pytest.approx(1 - 0.6 * 0.7 * 0.8 * 0.9)


def test_every_switch_survives_save_and_load(tmp_path):
    switches = {
        "replay": False,
        "bootstrap": "double",
        "freeze_target_once": True,
        "loss": "mse",
        "optimizer": "rmsprop",
        "sampling": "newest",
        "priority_alpha": 0.1,
        "priority_beta": 0.2,
        "exploration_steps": 77,
        "exploration_decay": "exponential",
        "exploration_delay_steps": 3,
        "engine": "gymnasium",
    }
    assert {*switches, "bootstrap_kwargs", "loss_kwargs"} == Switches.model_fields.keys()
    small(**switches).save(tmp_path / "model")
    loaded = AblationDQN.load(tmp_path / "model", gym.make("CartPole-v1"))
    assert {name: getattr(loaded, name) for name in switches} == switches
    np.testing.assert_array_equal(weights(loaded.learn(200).policy), weights(small(**switches).learn(200).policy))
