"""The compiled environments are Gymnasium's, and are used only in place of exactly those."""

import gymnasium as gym
import numpy as np
import pytest
from agents import EveryStep, small, weights
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from sb3_ablation import ValidationCallback

TASKS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]


def assert_buffer_replays(model, env, steps):
    """Feed the stored actions to Gymnasium. Returns the number of terminal steps."""
    buffer, observation = model.replay_buffer, env.reset(seed=model.seed)[0]
    rows = []
    for action in buffer.actions[:steps, 0, 0]:
        reached, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, reached, reward, terminated or truncated, truncated and not terminated))
        observation = env.reset()[0] if terminated or truncated else reached
    stored = (buffer.observations, buffer.next_observations, buffer.rewards, buffer.dones, buffer.timeouts)
    for ours, theirs in zip(stored, zip(*rows, strict=True), strict=True):
        np.testing.assert_array_equal(ours[:steps, 0], np.array(theirs, np.float32))
    return int((buffer.dones - buffer.timeouts).sum())


@pytest.mark.parametrize(("task", "limit"), [*zip(TASKS, [30, 2500, 6000], strict=True)])
def test_compiled_steps_equal_gymnasiums(task, limit):
    steps = 30_000
    model = small(gym.make(task, max_episode_steps=limit), buffer_size=steps, learning_starts=steps, seed=5).learn(
        steps
    )
    assert model.training_path.driver == "compiled"
    assert assert_buffer_replays(model, gym.make(task, max_episode_steps=limit), steps) > 0
    assert model.replay_buffer.timeouts.any()


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "changes", [{}, {"train_freq": 3, "sampling": "prioritized", "n_steps": 2, "bootstrap": "double"}]
)
def test_one_seed_gives_one_run_on_every_driver(task, changes):
    runs = {}
    for driver in ("compiled", "gymnasium", "vector"):
        env = VecMonitor(DummyVecEnv([lambda: gym.make(task)])) if driver == "vector" else task
        model = small(env, engine="auto" if driver == "compiled" else "gymnasium", **changes)
        validation = ValidationCallback(task, every=400)
        model.learn(1200, validation)
        assert model.training_path[:2] == (driver, "compiled")
        runs[driver] = (weights(model.policy).tolist(), validation.history, validation.training_episodes)
    assert runs["compiled"] == runs["gymnasium"] == runs["vector"]


def test_training_can_change_driver_in_mid_episode(tmp_path):
    steady = {"exploration_steps": 300}
    whole = small(**steady).learn(700)
    split = small(Monitor(gym.make("CartPole-v1"), str(tmp_path)), **steady)
    for steps, callback in ((203, None), (94, EveryStep()), (403, None)):
        split.learn(steps, callback, reset_num_timesteps=False)
    np.testing.assert_array_equal(weights(split.policy), weights(whole.policy))
    lengths = whole.env.envs[0].get_episode_lengths()
    assert load_results(str(tmp_path)).sort_values("index")["l"].tolist() == lengths
    assert split.env.envs[0].get_episode_rewards() == lengths
    assert split.env.envs[0].get_total_steps() == 700


def altered(**attributes):
    env = gym.make("CartPole-v1")
    vars(env.unwrapped).update(attributes)
    return env


def patched():
    env = gym.make("CartPole-v1")
    step = env.unwrapped.step
    env.unwrapped.step = lambda action: step(1 - action)
    return env


class Subclass(CartPoleEnv):
    def step(self, action):
        return super().step(0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: 2 * reward),
        lambda: gym.make("CartPole-v1", sutton_barto_reward=True),
        lambda: altered(gravity=3.0),
        lambda: altered(kinematics_integrator="semi-implicit"),
        lambda: gym.wrappers.TimeLimit(gym.make("CartPole-v1"), 12),
        lambda: gym.wrappers.TimeLimit(Subclass(), 500),
        lambda: gym.make("MountainCar-v0", goal_velocity=0.01),
        patched,
        CartPoleEnv,
    ],
)
def test_an_altered_environment_is_never_replaced(make):
    model = small(make()).learn(300)
    assert model.training_path.driver == "gymnasium"
    assert_buffer_replays(model, make(), 300)


def test_changes_to_the_class_are_seen(monkeypatch):
    monkeypatch.setattr(AcrobotEnv, "LINK_MASS_2", 2.0)
    assert "LINK_MASS_2" in small("Acrobot-v1").learn(5).training_path.reason
    step = CartPoleEnv.step
    monkeypatch.setattr(CartPoleEnv, "step", lambda self, action: step(self, 0))
    assert small().learn(5).training_path.driver == "gymnasium"


def test_an_environment_that_reuses_its_array_is_stored_correctly():
    class Reusing(gym.ObservationWrapper):
        array = np.zeros(4, np.float32)

        def observation(self, observation):
            self.array[:] = observation
            return self.array

    assert_buffer_replays(small(Reusing(gym.make("CartPole-v1"))).learn(200), gym.make("CartPole-v1"), 200)


def test_a_state_outside_its_space_is_an_error_and_not_a_stray_write():
    env = gym.make("FrozenLake-v1")
    env = gym.wrappers.TransformObservation(env, lambda state: state + 1000, env.observation_space)
    with pytest.raises(IndexError, match="outside its Discrete space"):
        small(env).learn(100)


@pytest.mark.parametrize("changes", [{"engine": "torch"}, {"n_envs": 2}, {"is_dict": True}])
def test_so_it_is_on_the_vector_driver(changes):
    class Reusing(gym.ObservationWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.array = np.zeros(4, np.float32)
            self.observation_space = gym.spaces.Dict(x=env.observation_space) if is_dict else env.observation_space

        def observation(self, observation):
            self.array[:] = observation
            return {"x": self.array} if is_dict else self.array

    is_dict, n_envs = changes.pop("is_dict", False), changes.pop("n_envs", 1)
    env = DummyVecEnv([lambda: Reusing(gym.make("CartPole-v1"))] * n_envs)
    buffer = (
        small(env, "MultiInputPolicy" if is_dict else "MlpPolicy", gradient_steps=0, **changes).learn(200).replay_buffer
    )
    last = (buffer.next_observations["x"] if is_dict else buffer.next_observations)[buffer.dones > 0]
    assert len(last) > 3 and (abs(last[:, 2]) > 0.2).all()  # the pole has fallen


@pytest.mark.parametrize("task", TASKS)
def test_a_per_step_callback_sees_gymnasiums_own_steps(task):
    def look(callback):
        env = callback.training_env.envs[0]
        return callback.locals["new_obs"].tolist(), list(env.unwrapped.state), env.total_steps, sum(env.rewards)

    watchers = EveryStep(look), EveryStep(look)
    for engine, watcher in zip(("auto", "gymnasium"), watchers, strict=True):
        small(gym.make(task, max_episode_steps=30), engine=engine).learn(200, watcher)
    assert watchers[0].seen == watchers[1].seen
