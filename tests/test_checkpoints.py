"""A trial that is killed goes on to the same bits, or starts afresh. It never gives another result."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sb3_ablation import load_grid, load_results, run_grid
from sb3_ablation.agent.compiled.layout import JOURNAL_LENGTH
from sb3_ablation.training import checkpoints, runner, worker
from sb3_ablation.training.jobs import Job
from sb3_ablation.training.mailboxes import Mailbox

OWN = """
import gymnasium as gym, numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from sb3_ablation import AblationDQN, PeriodicCallback

CALLS = []

class Drifting(gym.Env):
    '''It remembers its actions across resets, and draws from the global generator.'''
    observation_space, action_space, drift = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Discrete(3), 0.0
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.drift, 0]), {}
    def step(self, action):
        self.drift = 0.9 * self.drift + 0.1 * action
        return np.float32([self.drift, np.random.rand()]), self.drift, self.np_random.random() < 0.1, False, {}

gym.register("Drifting-v0", Drifting)

class Noisy(BaseCallback):
    def _on_training_start(self):
        self.generator, self.total = np.random.default_rng(0), 0.0
    def _on_step(self):
        weights = next(self.model.q_net.parameters())
        self.total += weights.sum().item() * self.generator.random()
        self.model.gamma = 0.9 + 0.01 * np.tanh(self.total)
        self.logger.record("total", self.total)
        return True

class Remembers(PeriodicCallback):
    def on_period(self):
        CALLS.append(self.num_timesteps)
        self.model.gamma = 0.5 + len(CALLS) % 7 / 20

class TiltsLater(PeriodicCallback):
    def on_period(self):
        self.training_env.envs[0].unwrapped.x_threshold += 1e-3

class Generates(PeriodicCallback):
    def on_period(self):
        self.values = getattr(self, "values", (each / 100 for each in range(50, 99)))
        self.model.gamma = next(self.values)

class Views(PeriodicCallback):
    def on_period(self):
        self.view = getattr(self, "view", self.model.q_net.q_net[0].bias.detach())
        self.model.gamma = 0.9 + 0.1 * self.view[0].item()

class Stops(BaseCallback):
    def _on_step(self):
        return self.num_timesteps != 250

class Counts(AblationDQN):
    def train(self, gradient_steps, batch_size=100):
        self.rounds = getattr(self, "rounds", 0) + 1
        super().train(gradient_steps + self.rounds % 2, batch_size)
"""


@pytest.fixture(autouse=True)
def own_module_is_forgotten():
    yield
    sys.modules.pop("own", None)


class Box(Mailbox):
    def __init__(self, given=None):
        self.given, self.saved = given, []

    def load(self, trial_id):
        return self.given

    def save(self, trial_id, checkpoint):
        self.saved.append(checkpoint)


def job_of(**changes):
    small = {"sweep": {}, "steps": 600, "validation.every": 100, "validation.final_episodes": 1, "batch_size": 8}
    variant = load_grid("quick", small | {"policy": "MlpPolicy", "policy_kwargs.net_arch": [64]} | changes).variants[0]
    return Job(
        variant.trial_id(3), "one", 3, variant.settings, release=(1, runner.FORMAT_VERSION), checkpoint_seconds=0
    )


def step_of(checkpoint):
    return json.loads(gzip.decompress(checkpoint))["actions"][2][0]


def trained(job, given=None, **changes):
    """The stored trial's bytes, and the checkpoints made on the way."""
    outcome = worker.train(replace(job, mailbox=(box := Box(given)), run=str(time.monotonic()), **changes))
    assert hasattr(outcome, "data"), outcome.text
    return outcome.data, box.saved


