"""Whatever a callback or a subclass does to stock SB3's DQN, it does to ours."""

import contextlib
import copy
import gc
import sys

import gymnasium as gym
import numpy as np
import pytest
from agents import DETERMINED, NETWORKS, EveryStep, Noise, assert_same, small
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

from sb3_ablation import AblationDQN, InputError


def halve_weights(callback):
    for parameter in callback.model.q_net.parameters():
        parameter.data = parameter.data * 0.5


@pytest.mark.parametrize("engine", NETWORKS)
@pytest.mark.parametrize("hook", ["_on_step", "_on_rollout_start", "_on_rollout_end"])
@pytest.mark.parametrize(
    "change",
    [
        halve_weights,
        lambda callback: callback.model.q_net.q_net[0].requires_grad_(False),
        lambda callback: callback.model.policy.optimizer.state.clear(),
        lambda callback: callback.model.train(3, 1),
        lambda callback: setattr(callback.model.replay_buffer, "rewards", np.full((1, 1), -7.0)),
        lambda callback: setattr(callback.model, "lr_schedule", lambda _: 0.01),
    ],
)
def test_changes_in_mid_run(engine, hook, change):
    def act(callback):
        if callback.model.num_timesteps == 10:
            change(callback)
        return True

    kind = type("Changing", (EveryStep,), {hook: act})
    assert_same(small(engine=engine, **DETERMINED).learn(40, kind()), small(kind=DQN, **DETERMINED).learn(40, kind()))


@pytest.mark.parametrize("engine", NETWORKS)
def test_a_callback_can_add_to_the_buffer_and_edit_observations(engine):
    def add(callback):
        callback.model.replay_buffer.add(np.zeros(4), np.zeros(4), np.array([0]), 9, False, [{}])
        callback.locals["new_obs"][0, 0] = 5

    buffer = small(engine=engine, sampling="prioritized").learn(30, EveryStep(add)).replay_buffer
    assert buffer.rewards[: buffer.pos, 0].tolist() == [9, 1] * 30 and (buffer.observations[3:60:2, 0, 0] == 5).all()


def test_subclasses_with_their_own_train_and_predict():
    own = {"train": DQN.train, "predict": lambda self, observation, **_: (np.array([1]), None)}
    ours, stock = (small(kind=type("Own", (kind,), own), **DETERMINED).learn(40) for kind in (AblationDQN, DQN))
    assert_same(ours, stock)


def test_schedules_can_read_the_model_and_be_edited():
    model = small()
    model.exploration_schedule = lambda _: 1 - model.num_timesteps / 100
    assert model.learn(50).exploration_rate == 0.5
    assert (
        small()
        .learn(50, EveryStep(lambda callback: setattr(callback.model.exploration_schedule, "end", 0.3)))
        .exploration_rate
        == 0.3
    )


def test_the_counters_survive_an_interruption():
    def interrupt(observation):
        if model.env.envs[0].total_steps == 100:
            raise KeyboardInterrupt
        return observation

    model = small(gym.wrappers.TransformObservation(gym.make("CartPole-v1"), interrupt, None))
    with contextlib.suppress(KeyboardInterrupt):
        model.learn(sys.maxsize)
    assert (model.num_timesteps, model.replay_buffer.pos, model._n_updates) == (100, 100, 80)


def test_a_copy_made_in_mid_run_is_a_model_of_its_own():
    copier = EveryStep(lambda callback: callback.n_calls == 30 and copy.deepcopy(callback.model))
    small().learn(40, copier)
    twin, copier.model = copier.seen[29], None
    gc.collect()
    assert twin.learn(0).learn(50)._n_updates == 9 + 30


@pytest.mark.parametrize(
    ("source", "changes", "error"),
    [
        (lambda: Noise(2), {}, InputError),
        (lambda: make_vec_env(Noise, 4), {}, InputError),
        (lambda: Noise(5, 40), {}, IndexError),
        (Noise, {"replay": False}, InputError),
    ],
)
def test_a_buffer_that_does_not_fit_is_an_error(source, changes, error):
    model = small(Noise(), **changes)
    model.replay_buffer = small(source()).learn(100).replay_buffer
    with pytest.raises(error):
        model.learn(50)


def test_what_load_cannot_do_is_an_error(tmp_path):
    small(optimizer="sgd").learn(30).save(tmp_path / "model")
    with pytest.raises(gym.error.ResetNeeded):
        AblationDQN.load(tmp_path / "model", gym.make("CartPole-v1"), force_reset=False).learn(
            9, reset_num_timesteps=False
        )
    with pytest.raises(InputError, match="optimizer"):
        AblationDQN.load(tmp_path / "model", optimizer="adam")
