"""Check and train one trial. This runs in a worker."""

import copy
import math
import sys
import warnings
from contextlib import closing
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback, CallbackList

from sb3_ablation.agent.compiled.cache import load_kernels as load_kernels
from sb3_ablation.agent.dqn import AblationDQN
from sb3_ablation.agent.drivers.exposure import per_step_reason
from sb3_ablation.agent.own_rules import SlowRuleWarning, own_rules_of
from sb3_ablation.agent.playing import Player
from sb3_ablation.agent.randomness import Purpose
from sb3_ablation.agent.randomness import private_randomness as private_randomness
from sb3_ablation.agent.routes import choose_path, why_torch
from sb3_ablation.agent.torch_network import torch_q_values
from sb3_ablation.agent.validation import ValidationCallback
from sb3_ablation.envs.names import import_class
from sb3_ablation.envs.wrapping import envs_within, time_limit_of
from sb3_ablation.errors import InputError
from sb3_ablation.inputs.own_code import OwnCode
from sb3_ablation.results.format import TRAINING_COLUMNS, Snapshot, Trial, as_records
from sb3_ablation.settings import TrialSettings, calls_in
from sb3_ablation.training.checkpoints import Checkpoints, Heartbeat
from sb3_ablation.training.checkpoints import read_checkpoint as read_checkpoint
from sb3_ablation.training.jobs import Checked, Job, NotResumed
from sb3_ablation.training.logged import LoggedValues
from sb3_ablation.training.models import build_model, seeded_env, set_weights
from sb3_ablation.training.repeating import try_env as try_env
from sb3_ablation.training.stock import learn_with_stock_sb3

MAX_WORKER_BYTES = 16 * 2**30
STOCK_PATH = "unmodified SB3"


def _refuse_too_much_memory(settings: TrialSettings, env: gym.Env) -> None:
    """An estimate, made before anything large is allocated."""
    agent, space = settings.agent, env.observation_space
    parts = list(space.values()) if isinstance(space, spaces.Dict) else [space]
    observation_bytes = sum(math.prod(part.shape or ()) * np.dtype(part.dtype).itemsize for part in parts)
    hidden = agent.policy_kwargs.get("net_arch") or [128]
    inputs = 512 if agent.policy == "CnnPolicy" else spaces.flatdim(space)
    widths: list[int] = [inputs, *hidden, spaces.flatdim(env.action_space)]
    budget = settings.steps or settings.episodes or 0
    needs = {
        "buffer_size": agent.buffer_size * (2 * observation_bytes + 52),
        "net_arch": 40 * sum(fan_in * units for fan_in, units in pairwise(widths)),
        "batch_size": agent.batch_size * (20 * sum(max(width, 16) for width in widths) + 10 * observation_bytes),
        "validation.every": 1000 * budget // (settings.validation.every or budget),
        "max_episode_steps": (time_limit_of(env) or 0) * (16 + 4 * widths[-1]),
    }
    if sum(needs.values()) > MAX_WORKER_BYTES:
        raise InputError(
            f"{max(needs, key=needs.__getitem__)}: a worker would need about {sum(needs.values()) / 2**30:,.0f} GiB, "
            f"and the limit is {MAX_WORKER_BYTES // 2**30} GiB."
        )


def _validation(settings: TrialSettings, env: gym.Env) -> ValidationCallback:
    wanted = settings.validation
    validation = ValidationCallback(
        env, wanted.every, wanted.episodes, wanted.epsilon, states=wanted.states, probes=wanted.probes
    )
    validation.is_built_like_training = True
    return validation


def _own_callbacks(settings: TrialSettings) -> list[BaseCallback]:
    calls = calls_in(copy.deepcopy(settings.callbacks))
    return [import_class(name, BaseCallback)(**arguments) for name, arguments in calls]


def _path_of(model: DQN, torch_reason: str, callbacks: list[BaseCallback]) -> tuple[str, str]:
    """In words, and what makes it slow, if anything does."""
    if not isinstance(model, AblationDQN):
        return STOCK_PATH, ""
    path = choose_path(model, torch_reason, stepping_reason := per_step_reason(CallbackList(callbacks)))
    reasons = [rule.slow_reason for rule in own_rules_of(model)]
    if torch_reason and model.engine != "torch":
        reasons.append(f"its network runs on torch, since {torch_reason}")
    elif path.driver == "vector" and not torch_reason:
        reasons.append(f"it needs the vector driver, since {path.reason}")
    elif stepping_reason and choose_path(model, torch_reason).driver == "compiled":
        reasons.append(f"{stepping_reason}, which a PeriodicCallback would not")
    return str(path), "; ".join(filter(None, reasons))


