"""AblationDQN is a real SB3 model."""

import copy
import subprocess
import sys
import tempfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from agents import NETWORKS, Chain, EveryStep, Noise, set_table, small, table, tabular, weights
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_ablation import AblationDQN, InputError, ValidationCallback
from sb3_ablation.agent.drivers import session
from sb3_ablation.settings import AgentSettings

ENGINES = [*NETWORKS, "gymnasium"]


def test_the_frozen_defaults_are_sb3s():
    stock, ours, frozen = DQN("MlpPolicy", "CartPole-v1"), AblationDQN("MlpPolicy", "CartPole-v1"), AgentSettings()
    for name in (AgentSettings.model_fields.keys() & vars(stock).keys()) - {
        "policy",
        "device",
        "train_freq",
        "replay_buffer_class",
    }:
        assert getattr(stock, name) == getattr(ours, name) == getattr(frozen, name)
    assert stock.train_freq.frequency == frozen.train_freq


def test_it_learns_cartpole_and_sb3_can_evaluate_it():
    model = small(
        gamma=0.8, batch_size=64, buffer_size=10_000, exploration_steps=1000, policy_kwargs={"net_arch": [128]}
    )
    model.learn(total_episodes=100)
    assert evaluate_policy(model, Monitor(gym.make("CartPole-v1")))[0] > 100
    assert model.predict(np.zeros((3, 4), np.float32))[0].shape == (3,)
    assert len(model.policy.parameters_to_vector()) == 2 * 898


@pytest.mark.parametrize("engine", ENGINES)
def test_an_episode_budget_ends_after_the_last_update(engine):
    model = small(engine=engine, train_freq=4, gradient_steps=-1, learning_starts=0).learn(total_episodes=5)
    assert model.replay_buffer.dones.sum() == len(model.ep_info_buffer) == 5
    assert (
        model.replay_buffer.pos == model.num_timesteps == model._n_updates == sum(e["l"] for e in model.ep_info_buffer)
    )
    assert model.learn(total_episodes=3, reset_num_timesteps=False)._episode_num == 8


@pytest.mark.parametrize("engine", NETWORKS)
def test_training_resumes_exactly_after_a_callback_stops_it(engine):
    arguments = {"engine": engine, "replay": False, "exploration_steps": 100}
    stopped = small(**arguments).learn(1000, StopTrainingOnMaxEpisodes(3))
    stopped.learn(200 - stopped.num_timesteps, reset_num_timesteps=False)
    np.testing.assert_array_equal(weights(stopped.policy), weights(small(**arguments).learn(200).policy))


@pytest.mark.parametrize("engine", NETWORKS)
def test_callbacks_see_what_they_see_in_sb3(engine):
    class Recorder(EveryStep):
        def _on_rollout_start(self):
            self.seen.append(("start", self.model.num_timesteps, self.model._n_updates))

        def _on_rollout_end(self):
            self.seen.append(("end", self.model.num_timesteps, self.model._n_updates))

    def look(callback):
        model, step = callback.model, callback.locals
        arrays = [(step[name].tolist(), step[name].dtype) for name in ("actions", "new_obs", "rewards", "dones")]
        counts = (callback.n_calls, model.num_timesteps, model._n_updates, model._episode_num, model.replay_buffer.pos)
        return arrays, counts, sorted(step["infos"][0]), model._last_obs.tolist()

    greedy = {"exploration_initial_eps": 0, "exploration_final_eps": 0, "learning_starts": 0, "learning_rate": 0.0}
    ours, theirs = Recorder(look), Recorder(look)
    small(engine=engine, train_freq=3, **greedy).learn(40, ours, log_interval=1)
    small(kind=DQN, train_freq=3, **greedy).learn(40, theirs)
    assert ours.seen == theirs.seen


def test_sb3s_callbacks_work(tmp_path):
    evaluation = EvalCallback(
        Monitor(gym.make("CartPole-v1")), eval_freq=100, n_eval_episodes=1, log_path=str(tmp_path)
    )
    calls = []
    model = small().learn(300, [evaluation, CheckpointCallback(200, str(tmp_path))])
    small().learn(10, lambda local, _: calls.append(local["rewards"][0]) or True)
    assert evaluation.evaluations_timesteps == [100, 200, 300] and calls == [1] * 10
    assert model.training_path.driver == "gymnasium"
    saved = DQN.load(tmp_path / "rl_model_200_steps")
    assert saved._n_updates == 179 and {float(each["step"]) for each in saved.policy.optimizer.state.values()} == {179}


@pytest.mark.parametrize("engine", NETWORKS)
def test_a_callback_can_change_the_model_in_mid_run(engine):
    def change(callback):
        if callback.n_calls == 2:
            callback.model.gamma = 0.25
            callback.locals["rewards"][0] = 10

    model = tabular(
        Chain([[1]], "truncated"), engine=engine, replay=False, bootstrap="online", learning_rate=1.0, gamma=1.0
    )
    model.learn(3, EveryStep(change))
    assert table(model.q_net)[0, 0] == 1 + 0.25 * (10 + 0.25 * 1)
    assert (model.num_timesteps, model._n_updates) == (3, 3)


