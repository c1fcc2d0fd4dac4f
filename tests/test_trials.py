"""One trial, run in this process, on every kind of environment."""

import gymnasium as gym
import numpy as np
import pytest
from agents import Chain, Noise
from folders import TINY
from gymnasium import spaces

from sb3_ablation import InputError
from sb3_ablation.envs.making import make_env
from sb3_ablation.envs.wrapping import DEFAULT_TIME_LIMIT, time_limit_of
from sb3_ablation.grids.schema import override
from sb3_ablation.inputs.own_code import OwnCode
from sb3_ablation.results.format import encode_trial, read_snapshot, read_trial
from sb3_ablation.settings import TrialSettings
from sb3_ablation.training import trial
from sb3_ablation.training.jobs import Job


class Shifted(Noise):
    def __init__(self):
        super().__init__(spaces.Discrete(3, start=5))
        self.action_space = spaces.Discrete(2, start=-4)

    def step(self, action):
        assert action in (-4, -3)
        return super().step(action)


gym.register("Shifted-v0", Shifted)
gym.register("Endless-v0", lambda: Chain([[1]], ending=None))
gym.register("Parts-v0", lambda: Noise(spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1, (2,)))))
gym.register("Spaces-v0", lambda name: Noise(SPACES[name]))
SPACES = {
    "dict": spaces.Dict(face=spaces.Discrete(6, start=1), pair=spaces.MultiDiscrete([2, 3], start=[-1, 4])),
    "multi": spaces.MultiDiscrete([2, 3], start=[1, 1]),
    "square": spaces.MultiDiscrete([[2, 3], [2, 2]]),
    "text": spaces.Dict(image=spaces.Box(0, 1, (2,)), mission=spaces.Text(5)),
}
ATARI = {
    "env": "ale_py:ALE/Pong-v5",
    "env_kwargs": {"frameskip": 1},
    "wrappers": [
        "gymnasium.wrappers:AtariPreprocessing",
        {"gymnasium.wrappers:FrameStackObservation": {"stack_size": 4}},
    ],
    "max_episode_steps": 200,
    "steps": 30,
    "agent": {"policy": "CnnPolicy", "batch_size": 4},
}


def job(**changes):
    base = {key: value for key, value in TINY.items() if key != "seeds"}
    return Job("id", "name", 0, TrialSettings.parse(override(base, changes)))


@pytest.fixture
def train(tmp_path):
    def run(**changes):
        (tmp_path / "id.npz").write_bytes(encode_trial(*trial.train(job(**changes), OwnCode(()), None)))
        return read_trial(tmp_path / "id.npz")

    return run


@pytest.mark.parametrize(
    ("changes", "path"),
    [
        ({"env": "Acrobot-v1"}, "compiled driver"),
        ({"env": "LunarLander-v3"}, "gymnasium driver"),
        ({"env": "FrozenLake-v1", "env_kwargs": {"map_name": "8x8"}}, "gymnasium driver"),
        ({"env": "Blackjack-v1"}, "gymnasium driver"),
        ({"env": "Shifted-v0"}, "gymnasium driver"),
        ({"wrappers": [{"gymnasium.wrappers:ClipReward": {"max_reward": 0.5}}]}, "gymnasium driver"),
        ({"env": "Parts-v0", "validation": {"states": {"s": {"a": 1, "b": [0, 1]}}}}, "vector driver, torch"),
        ({"agent": {"policy_kwargs": {"activation_fn": "Softsign"}}}, "vector driver, torch"),
        *(({"env": "Spaces-v0", "env_kwargs": {"name": name}}, "") for name in ("dict", "multi", "square")),
        (ATARI, "gymnasium driver"),
    ],
)
def test_environments(train, tmp_path, changes, path):
    done = train(**changes)
    assert done.path.startswith(path) and done.path == trial.check(job(**changes), set()).path
    assert done.totals["updates"] == done.totals["steps"] - 20 > 0
    assert np.isfinite(done.validations["max_q"]).all() and done.validations["step"][-1] == done.totals["steps"]
    assert (
        read_snapshot(tmp_path / "id.npz", "final").weights.keys()
        == read_snapshot(tmp_path / "id.npz", "best").weights.keys()
        != set()
    )