@pytest.mark.parametrize(
    ("changes", "resumes"),
    [
        ({"validation.probes": ["churn", "grad_norm"], "train_freq": 150, "gradient_steps": 3}, True),
        ({"replay": False, "steps": None, "episodes": 30, "validation.every": 5}, True),
        ({"sampling": "prioritized", "n_steps": 3, "bootstrap": "double", "buffer_size": 90}, True),
        (
            {"env": "MinAtar/Seaquest-v0", "policy": "MinAtarPolicy", "optimizer": "rmsprop", "max_episode_steps": 60},
            True,
        ),
        (
            {"env": "LunarLander-v3", "wrappers": ["gymnasium.wrappers:NormalizeObservation"], "max_episode_steps": 40},
            True,
        ),
        ({"env": "own:Drifting-v0", "engine": "torch", "train_freq": 9}, True),
        ({"callbacks": [{"sb3_ablation:ResetLayers": {"every": 130}}, "own:Noisy"]}, True),
        ({"policy": "RainbowPolicy", "policy_kwargs.noisy": True, "policy_kwargs.distribution": "categorical"}, True),
        ({"agent_class": "own:Counts", "train_freq": 20}, True),
        ({"callbacks": [{"own:Remembers": {"every": 70}}]}, False),
        ({"callbacks": [{"own:Views": {"every": 70}}], "engine": "torch"}, False),
        ({"callbacks": [{"own:TiltsLater": {"every": 70}}]}, False),
    ],
)
def test_a_resumed_trial_has_the_same_bits(here, changes, resumes):
    Path("own.py").write_text(OWN)
    job = job_of(**changes)
    undisturbed, none = trained(job, checkpoint_seconds=60)
    with_checkpoints, saved = trained(job)
    resumed, later = trained(job, middle := saved[len(saved) // 2])
    assert not none and undisturbed == with_checkpoints == resumed
    assert (step_of(later[0]) > step_of(middle)) == resumes
    assert trained(job, later[-2], checkpoint_seconds=60)[0] == undisturbed  # and from a resumed trial's own


def test_a_trial_that_a_callback_has_stopped_is_not_resumed_past_that(here):
    Path("own.py").write_text(OWN)
    whole, saved = trained(job := job_of(callbacks=["own:Stops"]))
    assert trained(job, saved[-1])[0] == whole


def test_more_steps_than_the_journal_holds(here):
    job = job_of(replay=False, steps=3 * JOURNAL_LENGTH, **{"validation.every": JOURNAL_LENGTH + 7})
    whole, saved = trained(job)
    late = next(each for each in saved if step_of(each) > 2 * JOURNAL_LENGTH)
    resumed, later = trained(job, late)
    assert resumed == whole and step_of(later[0]) > step_of(late)


@pytest.mark.parametrize("callback", ["own:Generates", "own:Views"])
def test_state_that_cannot_be_kept_is_not_checkpointed(here, callback):
    Path("own.py").write_text(OWN)
    assert trained(job_of(callbacks=[{callback: {"every": 70}}]))[1] == []


def test_a_checkpoint_that_does_not_fit_means_a_fresh_start(here):
    Path("own.py").write_text(OWN)
    job = job_of(env="own:Drifting-v0")
    whole, saved = trained(job)
    good, content = saved[3], json.loads(gzip.decompress(saved[3]))
    other_actions = content | {"actions": checkpoints.pack(np.zeros(step_of(good), np.uint8))}
    wild_actions = content | {"actions": checkpoints.pack(np.full(step_of(good), 200, np.uint8))}
    other_weights = content | {"progress": json.loads(gzip.decompress(saved[2]))["progress"]}
    altered = [
        gzip.compress(json.dumps(each).encode()) for each in (other_actions, wild_actions, other_weights, [], {})
    ]
    another_trials = trained(replace(job, id="other", seed=4))[1][3]
    for damaged in [b"", good[:-9], good[:500] + b"x" + good[501:], another_trials, *altered]:
        result, again = trained(job, damaged)
        assert result == whole and step_of(again[0]) == step_of(saved[0])
    Path("own.py").write_text(OWN.replace("0.9 * self.drift", "0.9 * self.drift * 1"))
    assert step_of(trained(job, good)[1][0]) == step_of(saved[0])


LONG = {"sweep": {}, "seeds": 1, "steps": 900_000, "validation.every": 100_000}


@pytest.mark.slow
def test_a_killed_run_goes_on_and_shows_its_progress(here):
    script = (
        "from sb3_ablation import load_grid, run_grid; from sb3_ablation.training import runner;"
        f"runner.CHECKPOINT_SECONDS = 0.2; run_grid(load_grid('quick', {LONG}), 'killed')"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        while not list(Path("killed").glob("checkpoints/*.gz")):
            assert process.poll() is None
            time.sleep(0.02)
        os.kill(process.pid, signal.SIGKILL)
    assert not list(Path("killed/trials").iterdir())
    shares = []
    for folder in ("killed", "whole"):
        run_grid(load_grid("quick", LONG), folder, on_advance=shares.append)
    assert len({path.read_bytes() for each in ("killed", "whole") for path in load_results(each).files.values()}) == 1
    assert any(0 < each < 1 for each in shares) and not list(Path("killed/checkpoints").iterdir())


@pytest.mark.slow
def test_on_dask(here, monkeypatch, in_this_process):
    from distributed import Client

    from sb3_ablation.training import cluster

    class Stop(Exception):
        pass

    def stop_when_stored(share):
        if list(Path("dask").glob("checkpoints/*.gz")):
            raise Stop

    for module, name in ((runner, "CHECKPOINT_SECONDS"), (cluster, "_POLL_SECONDS")):
        monkeypatch.setattr(module, name, 0.05)
    resumed, resume = [], checkpoints.Checkpoints._resume
    monkeypatch.setattr(checkpoints.Checkpoints, "_resume", lambda self: resumed.append(resume(self)))
    grid = load_grid("quick", LONG | {"steps": 300_000})
    addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with Client(processes=False, n_workers=1, threads_per_worker=1, **addresses) as client:
        with pytest.raises(Stop):
            run_grid(grid, "dask", client=client, on_advance=stop_when_stored)
        run_grid(grid, "dask", client=client)
    run_grid(grid, "whole")
    assert len({path.read_bytes() for each in ("dask", "whole") for path in load_results(each).files.values()}) == 1
    assert len(resumed) == 1
