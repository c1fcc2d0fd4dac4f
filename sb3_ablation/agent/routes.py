"""Choose the fastest driver and network that are exactly right for a model.

Compiled code stands in only for methods that are the libraries' own. Whatever a user has replaced is really called.
"""

from typing import Literal, NamedTuple

from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule, LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ablation.agent.architecture import read_architecture
from sb3_ablation.agent.classic_control import recognise
from sb3_ablation.agent.known_code import NotCompilable, is_library_class, replaced_methods, require_known
from sb3_ablation.agent.switched import SwitchedDQN

# The model's methods that run before or after training, and so on every path alike.
_OUTSIDE_TRAINING = (
    "__init__", "__getstate__", "learn", "_setup_model", "_setup_learn", "_setup_lr_schedule", "_create_aliases",
    "_init_callback", "_wrap_env", "_get_policy_from_name", "_convert_train_freq", "save", "load",
    "_excluded_save_params", "_get_torch_save_params", "save_replay_buffer", "load_replay_buffer", "get_parameters",
    "set_parameters", "get_env", "set_env", "set_logger", "set_random_seed",
)  # fmt: skip
# Those that the vector driver calls at every step, whichever the network.
_COLLECTING = ("_store_transition", "_update_info_buffer")


class TrainingPath(NamedTuple):
    driver: Literal["compiled", "gymnasium", "vector"]
    network: Literal["compiled", "torch"]
    reason: str = ""  # why a faster path was not taken

    def __str__(self) -> str:
        return f"{self.driver} driver, {self.network} network" + (f" ({self.reason})" if self.reason else "")


def own_methods(model: DQN) -> list[str]:
    """The methods of training that the model has its own version of."""
    return replaced_methods(model, next(filter(is_library_class, type(model).__mro__)), _OUTSIDE_TRAINING)


def has_plain_buffer(model: DQN) -> bool:
    """Whether batches can be drawn straight from the buffer's arrays."""
    buffer = model.replay_buffer
    if buffer is None or type(buffer) not in (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer):
        return False
    return not buffer.optimize_memory_usage and not replaced_methods(buffer, type(buffer))


def has_own_logger(model: DQN) -> bool:
    return "_logger" in vars(model) and bool(replaced_methods(model.logger, Logger, ["__init__"]))


def samples_its_own_way(space: spaces.Space) -> bool:
    return "sample" in replaced_methods(space, spaces.Discrete)


def schedule_parts(schedule: object) -> list[object]:
    """One of SB3's own schedules, with those that it wraps. Empty for any other function."""
    if type(schedule) not in (LinearSchedule, ConstantSchedule, FloatSchedule):
        return []
    if replaced_methods(schedule, type(schedule)):
        return []
    if type(schedule) is not FloatSchedule:
        return [schedule]
    return [schedule, *inner] if (inner := schedule_parts(schedule.value_schedule)) else []


def as_line(schedule: object) -> tuple[float, float, float] | None:
    """The start, end and end fraction of one of SB3's own schedules; None for any other function."""
    match schedule_parts(schedule):
        case [*_, LinearSchedule() as line]:
            return line.start, line.end, line.end_fraction
        case [*_, ConstantSchedule() as constant]:
            return constant.val, constant.val, 0.0
    return None


def has_python_schedules(model: DQN) -> bool:
    return not (schedule_parts(model.lr_schedule) and schedule_parts(model.exploration_schedule))


def why_model_needs_torch(model: SwitchedDQN) -> str:
    """As `why_torch`, without a look inside the policy."""
    if model.engine == "torch":
        return "engine is torch"
    if model.get_vec_normalize_env() is not None:
        return "the environment has VecNormalize"
    if not has_plain_buffer(model):
        return "the replay buffer is not the standard one"
    if own := [name for name in own_methods(model) if name not in (*_COLLECTING, "dump_logs")]:
        return f"the model has its own {own[0]}"
    policy = model.policy
    if model.q_net is not policy.q_net or model.q_net_target is not policy.q_net_target:
        return "the model's networks are not its policy's"
    if (policy.observation_space.shape, policy.action_space) != (model.observation_space.shape, model.action_space):
        return "the policy is for other spaces"
    return ""


def why_torch(model: SwitchedDQN, beside_gpu: bool = False) -> str:
    """The reason why the network cannot be compiled, or nothing if it can."""
    try:
        if not (reason := why_model_needs_torch(model)):
            read_architecture(model.policy, model.batch_size).require_faster(model.batch_size, beside_gpu)
    except NotCompilable as error:
        return str(error)
    return reason


def choose_path(model: SwitchedDQN, torch_reason: str, stepping_reason: str = "") -> TrainingPath:
    """The reasons are why the network cannot be compiled, and why Python must see every step."""
    if torch_reason:
        return TrainingPath("vector", "torch", torch_reason)
    try:
        require_known(model.env, DummyVecEnv, "the VecEnv")
        if model.n_envs > 1 or set(_COLLECTING).intersection(own_methods(model)):
            raise NotCompilable("SB3 steps the environments and stores the transitions")
        if samples_its_own_way(model.action_space):
            raise NotCompilable("the action space has its own sample")
    except NotCompilable as reason:
        return TrainingPath("vector", "compiled", str(reason))
    try:
        for why, applies in (
            ("engine is gymnasium", model.engine == "gymnasium"),
            (stepping_reason, bool(stepping_reason)),
            ("a schedule is a Python function", has_python_schedules(model)),
            ("the logger has methods of its own", has_own_logger(model)),
        ):
            if applies:
                raise NotCompilable(why)
        recognise(model.env.envs[0])  # type: ignore[union-attr]
    except NotCompilable as reason:
        return TrainingPath("gymnasium", "compiled", str(reason))
    return TrainingPath("compiled", "compiled")
