"""Choose the fastest driver and network that are exactly right for a model."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule, LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ablation.agent.architecture import NotCompilable, read_architecture
from sb3_ablation.agent.classic_control import recognise

if TYPE_CHECKING:
    from sb3_ablation.agent.dqn import AblationDQN


class TrainingPath(NamedTuple):
    driver: Literal["compiled", "gymnasium", "vector"]
    network: Literal["compiled", "torch"]
    reason: str = ""  # why a faster path was not taken

    def __str__(self) -> str:
        return f"{self.driver} driver, {self.network} network" + (f" ({self.reason})" if self.reason else "")


def has_plain_buffer(model: DQN) -> bool:
    """Whether batches can be drawn straight from the buffer's arrays."""
    plain = (ReplayBuffer, DictReplayBuffer, *([NStepReplayBuffer] if model.n_steps > 1 else []))
    return type(model.replay_buffer) in plain and not model.optimize_memory_usage


def as_line(schedule: object) -> tuple[float, float, float] | None:
    """The start, end and end fraction of one of SB3's own schedules; None for any other function."""
    if type(schedule) is LinearSchedule:
        return schedule.start, schedule.end, schedule.end_fraction
    if type(schedule) is ConstantSchedule:
        return schedule.val, schedule.val, 0.0
    return as_line(schedule.value_schedule) if type(schedule) is FloatSchedule else None


def overrides(model: "AblationDQN", method: str) -> bool:
    """Whether a subclass or the instance replaces one of AblationDQN's methods."""
    homes = (vars(kind) for kind in type(model).__mro__)
    owner = next(home["__module__"] for home in homes if method in home)
    return method in vars(model) or not owner.startswith(("stable_baselines3.", "sb3_ablation."))


def why_torch(model: "AblationDQN") -> str:
    """The reason why the network cannot be compiled, or nothing if it can."""
    if model.engine == "torch":
        return "engine is torch"
    if model.get_vec_normalize_env() is not None:
        return "the environment has VecNormalize"
    if not has_plain_buffer(model):
        return "the replay buffer is not the standard one"
    if overrides(model, "train") or overrides(model, "predict"):
        return "train or predict is overridden"
    try:
        read_architecture(model.policy)
    except NotCompilable as reason:
        return str(reason)
    return ""


def choose_path(model: "AblationDQN", per_step_callback: bool = False) -> TrainingPath:
    if reason := why_torch(model):
        return TrainingPath("vector", "torch", reason)
    if type(model.env) is not DummyVecEnv or model.n_envs > 1 or overrides(model, "_store_transition"):
        return TrainingPath("vector", "compiled", "SB3 steps the environments and stores the transitions")
    try:
        if model.engine == "gymnasium":
            raise NotCompilable("engine is gymnasium")
        if per_step_callback:
            raise NotCompilable("a callback runs at every step")
        if as_line(model.lr_schedule) is None or as_line(model.exploration_schedule) is None:
            raise NotCompilable("a schedule is a Python function")
        recognise(model.env.envs[0])
    except NotCompilable as reason:
        return TrainingPath("gymnasium", "compiled", str(reason))
    return TrainingPath("compiled", "compiled")
