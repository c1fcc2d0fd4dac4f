"""Sort a call's callbacks, and find out how much of the user's code will run during it."""

from collections.abc import Iterator

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback

from sb3_ablation.agent.callbacks import PausingCallback
from sb3_ablation.agent.known_code import is_library_class, replaced_methods
from sb3_ablation.agent.learner import Exposure
from sb3_ablation.agent.routes import has_own_logger, has_python_schedules, own_methods, samples_its_own_way
from sb3_ablation.agent.switched import SwitchedDQN
from sb3_ablation.envs.wrapping import copies_in, wrappers_of

_ROLLOUT_HOOKS = {f"{prefix}on_rollout_{edge}" for prefix in ("", "_") for edge in ("start", "end")}
_PER_STEP_HOOKS = {"on_step", "_on_step", "update_locals", "update_child_locals", *_ROLLOUT_HOOKS}


def is_plain_list(callback: BaseCallback) -> bool:
    return type(callback) is CallbackList and not replaced_methods(callback, CallbackList)


def within(callback: BaseCallback) -> Iterator[BaseCallback]:
    """The callback, and all those in it if it is a list."""
    if type(callback) is not ConvertCallback or callback.callback is not None:
        yield callback
    for member in callback.callbacks if is_plain_list(callback) else ():  # type: ignore[attr-defined]
        yield from within(member)


def only_pauses(callback: BaseCallback) -> bool:
    return isinstance(callback, PausingCallback) and _PER_STEP_HOOKS.isdisjoint(
        replaced_methods(callback, PausingCallback)
    )


def has_rollout_hooks(callback: BaseCallback) -> bool:
    return not _ROLLOUT_HOOKS.isdisjoint(replaced_methods(callback, BaseCallback))


def _is_ours(callback: BaseCallback) -> bool:
    kind = type(callback)
    return is_plain_list(callback) or (
        getattr(callback, "only_reads", False)
        and only_pauses(callback)
        and is_library_class(kind)
        and not replaced_methods(callback, kind)
    )


def per_step_reason(callback: BaseCallback) -> str:
    runs_at_every_step = any(not (is_plain_list(each) or only_pauses(each)) for each in within(callback))
    return "a callback runs at every step" if runs_at_every_step else ""


def exposure_of(model: SwitchedDQN, callback: BaseCallback, env_cannot_know_model: bool) -> Exposure:
    runs_own_code = own_methods(model) or has_python_schedules(model) or has_own_logger(model)
    if runs_own_code or samples_its_own_way(model.action_space) or not all(map(_is_ours, within(callback))):
        return Exposure.CALLBACKS
    parts = [model.env, *(part for env in copies_in(model.env) for part in (*wrappers_of(env), env.unwrapped))]
    is_plain = all(is_library_class(type(each)) and not any(map(callable, vars(each).values())) for each in parts)
    return Exposure.NONE if env_cannot_know_model or is_plain else Exposure.ENVIRONMENT
