"""A user's TD target or loss gives the numbers that it says, compiled or not."""

import functools

import numpy as np
import pytest
from agents import NETWORKS, Chain, EveryStep, assert_same, set_table, small, table, tabular, weights
from scipy.special import logsumexp

from sb3_ablation import InputError
from sb3_ablation.agent.compiled import rules
from sb3_ablation.agent.own_rules import RuleError, SlowRuleWarning

pytestmark = pytest.mark.filterwarnings("error::sb3_ablation.agent.own_rules.SlowRuleWarning")
BONUS = 0.0


def everything(reward, discount, action, epsilon, q, target_q, next_q, next_target_q, scale=1, flip=False):
    total = reward + discount + action + epsilon + q[1] + 2 * target_q[1] + 3 * next_q[0] + 4 * next_target_q[0]
    return -scale * total if flip else scale * total


def bonus():
    return BONUS


def with_bonus(reward, discount, next_target_q, *, more=0.0):
    return reward + bonus() + more + discount * next_target_q.max()


def past_the_end(reward, next_q):
    return reward + next_q[len(next_q)]


def refusing(reward):
    if reward > 0:
        raise ValueError("no rewards, please")
    return reward


def dividing(reward):
    return 1 / (reward - 1)


def first_update(bootstrap, **changes):
    """One SGD step of size 1 sets Q(0, 1) to its target."""
    arguments = {"gamma": 0.5, "learning_rate": 1.0, "exploration_initial_eps": 0, "exploration_final_eps": 0}
    model = tabular(Chain([[1, 2], [4, 8]]), bootstrap=bootstrap, **arguments | changes)
    set_table(model.q_net, [[3, 5], [7, 11]])
    set_table(model.q_net_target, [[13, 17], [19, 23]])
    return table(model.learn(1).q_net)[0, 1]


@pytest.mark.parametrize("engine", NETWORKS)
def test_each_argument_is_what_its_name_says(engine):
    found = first_update(
        everything, bootstrap_kwargs={"scale": 2, "flip": True}, engine=engine, target_update_interval=9
    )
    assert found == -2 * (2 + 0.5 + 1 + 0 + 5 + 2 * 17 + 3 * 7 + 4 * 19)


def test_mellowmax_and_expected_sarsa():
    found = first_update("mellowmax", bootstrap_kwargs={"omega": 0.5}, target_update_interval=9)
    assert found == pytest.approx(2 + 0.5 * (logsumexp([9.5, 11.5]) - np.log(2)) / 0.5)
    assert rules.expected_sarsa(1, 0.5, 0.2, np.array([1.0, 3])) == pytest.approx(1 + 0.5 * (0.1 * 1 + 0.9 * 3))
    assert small(bootstrap="expected_sarsa").learn(50).training_path.driver == "compiled"


@pytest.mark.parametrize("engine", ["auto", "gymnasium", "torch"])
def test_a_built_in_rule_given_as_ones_own_is_the_same(engine):
    ours, built_in = (
        small(engine=engine, bootstrap=target, loss=loss).learn(150)
        for target, loss in ((rules.double, rules.huber), ("double", "huber"))
    )
    assert ours.training_path == built_in.training_path
    np.testing.assert_array_equal(weights(ours.q_net), weights(built_in.q_net))


def test_a_loss_without_a_derivative_is_differentiated():
    own = small(
        loss=lambda prediction, td_target, half: half * (prediction - td_target) ** 2, loss_kwargs={"half": 0.5}
    )
    assert_same(own.learn(100), small(loss="mse").learn(100))


@pytest.mark.parametrize(
    "rule",
    [
        lambda reward, discount, next_target_q: reward + discount * logsumexp(next_target_q.max()),
        functools.partial(with_bonus, more=0.0),
    ],
)
def test_what_numba_cannot_compile_runs_in_python(rule):
    with pytest.warns(SlowRuleWarning, match="runs in Python, since"):
        assert_same(small(bootstrap=rule).learn(60), small().learn(60))


@pytest.mark.parametrize(
    ("rule", "line", "kind"),
    [(past_the_end, 1, "IndexError"), (refusing, 2, "ValueError"), (dividing, 1, "FloatingPoint")],
)
@pytest.mark.parametrize("engine", NETWORKS)
def test_an_error_names_its_line(rule, line, kind, engine):
    with pytest.raises(RuleError, match=f"test_own_rules.py, line {rule.__code__.co_firstlineno + line}: {kind}"):
        small(bootstrap=rule, engine=engine).learn(50)


def test_a_callback_can_change_what_a_rule_reads(monkeypatch):
    def train(change):
        callback = EveryStep(lambda each: each.num_timesteps == 30 and change(each.model))
        return small(bootstrap=with_bonus, bootstrap_kwargs={"more": 0.0}).learn(60, callback)

    by_argument = train(lambda model: model.bootstrap_kwargs.update(more=-9.0))
    assert not np.allclose(weights(by_argument.q_net), weights(train(id).q_net), atol=1e-3)
    assert_same(train(lambda _: monkeypatch.setitem(globals(), "BONUS", -9.0)), by_argument)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bootstrap": lambda rewrd: rewrd}, "Did you mean reward"),
        ({"bootstrap": "mellowmax", "bootstrap_kwargs": {"omga": 1}}, "Did you mean omega"),
        ({"bootstrap_kwargs": {"omega": 1}}, "takes none"),
        ({"bootstrap": "doubel"}, "Did you mean double"),
        ({"loss": "math:pi"}, "should name a function"),
    ],
)
def test_a_rule_that_does_not_fit_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        small(**arguments)
