"""What the agent cannot honour, and so refuses."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_ablation.agent.path import has_plain_buffer, overrides
from sb3_ablation.errors import InputError

if TYPE_CHECKING:
    from sb3_ablation.agent.dqn import AblationDQN

# SB3's hooks whose work the drivers do themselves.
_UNUSED_HOOKS = ("collect_rollouts", "_sample_action", "_on_step", "_update_learning_rate")


def check_spaces(observations: spaces.Space, actions: spaces.Space) -> None:
    if not isinstance(actions, spaces.Discrete):
        raise InputError(
            f"env: DQN needs Discrete actions, and these are {actions}. For continuous ones use SAC or TD3."
        )
    if any(isinstance(space, spaces.Discrete) and space.start != 0 for space in (observations, actions)):
        raise InputError("env: SB3 needs Discrete spaces that start at 0. Wrap the environment to shift them.")


def objections(model: "AblationDQN") -> Iterator[str]:
    frequency, buffer = model.train_freq, model.replay_buffer
    assert isinstance(frequency, TrainFreq)
    if model.engine == "sb3":
        yield "engine: sb3 is for grids. In Python, use stable_baselines3.DQN itself."
    if frequency.frequency < 1:
        yield "train_freq: must be at least 1."
    if model.n_envs > 1 and frequency.unit == TrainFrequencyUnit.EPISODE:
        yield "train_freq: counting episodes needs a single environment."
    if model.optimizer != model._optimizer_at_start:
        yield "optimizer: only the constructor can choose it, since the optimiser's state depends on it."
    if model.n_steps > 1 and isinstance(model.observation_space, spaces.Dict):
        yield "n_steps: SB3 has no n-step buffer for Dict observations."
    if not model.replay:
        if model.n_envs > 1:
            yield "replay: off needs a single environment, or transitions would be skipped."
        if model.optimize_memory_usage or model.replay_buffer_class not in (None, ReplayBuffer, DictReplayBuffer):
            yield "replay: off cannot use replay_buffer_class or optimize_memory_usage."
        if {(buffer or model).buffer_size, model.batch_size, frequency.frequency, model.gradient_steps} != {1}:
            yield "replay: off needs the buffer, batch and frequency that the constructor or load gave it."
    if buffer is not None:
        if (buffer.n_envs, buffer.obs_shape) != (model.n_envs, get_obs_shape(model.observation_space)):
            yield "replay_buffer: it was made for other observations, or another number of environments."
        if not has_plain_buffer(model) and (model.sampling != "uniform" or model.n_steps > 1):
            yield "sampling, n_steps: a buffer of your own, or optimize_memory_usage, draws its own batches."
    for hook in _UNUSED_HOOKS:
        if overrides(model, hook):
            yield f"{hook}: AblationDQN never calls it. Use a callback."