def _modules_behind(env: gym.Env, model: DQN) -> set[str]:
    kinds = set(map(type, [*envs_within(env), *model.policy.modules()]))
    return {base.__module__ for kind in kinds for base in kind.__mro__}


def check(job: Job, providers: set[str]) -> Checked:
    """Build everything that a trial needs. The modules that it is made of are added to `providers`."""
    settings = job.settings
    with closing(seeded_env(settings, job.seed)) as env:
        _refuse_too_much_memory(settings, env)
        validation, model = _validation(settings, env), build_model(settings, env, job.seed)
        validation.probes.check(model)
        providers |= _modules_behind(env, model)
        reason = why_torch(model) if isinstance(model, AblationDQN) else STOCK_PATH
        if reason and (shape := torch_q_values(model, env.observation_space.sample()).shape) != (
            spaces.flatdim(env.action_space),
        ):
            raise InputError(f"policy: it gives Q-values of shape {shape}, and the actions are {env.action_space}.")
        path, slowness = _path_of(model, reason, _own_callbacks(settings))
    return Checked(path, slowness, *try_env(settings) if job.tries_env else ())


def evaluate_snapshots(
    model: DQN, env: gym.Env, snapshots: dict[str, Snapshot], episodes: int, epsilon: float
) -> np.ndarray:
    """Play fresh episodes: greedily with the final weights, and at `epsilon` with the best."""
    rows, player = [], Player(model, env)
    with player.bound():
        for which, snapshot in snapshots.items():
            set_weights(model, snapshot.weights)
            player.wrapper_state = snapshot.wrapper_state
            used = 0.0 if which == "final" else epsilon
            measured = player.measure(episodes, used, [model.seed or 0, Purpose.FINAL_EVALUATION])
            rows.append({"snapshot": which, "epsilon": used, **measured})
    return as_records(rows)


def train(job: Job, code: OwnCode, saved: dict[str, Any] | None) -> tuple[Trial, dict[str, Snapshot]]:
    """Train, from any checkpoint, and evaluate. The modules that the trial is made of are added to `code.providers`."""
    settings = job.settings
    with (
        private_randomness(job.seed),
        warnings.catch_warnings(action="ignore", category=SlowRuleWarning),  # `run` has said so
        closing(seeded_env(settings, job.seed)) as env,
        closing(seeded_env(settings, job.seed)) as validation_env,
    ):
        model, validation = build_model(settings, env, job.seed), _validation(settings, validation_env)
        code.providers |= _modules_behind(env, model)
        # Validation comes first, so that it never measures an agent that has just been reset.
        callbacks, logged = [validation, *_own_callbacks(settings)], LoggedValues()
        if settings.callbacks or settings.agent_class:
            model.set_logger(logged.as_logger())
            callbacks.append(logged)
        heartbeat = Heartbeat(job)
        if isinstance(model, AblationDQN):
            model._env_cannot_know_model = True
            budget = {"total_episodes": settings.episodes} if settings.episodes else {}  # an own `learn` may lack it
            checkpoints = Checkpoints(job, code, validation, callbacks[1:], saved)
            # A GPU does not repeat to the bit, and an own `learn` has variables that no fingerprint sees.
            callbacks += [checkpoints] * (model.device.type == "cpu" and type(model).learn is AblationDQN.learn)
            try:
                model.learn(settings.steps, callback=[*callbacks, heartbeat], **budget)  # type: ignore[arg-type]
            finally:
                if checkpoints.is_replaying and not isinstance(sys.exception(), KeyboardInterrupt):
                    raise NotResumed
        else:
            learn_with_stock_sb3(model, settings, [*callbacks, heartbeat])
            validation.training_episodes = [
                each for each in validation.training_episodes if each[0] <= model.num_timesteps
            ]
        logged.add_to(validation.history)
        snapshots = {
            "final": Snapshot(validation.final_weights, validation.final_wrapper_state),
            "best": Snapshot(validation.best_weights, validation.best_wrapper_state),
        }
        wanted = settings.validation
        evaluations = evaluate_snapshots(model, validation_env, snapshots, wanted.final_episodes, wanted.epsilon)
    trial = Trial(
        id=job.id,
        seed=job.seed,
        variant=job.label,
        settings=settings.model_dump(mode="json"),
        versions={},
        path=str(getattr(model, "training_path", STOCK_PATH)),
        totals={"episodes": model._episode_num, "steps": model.num_timesteps, "updates": model._n_updates},
        validations=as_records(validation.history),
        training=np.array(validation.training_episodes, TRAINING_COLUMNS),
        evaluations=evaluations,
    )
    return trial, snapshots
