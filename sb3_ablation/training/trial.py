"""Check and train one trial. This runs in a worker."""

import math
import platform
from contextlib import closing
from functools import cache
from importlib.metadata import version
from itertools import pairwise
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3 import DQN

from sb3_ablation.agent.dqn import AblationDQN
from sb3_ablation.agent.path import choose_path
from sb3_ablation.agent.playing import Player
from sb3_ablation.agent.purposes import Purpose
from sb3_ablation.agent.refusals import check_spaces
from sb3_ablation.agent.validation import ValidationCallback
from sb3_ablation.envs.making import make_env
from sb3_ablation.errors import InputError
from sb3_ablation.results.format import TRAINING_COLUMNS, Trial, Weights, as_records, encode_trial
from sb3_ablation.settings import TrialSettings
from sb3_ablation.training.models import build_model, set_weights
from sb3_ablation.training.stock import learn_with_stock_sb3

if TYPE_CHECKING:
    from sb3_ablation.training.jobs import Job

MAX_WORKER_BYTES = 16 * 2**30
STOCK_PATH = "unmodified SB3"


@cache
def library_versions() -> dict[str, str]:
    libraries = ("sb3-ablation", "stable-baselines3", "torch", "gymnasium", "numba", "numpy")
    return {"python": platform.python_version(), **{name: version(name) for name in libraries}}


def _refuse_too_much_memory(settings: TrialSettings, env: gym.Env) -> None:
    """An estimate, made before anything large is allocated."""
    agent, space = settings.agent, env.observation_space
    parts = list(space.values()) if isinstance(space, spaces.Dict) else [space]
    observation_bytes = sum(math.prod(part.shape or ()) * np.dtype(part.dtype).itemsize for part in parts)
    hidden = agent.policy_kwargs.get("net_arch") or [128]
    inputs = 512 if agent.policy == "CnnPolicy" else spaces.flatdim(space)
    widths: list[int] = [inputs, *hidden, spaces.flatdim(env.action_space)]  # type: ignore[misc]
    budget = settings.steps or settings.episodes or 0
    needs = {
        "buffer_size": agent.buffer_size * (2 * observation_bytes + 52),
        "net_arch": 40 * sum(fan_in * units for fan_in, units in pairwise(widths)),
        "batch_size": agent.batch_size * (20 * sum(max(width, 16) for width in widths) + 10 * observation_bytes),
        "validation.every": 1000 * budget // (settings.validation.every or budget),
        "max_episode_steps": (settings.max_episode_steps or 0) * (16 + 4 * widths[-1]),
    }
    if sum(needs.values()) > MAX_WORKER_BYTES:
        raise InputError(
            f"{max(needs, key=needs.__getitem__)}: a worker would need about {sum(needs.values()) / 2**30:,.0f} GiB, "
            f"and the limit is {MAX_WORKER_BYTES // 2**30} GiB."
        )


def _validation(settings: TrialSettings, env: gym.Env) -> ValidationCallback:
    wanted = settings.validation
    return ValidationCallback(env, wanted.every, wanted.episodes, wanted.epsilon, states=wanted.states)


def check(job: "Job") -> str:
    """Build everything that a trial needs, and return the path that it will train on."""
    with closing(make_env(job.settings)) as env:
        check_spaces(env.observation_space, env.action_space)
        _refuse_too_much_memory(job.settings, env)
        _validation(job.settings, env)
        model = build_model(job.settings, env, job.seed)
        return str(choose_path(model)) if isinstance(model, AblationDQN) else STOCK_PATH


def evaluate_snapshots(
    model: DQN, env: gym.Env, snapshots: dict[str, Weights], episodes: int, epsilon: float
) -> np.ndarray:
    """Play fresh episodes: greedily with the final weights, and at `epsilon` with the best."""
    rows, player = [], Player(model, env)
    with player.bound():
        for which, weights in snapshots.items():
            set_weights(model, weights)
            used = 0.0 if which == "final" else epsilon
            measured = player.measure(episodes, used, [model.seed or 0, Purpose.FINAL_EVALUATION])
            rows.append({"snapshot": which, "epsilon": used, **measured})
    return as_records(rows)


def train(job: "Job") -> bytes:
    """Train and evaluate, and return the trial's file."""
    settings = job.settings
    with closing(make_env(settings)) as env, closing(make_env(settings)) as validation_env:
        model, validation = build_model(settings, env, job.seed), _validation(settings, validation_env)
        if isinstance(model, AblationDQN):
            model.learn(settings.steps, validation, total_episodes=settings.episodes)
        else:
            learn_with_stock_sb3(model, settings, validation)
        snapshots = {"final": validation.final_weights, "best": validation.best_weights}
        wanted = settings.validation
        evaluations = evaluate_snapshots(model, validation_env, snapshots, wanted.final_episodes, wanted.epsilon)
    trial = Trial(
        id=job.id,
        seed=job.seed,
        variant=job.label,
        settings=settings.model_dump(mode="json"),
        versions=library_versions(),
        path=str(getattr(model, "training_path", STOCK_PATH)),
        totals={"episodes": model._episode_num, "steps": model.num_timesteps, "updates": model._n_updates},
        validations=as_records(validation.history),
        training=np.array(validation.training_episodes, TRAINING_COLUMNS),
        evaluations=evaluations,
    )
    return encode_trial(trial, snapshots if job.snapshots else {})
