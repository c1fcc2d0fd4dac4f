"""Recognise the Gymnasium environments that `compiled.dynamics` reproduces, and lend their state to it."""

import inspect
import math
import sys
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv, MountainCarEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from stable_baselines3.common.monitor import Monitor

from sb3_ablation.agent.architecture import NotCompilable, is_patched
from sb3_ablation.agent.compiled.dynamics import Task

# fmt: off
# Each task, the reward of a step that does not end the episode, and the constants that its kernel assumes.
_KNOWN: dict[type, tuple[Task, float, dict[str, Any]]] = {
    CartPoleEnv: (Task.CARTPOLE, 1.0, {
        "gravity": 9.8, "masspole": 0.1, "masscart": 1.0, "total_mass": 0.1 + 1.0, "length": 0.5,
        "polemass_length": 0.1 * 0.5, "force_mag": 10.0, "tau": 0.02, "kinematics_integrator": "euler",
        "theta_threshold_radians": 12 * 2 * math.pi / 360, "x_threshold": 2.4, "_sutton_barto_reward": False,
    }),
    AcrobotEnv: (Task.ACROBOT, -1.0, {
        "dt": 0.2, "LINK_LENGTH_1": 1.0, "LINK_MASS_1": 1.0, "LINK_MASS_2": 1.0, "LINK_COM_POS_1": 0.5,
        "LINK_COM_POS_2": 0.5, "LINK_MOI": 1.0, "MAX_VEL_1": 4 * math.pi, "MAX_VEL_2": 9 * math.pi,
        "AVAIL_TORQUE": [-1.0, 0.0, 1.0], "torque_noise_max": 0.0, "book_or_nips": "book",
    }),
    MountainCarEnv: (Task.MOUNTAIN_CAR, -1.0, {
        "min_position": -1.2, "max_position": 0.6, "max_speed": 0.07, "goal_position": 0.5, "goal_velocity": 0,
        "force": 0.001, "gravity": 0.0025,
    }),
}
# fmt: on
_STANDARD_WRAPPERS = (Monitor, TimeLimit, OrderEnforcing, PassiveEnvChecker)


def wrappers_of(env: gym.Env) -> list[Any]:
    """From the outermost in."""
    return [env, *wrappers_of(env.env)] if isinstance(env, gym.Wrapper) else []


@dataclass
class ClassicControl:
    task: Task
    step_reward: float
    core: Any
    time_limit: TimeLimit
    monitor: Monitor | None

    @property
    def max_steps(self) -> int:
        return self.time_limit._max_episode_steps

    def state(self) -> np.ndarray:
        """The environment's own state, as an array that the kernels advance in place."""
        if getattr(self.core, "state", None) is None:
            raise gym.error.ResetNeeded("Training cannot continue in an environment that was never reset.")
        self.core.state = np.array(self.core.state, dtype=np.float64).reshape(
            2 if self.task == Task.MOUNTAIN_CAR else 4
        )
        return self.core.state


def _has_foreign_methods(kind: type) -> bool:
    home = sys.modules[kind.__module__].__file__
    return any(inspect.isfunction(member) and member.__code__.co_filename != home for member in vars(kind).values())


def recognise(env: gym.Env) -> ClassicControl:
    core, wrappers = env.unwrapped, wrappers_of(env)
    if type(core) not in _KNOWN:
        raise NotCompilable(f"{type(core).__name__} is not a compiled environment")
    kinds = [type(wrapper) for wrapper in wrappers]
    if unknown := [kind.__name__ for kind in kinds if kind not in _STANDARD_WRAPPERS]:
        raise NotCompilable(f"the environment is wrapped in {unknown[0]}")
    if kinds.count(TimeLimit) != 1 or Monitor in kinds[1:]:
        raise NotCompilable("the environment's time limit or Monitor is not the standard one")
    monitor = wrappers[0] if kinds[0] is Monitor else None
    if monitor is not None and (monitor.info_keywords or monitor.reset_keywords):
        raise NotCompilable("the Monitor logs extra keys")
    task, step_reward, constants = _KNOWN[type(core)]
    if changed := [name for name, value in constants.items() if not np.array_equal(getattr(core, name, ""), value)]:
        raise NotCompilable(f"the environment's {changed[0]} is changed")
    if any(map(is_patched, [core, *wrappers])) or _has_foreign_methods(type(core)) or core.render_mode == "human":
        raise NotCompilable("the environment is patched, or renders each step")
    return ClassicControl(task, step_reward, core, wrappers[kinds.index(TimeLimit)], monitor)