def test_an_environment_with_no_time_limit_gets_one(train):
    done = train(env="Endless-v0", episodes=1, validation={"every": 1, "final_episodes": 1})
    assert done.totals["steps"] == done.validations["length"][0] == DEFAULT_TIME_LIMIT


def test_a_longer_limit_among_the_wrappers_is_not_cut_by_the_default():
    wrappers = [{"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 50_000}}]
    assert time_limit_of(make_env(job(env="Endless-v0", wrappers=wrappers).settings)) == 50_000


@pytest.mark.parametrize("engine", ["auto", "sb3"])
def test_a_reward_wrapper_changes_no_return(train, engine):
    wrappers = [{"gymnasium.wrappers:ClipReward": {"max_reward": 0.25}}, "gymnasium.wrappers:RecordEpisodeStatistics"]
    done = train(wrappers=wrappers, agent={"engine": engine, "gamma": 0})
    for records in (done.training, done.validations, done.evaluations):
        assert records["return"].tolist() == records["length"].tolist() != []
    assert set(done.validations["discounted_return"]) == {0.25}


def test_the_final_evaluation_is_greedy_and_the_best_one_is_fresh(train):
    done = train(validation={"epsilon": 1.0, "episodes": 2, "final_episodes": 2})
    final, best = done.evaluations
    assert (final["snapshot"], final["epsilon"], best["snapshot"], best["epsilon"]) == ("final", 0, "best", 1)
    assert best["start_q"] not in done.validations["start_q"]


@pytest.mark.parametrize("budget", [{"episodes": 12}, {"steps": 150}])
@pytest.mark.parametrize("pace", [{"replay": False}, {"train_freq": 32, "gradient_steps": -1}])
def test_stock_sb3_runs_the_same_trial(train, budget, pace):
    """With a buffer of one and no exploration, neither engine draws a random number."""
    agent = {**pace, "buffer_size": 1, "batch_size": 1, "learning_starts": 0, "target_update_interval": 9}
    agent |= {"exploration_initial_eps": 0, "exploration_final_eps": 0, "learning_rate": "lin_0.003"}
    ours, stock = (
        train(**budget, agent={**agent, "engine": engine}, validation={"every": 3}) for engine in ("auto", "sb3")
    )
    assert stock.path == "unmodified SB3" and stock.totals == ours.totals
    np.testing.assert_array_equal(stock.training, ours.training)
    np.testing.assert_allclose(stock.validations.tolist(), ours.validations.tolist(), atol=0.01)


def test_stock_sb3_gets_exploration_steps():
    settings = job(episodes=3, agent={"engine": "sb3", "exploration_steps": 1000}).settings
    model = trial.build_model(settings, gym.make("CartPole-v1"), 0)
    trial.learn_with_stock_sb3(model, settings, [])
    assert model.exploration_rate == pytest.approx(1 - 0.95 * model.num_timesteps / 1000)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": "Pendulum-v1"}, "Discrete actions"),
        ({"env": "Spaces-v0", "env_kwargs": {"name": "text"}}, "'mission'. is a Text.*wrapper"),
        ({"env_kwargs": {"max_episode_steps": 10**12}}, "max_episode_steps: a worker would need"),
        ({"env": "Shifted-v0", "validation": {"states": {"low": 0}}}, "validation.states.low"),
        ({"agent": {"buffer_size": 10**12}}, "buffer_size: a worker would need"),
        ({"agent": {"policy_kwargs": {"net_arch": [10**6, 10**6]}}}, "net_arch: a worker would need"),
        ({"steps": 10**12, "validation": {"every": 1}}, "validation.every: a worker would need"),
        ({"validation": {"states": {"short": [1, 2]}}}, "validation.states.short"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        trial.check(job(**changes), set())
