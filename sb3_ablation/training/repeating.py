"""See that an environment gives the same again for the same seed, before any trial relies on it."""

import hashlib
import time
from contextlib import closing, suppress

import numpy as np
from gymnasium import spaces

from sb3_ablation.agent.randomness import private_randomness
from sb3_ablation.envs.making import find_spec
from sb3_ablation.envs.wrapping import TaskRewards
from sb3_ablation.errors import InputError
from sb3_ablation.settings import TrialSettings
from sb3_ablation.training.models import seeded_env

_STEPS = 200
# A task drawn from two possibilities repeats by chance half of the time.
_MOST_TRIES, _MOST_SECONDS = 10, 0.5


def _play_at_random(settings: TrialSettings) -> tuple[str, list[float], list[float]]:
    trace, returns, rewards, earned = hashlib.sha256(), [], [], 0.0
    # An environment that raises is left to its trials, which store the traceback.
    with closing(seeded_env(settings, 0)) as env, private_randomness(0), suppress(Exception):
        task, observation = TaskRewards.inside(env), env.reset(seed=0)[0]
        for action in np.random.default_rng(0).integers(spaces.flatdim(env.action_space), size=_STEPS):
            for part in observation.values() if isinstance(observation, dict) else [observation]:
                trace.update(np.asarray(part).tobytes())
            observation, reward, terminated, truncated, _ = env.step(action)
            trace.update(repr((float(reward), bool(terminated))).encode())
            rewards.append(float(reward))
            earned += float(reward)
            if terminated or truncated:
                returns.append(earned if task is None else task.earned)
                observation, earned = env.reset()[0], 0.0
    return trace.hexdigest(), returns, [min(rewards), max(rewards)] if rewards else []


def try_env(settings: TrialSettings, earlier_trace: str = "") -> tuple[str, list[float], list[float]]:
    """A digest of some random play, its returns and its extreme rewards. Play that does not repeat is refused."""
    started, first = time.monotonic(), _play_at_random(settings)
    traces = {first[0], earlier_trace or first[0]}
    for _ in range(0 if earlier_trace else _MOST_TRIES):
        traces.add(_play_at_random(settings)[0])
        if time.monotonic() - started > _MOST_SECONDS:
            break
    if len(traces) > 1 and not find_spec(settings.env).nondeterministic:
        raise InputError(
            f"env: {settings.env} does not repeat with one seed, so training and validation would get different tasks. "
            "Draw its random numbers from `self.np_random` after `super().reset(seed=seed)`, or give its constructor "
            "a seed in env_kwargs. Avoid the clock, the system's randomness and counters that its instances share."
        )
    return first
