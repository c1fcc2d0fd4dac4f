"""What the agent cannot honour, and so refuses."""

from collections.abc import Iterator

from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_ablation.agent.counters import ATTRIBUTES
from sb3_ablation.agent.known_code import is_library_class, patched_methods
from sb3_ablation.agent.rainbow_parts import objection_to_distribution
from sb3_ablation.agent.routes import has_plain_buffer, own_methods
from sb3_ablation.agent.switched import SwitchedDQN
from sb3_ablation.errors import InputError
from sb3_ablation.switches import Algorithm

# SB3's hooks whose work the drivers do themselves.
_UNUSED_HOOKS = {
    "collect_rollouts",
    "_sample_action",
    "_on_step",
    "_update_learning_rate",
    "_update_current_progress_remaining",
}
_COPIED = {*Algorithm.model_fields, *ATTRIBUTES.values(), "train_freq", "lr_schedule", "exploration_schedule"}


def refuse_what_cannot_be_honoured(model: SwitchedDQN) -> None:
    model._convert_train_freq()
    model._check_settings()
    for objection in _objections(model):
        raise InputError(objection)


def _objections(model: SwitchedDQN) -> Iterator[str]:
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
    if objection := objection_to_distribution(model):
        yield objection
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
        if not has_plain_buffer(model) and model.sampling != "uniform":
            yield "sampling: a buffer of your own, or optimize_memory_usage, draws its own batches."
        if has_plain_buffer(model) and not buffer.pos < buffer.buffer_size <= len(buffer.rewards):
            yield (
                f"replay_buffer: its buffer_size is {buffer.buffer_size}, and must be above its position of "
                f"{buffer.pos} and at most the {len(buffer.rewards)} rows that it has."
            )
    for hook in sorted(_UNUSED_HOOKS.intersection(own_methods(model))):
        yield f"{hook}: AblationDQN never calls it. Use a callback."
    if "train" in patched_methods(DQN):
        yield "train: AblationDQN never calls DQN's, which is patched. Override it in a subclass."
    for kind in type(model).__mro__:
        for name in () if is_library_class(kind) else _COPIED.intersection(vars(kind)):
            if hasattr(vars(kind)[name], "__set__"):
                yield f"{name}: AblationDQN keeps a copy of it, so it cannot be a property. Set it from a callback."
