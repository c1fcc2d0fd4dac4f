import collections
import dataclasses
import enum
import json
import random
import types

import gymnasium as gym
import numpy as np
import pytest
from agents import NETWORKS, Chain, set_table, small, tabular, weights
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

from custom_policies import TabularPolicy
from sb3_ablation import AblationDQN, InputError, ValidationCallback
from sb3_ablation.agent import wrapper_state
from sb3_ablation.agent.validation import weights_of
from sb3_ablation.envs.wrapping import DEFAULT_TIME_LIMIT


@pytest.mark.parametrize("engine", NETWORKS)
def test_hand_set_weights_give_the_known_readings(engine):
    rewards = [[1, 2], [4, 8], [16, 32]]
    model = tabular(Chain(rewards), engine=engine, gamma=0.5, gradient_steps=0)
    set_table(model.q_net, [[3, 1], [-6, 7], [2, 0]])
    validation = ValidationCallback(Chain(rewards), episodes=2, epsilon=0, states={"last": 2})
    model.learn(1, validation)
    counts = {"episode": 0, "step": 0, "updates": 0, "length": 3}
    values = {
        "return": 25,
        "start_q": 3,
        "discounted_return": 1 + 8 / 2 + 16 / 4,
        "max_q": 7,
        "min_q": -6,
        "min_acted_q": 2,
        "q_last": 2,
    }
    assert validation.history[0] == counts | values


class GlobalNoise(gym.RewardWrapper):
    def reward(self, reward):
        return reward + np.random.normal()


@pytest.mark.parametrize("changes", [{}, {"engine": "torch"}, {"kind": DQN}, {"wrapper": GlobalNoise}])
def test_validation_never_disturbs_training(changes):
    wrapper = changes.pop("wrapper", lambda env: env)
    trained, histories = [], []
    for every in (None, 100, 10):
        validation = every and ValidationCallback(wrapper(gym.make("CartPole-v1")), every=every)
        trained.append(
            weights(small(wrapper(gym.make("CartPole-v1")), **changes).learn(200, validation).policy).tolist()
        )
        histories.append(validation and validation.history)
    assert trained[0] == trained[1] == trained[2]
    assert histories[1] == histories[2][::10]


@pytest.mark.parametrize("kind", [DQN, None])
def test_validation_follows_the_update_of_the_episodes_last_step(kind):
    model = small(**{"kind": kind} if kind else {})
    validation = ValidationCallback("CartPole-v1", every=2, unit="episodes")
    model.learn(150, validation)
    steps, returns, lengths = zip(*validation.training_episodes, strict=True)
    assert list(lengths) == list(returns) == model.env.envs[0].get_episode_lengths()
    assert list(steps) == np.cumsum(lengths).tolist()
    assert [row["step"] for row in validation.history] == sorted({0, *steps[1::2], 150})
    assert all(row["updates"] == max(row["step"] - 20, 0) for row in validation.history)


def test_the_best_and_final_snapshots():
    model, validation = small(exploration_steps=500), ValidationCallback("CartPole-v1")
    model.learn(callback=validation, total_episodes=60)
    assert [row["episode"] for row in validation.history] == list(range(0, 61, 3))
    assert validation.best == max(validation.history, key=lambda row: row["return"]) != validation.history[-1]
    at_best = small(exploration_steps=500).learn(total_episodes=validation.best["episode"])
    np.testing.assert_equal(validation.best_weights, weights_of(at_best))
    np.testing.assert_equal(validation.final_weights, weights_of(model))


def test_an_endless_episode_is_cut_off():
    validation = ValidationCallback(Chain([[1]], ending=None))
    small(Chain([[1]])).learn(1, validation)
    assert validation.history[0]["length"] == DEFAULT_TIME_LIMIT


def test_the_training_environment_is_refused():
    env = gym.make("CartPole-v1")
    with pytest.raises(InputError, match="of its own"):
        small(env).learn(10, ValidationCallback(env))


class Sign(gym.Env):
    """The side of 100 that the observation is on tells the paying action."""

    observation_space, action_space = gym.spaces.Box(0, 200, (1,), np.float32), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return np.float32([99 + 2 * self.side]), {}

    def step(self, action):
        return np.float32([99 + 2 * self.side]), float(action == self.side), True, False, {}


class Centre(gym.ObservationWrapper):
    def __init__(self, env, learns=True):
        super().__init__(env)
        self.learns, self.count, self.seen = learns, 0, {"sum": np.zeros(1)}

    def observation(self, observation):
        if self.learns:
            self.count, self.seen["sum"] = self.count + 1, self.seen["sum"] + observation
        return np.float32(observation - self.seen["sum"] / max(self.count, 1))


@pytest.mark.parametrize("wrapper", [gym.wrappers.NormalizeObservation, Centre])
@pytest.mark.parametrize("kind", [DQN, AblationDQN])
def test_validation_sees_what_training_has_taught_the_wrappers(wrapper, kind):
    env = wrapper(Sign(), learns=False) if wrapper is Centre else wrapper(Sign())
    validation = ValidationCallback(env, every=100, episodes=30, epsilon=0)
    small(wrapper(Sign()), kind=kind, learning_rate=0.01).learn(300, validation)
    assert validation.history[-1]["return"] == 1 and not getattr(env, "learns", False)


