import gymnasium as gym
import numpy as np
import pytest
from agents import NETWORKS, Chain, set_table, small, tabular, weights
from stable_baselines3 import DQN

from sb3_ablation import InputError, ValidationCallback
from sb3_ablation.agent.validation import weights_of
from sb3_ablation.envs.making import DEFAULT_TIME_LIMIT


@pytest.mark.parametrize("engine", NETWORKS)
def test_hand_set_weights_give_the_known_readings(engine):
    rewards = [[1, 2], [4, 8], [16, 32]]
    model = tabular(Chain(rewards), engine=engine, gamma=0.5, gradient_steps=0)
    set_table(model.q_net, [[3, 1], [-6, 7], [2, 0]])
    validation = ValidationCallback(Chain(rewards), episodes=2, epsilon=0, states={"last": 2})
    model.learn(1, validation)
    counts = {"episode": 0, "step": 0, "updates": 0, "length": 3}
    values = {"return": 25, "start_q": 3, "discounted_return": 1 + 8 / 2 + 16 / 4, "max_q": 7, "min_q": -6, "q_last": 2}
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