def test_set_parameters_in_mid_run_restores_the_optimiser():
    model = small()
    start = copy.deepcopy(small().learn(30).get_parameters())
    model.learn(100, EveryStep(lambda callback: callback.n_calls == 90 and model.set_parameters(start)))
    assert {float(each["step"]) for each in model.policy.optimizer.state.values()} == {10 + 11}


@pytest.mark.parametrize("engine", NETWORKS)
def test_set_parameters_copies(engine):
    first, second = small(engine=engine).learn(60), small(engine=engine, seed=1).learn(40)
    before = copy.deepcopy(first.get_parameters())
    second.set_parameters(first.get_parameters())
    np.testing.assert_array_equal(weights(second.policy), weights(first.policy))
    second.learn(60)
    torch.testing.assert_close(first.get_parameters()["policy.optimizer"]["state"], before["policy.optimizer"]["state"])
    assert not np.array_equal(weights(second.policy), weights(first.policy))


@pytest.mark.parametrize("engine", ENGINES)
def test_tensorboard_and_the_progress_bar(engine, tmp_path, capsys):
    model = small(engine=engine, tensorboard_log=str(tmp_path))
    model.learn(callback=ValidationCallback("CartPole-v1", every=6), total_episodes=12, progress_bar=True)
    events = EventAccumulator(str(tmp_path / "DQN_1")).Reload()
    ends = np.cumsum([each["l"] for each in model.ep_info_buffer])
    assert [event.step for event in events.Scalars("rollout/ep_rew_mean")] == ends[3::4].tolist()
    assert [event.step for event in events.Scalars("validation/max_q")] == [0, ends[5], ends[11]]
    assert {"train/loss", "train/learning_rate", "rollout/exploration_rate"} <= set(events.Tags()["scalars"])
    assert "100%" in capsys.readouterr().out


def test_plain_dqn_opens_the_zip_without_this_package(tmp_path):
    small(replay=False, bootstrap="double").learn(50).save(tmp_path / "model")
    script = "import sys; sys.modules['sb3_ablation'] = None; from stable_baselines3 import DQN; "
    script += "print(DQN.load(sys.argv[1], __import__('gymnasium').make('CartPole-v1')).learn(30)._n_updates)"
    ran = subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", script, tmp_path / "model"], capture_output=True, text=True
    )
    assert ran.stdout.strip() == "40", ran.stderr


def test_load_can_turn_replay_on_and_off(tmp_path):
    small(replay=False).save(tmp_path / "off")
    small().save(tmp_path / "on")
    assert AblationDQN.load(tmp_path / "off", replay=True, batch_size=8).replay_buffer.buffer_size == 500
    assert AblationDQN.load(tmp_path / "on", replay=False).batch_size == 1


def test_a_silent_run_leaves_no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    small().learn(10)
    assert not list(tmp_path.glob("SB3-*"))


def test_a_buffer_of_the_users_own_draws_the_batches():
    class Doubling(ReplayBuffer):
        def sample(self, *args, **kwargs):
            batch = super().sample(*args, **kwargs)
            return batch._replace(rewards=2 * batch.rewards)

    model = tabular(Chain([[3]]), replay_buffer_class=Doubling, learning_rate=1.0).learn(5)
    assert table(model.q_net)[0, 0] == 6


def test_an_overridden_train_is_called():
    class Idle(AblationDQN):
        def train(self, gradient_steps, batch_size=None):
            self.calls = getattr(self, "calls", 0) + gradient_steps

    model = small(kind=Idle).learn(50)
    assert (model.calls, model._n_updates) == (30, 0)


def test_a_hook_on_the_network_means_torch():
    model = tabular(Chain([[0, 0]]), exploration_initial_eps=0, exploration_final_eps=0)
    set_table(model.q_net, [[1, 2]])
    model.q_net.register_forward_hook(lambda module, inputs, output: -output)
    assert model.learn(1).replay_buffer.actions[0] == 0


class OwnHook(AblationDQN):
    def _on_step(self):
        pass


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: small(make_vec_env("CartPole-v1", 2), replay=False), "single environment"),
        (lambda: small(replay=False, n_steps=3), "n_steps: above 1 needs replay"),
        (lambda: small(replay=False, sampling="prioritized"), "prioritized needs replay"),
        (lambda: small("Pendulum-v1"), "Discrete actions"),
        (lambda: small(Noise(spaces.Discrete(3, start=1))), "start at 0"),
        (lambda: small(bootstrap="duble"), "Did you mean double"),
        (lambda: small(target_update_interval=0), "target_update_interval"),
        (lambda: small(policy="DuelPolicy"), "Did you mean DuelingPolicy"),
        (lambda: small(kind=OwnHook), "_on_step"),
        (lambda: small().learn(10, total_episodes=1), "exactly one"),
        (lambda: small().train(1), "empty"),
        (lambda: small(optimizer="sgd", policy_kwargs={"optimizer_class": torch.optim.Adagrad}), "contradicts"),
        (
            lambda: small(replay_buffer_class=type("Own", (ReplayBuffer,), {}), sampling="newest").learn(1),
            "own batches",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_an_endless_episode_cannot_hang_an_episode_budget(monkeypatch):
    monkeypatch.setattr(session, "LONGEST_UNLIMITED_EPISODE", 500)
    with pytest.raises(RuntimeError, match="TimeLimit"):
        small(Chain([[0]], ending=None)).learn(total_episodes=1)