def test_validation_without_the_training_wrappers_is_refused():
    class Doubling(VecEnvWrapper):
        def reset(self):
            return 2 * self.venv.reset()

        def step_wait(self):
            raise AssertionError

    for env in (gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")), Doubling(make_vec_env("CartPole-v1"))):
        with pytest.raises(InputError, match=type(env).__name__):
            small(env).learn(5, ValidationCallback(gym.make("CartPole-v1")))


@pytest.mark.parametrize("wrapper", [Centre, gym.wrappers.NormalizeObservation])
def test_an_id_is_given_the_training_wrappers(wrapper):
    by_id, wrapped = ValidationCallback("CartPole-v1"), ValidationCallback(wrapper(gym.make("CartPole-v1")))
    small(wrapper(gym.make("CartPole-v1"))).learn(60, [by_id, wrapped])
    assert by_id.history[1:] == wrapped.history[1:]


class Lottery(gym.Env):
    """One step, which pays a prize that was drawn."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    prize = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.draws(seed):
            self.prize = self.np_random.random()
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.prize, True, False, {}


class DrawnAtFirstReset(Lottery):
    def draws(self, seed):
        return self.prize is None


class DrawnAtSeededReset(Lottery):
    def draws(self, seed):
        return seed is not None


class DrawnWhenMade(DrawnAtFirstReset):
    def __init__(self):
        self.prize = random.Random().random()


@pytest.mark.parametrize("kind", [DrawnAtFirstReset, DrawnAtSeededReset, DrawnWhenMade])
@pytest.mark.parametrize("as_instance", [False, True])
def test_validation_has_the_task_that_training_drew(kind, as_instance):
    validation = ValidationCallback(kind() if as_instance else kind)
    small(env := kind()).learn(8, validation)
    assert {row["return"] for row in validation.history} == {env.prize}


def test_state_of_any_plain_kind_is_copied():
    Pair, Phase = collections.namedtuple("Pair", "low high"), enum.Enum("Phase", "EARLY LATE")

    @dataclasses.dataclass(slots=True, frozen=True)
    class Count:
        seen: int

    def holding(number):
        wrapper = Centre(gym.make("CartPole-v1"))
        wrapper.held = [Pair(0, number), Phase(number), Count(number), types.SimpleNamespace(seen=number)]
        return wrapper

    source, target = holding(2), holding(1)
    wrapper_state.restore(target, json.loads(json.dumps(wrapper_state.capture([source]))))
    assert target.held == source.held and target.held[0].high == 2


@pytest.mark.parametrize("kind", [DQN, AblationDQN])
def test_returns_are_the_tasks_own_and_q_is_compared_in_the_agents_units(kind):
    def make():
        return gym.wrappers.TransformReward(Chain([[1], [2]]), lambda reward: 10 * reward)

    validation = ValidationCallback(make)
    small(make(), kind=kind, gamma=0.5).learn(4, validation)
    assert validation.training_episodes == [(2, 3, 2), (4, 3, 2)]
    assert (validation.history[0]["return"], validation.history[0]["discounted_return"]) == (3, 20)


def test_rewards_under_vec_normalize():
    def make():
        return gym.wrappers.FlattenObservation(Chain([[8]]))

    model = small(VecNormalize(make_vec_env(make, 1), clip_reward=0.5))
    model.learn(30, validation := ValidationCallback(make))
    assert (validation.history[-1]["return"], validation.history[-1]["discounted_return"]) == (8, 0.5)


class Lives(gym.Wrapper):
    """As SB3's EpisodicLifeEnv: every step costs a life."""

    is_over = True

    def step(self, action):
        self.last, reward, self.is_over, truncated, info = self.env.step(action)
        return self.last, reward, True, truncated, info

    def reset(self, **options):
        return self.env.reset(**options) if self.is_over else (self.last, {})


def test_a_return_is_that_of_a_whole_game():
    validation = ValidationCallback(Lives(Chain([[1], [2], [4]])), episodes=2)
    small(Lives(Chain([[1], [2], [4]]))).learn(6, validation)
    assert validation.training_episodes == [(3, 7, 3), (6, 7, 3)]
    assert [validation.history[-1][name] for name in ("return", "length", "discounted_return")] == [7, 3, 1]


class Drawn(Chain):
    def __init__(self, source):
        draws = {"global": np.random.random, "python": random.random, "new": np.random.default_rng().random}
        super().__init__([[draws[source]()]])


@pytest.mark.parametrize("source", ["global", "python", "new"])
def test_a_task_drawn_in_the_constructor_is_the_same_in_validation_and_on_a_rerun(source):
    gym.register(name := f"Drawn{source}-v0", lambda: Drawn(source))
    returns = []
    for seed in (0, 0, 1):
        small(name, seed=seed).learn(1, validation := ValidationCallback(name))
        returns.append(validation.history[0]["return"])
        assert returns[-1] == pytest.approx(validation.training_episodes[0][1], abs=1e-6)
    assert returns[0] == returns[1] != returns[2]


@pytest.mark.parametrize("base", [DQN, AblationDQN])
def test_an_overridden_predict_chooses_in_validation_too(base):
    class OnlyLegal(base):
        def predict(self, observation, *args, **kwargs):
            return np.array([self.get_env().envs[0].unwrapped.state]), None

    rewards = [[1, 50], [50, 2]]
    model = small(Chain(rewards), TabularPolicy, OnlyLegal, policy_kwargs={}, gradient_steps=0)
    set_table(model.q_net, [[3, 90], [90, 4]])
    model.learn(3, validation := ValidationCallback(Chain(rewards), episodes=9, epsilon=0.5))
    assert {(row["return"], row["max_q"], row["min_acted_q"]) for row in validation.history} == {(3, 4, 3)}
