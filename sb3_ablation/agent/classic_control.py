"""Recognise the Gymnasium environments that `compiled.dynamics` reproduces, and lend their state to it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv, MountainCarEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from stable_baselines3.common.monitor import Monitor

from sb3_ablation.agent.callbacks import NEVER
from sb3_ablation.agent.compiled.cache import load_kernels
from sb3_ablation.agent.compiled.dynamics import ACTIONS, OBSERVATION_SIZES, Task
from sb3_ablation.agent.known_code import NotCompilable, require_known
from sb3_ablation.envs.wrapping import wrappers_of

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
# The attributes of those environments and wrappers that an episode changes.
EPISODE_STATE = ("state", "steps_beyond_terminated", "_elapsed_steps", "rewards", "needs_reset", "total_steps")


@dataclass
class ClassicControl:
    env: gym.Env
    task: Task
    step_reward: float
    core: Any
    time_limit: Any
    monitor: Monitor | None

    @property
    def max_steps(self) -> int:
        return min(self.time_limit._max_episode_steps, NEVER)

    def state(self) -> np.ndarray:
        """The environment's own state, as an array that the kernels advance in place."""
        if getattr(self.core, "state", None) is None:
            raise gym.error.ResetNeeded("Training cannot continue in an environment that was never reset.")
        self.core.state = np.array(self.core.state, dtype=np.float64).reshape(
            2 if self.task == Task.MOUNTAIN_CAR else 4
        )
        return self.core.state

    def parts(self) -> list[object]:
        """The objects and classes that `recognise` looked at."""
        objects = [self.core, *wrappers_of(self.env)]
        return [*objects, *map(type, objects)]

    def stepper(self) -> Callable[[Any], tuple[Any, ...]]:
        """The environment's `step`, several times as fast. It leaves an episode's last step to Gymnasium."""
        core, limit, monitor, reward, advance = (
            self.core,
            self.time_limit,
            self.monitor,
            self.step_reward,
            load_kernels().advance,
        )
        task, state_shape, shape = self.task.value, self.state().shape, (1, *core.observation_space.shape)

        def step(action: Any) -> tuple[Any, ...]:
            state, observation = np.array(core.state, np.float64), np.empty(shape, np.float32)
            is_last = state.shape != state_shape or limit._elapsed_steps + 1 >= limit._max_episode_steps
            if is_last or (monitor is not None and monitor.needs_reset) or advance(task, state, action, observation):
                return self.env.step(action)
            core.state, limit._elapsed_steps = state, limit._elapsed_steps + 1
            if monitor is not None:
                monitor.rewards.append(reward)
                monitor.total_steps += 1
            return observation, reward, False, False, {}

        return step


def _is_equal(found: Any, wanted: Any) -> bool:
    return found == wanted if isinstance(found, float | str) else np.array_equal(found, wanted)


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
    if changed := [name for name, value in constants.items() if not _is_equal(getattr(core, name, ""), value)]:
        raise NotCompilable(f"the environment's {changed[0]} is changed")
    for each in (core, *wrappers):
        require_known(each, type(each), type(each).__name__)
    if {core.observation_space.shape, env.observation_space.shape} != {(OBSERVATION_SIZES[task],)} or spaces.flatdim(
        env.action_space
    ) != ACTIONS[task]:
        raise NotCompilable("the environment's spaces are changed")
    if core.render_mode == "human" or type(core.np_random) is not np.random.Generator:
        raise NotCompilable("the environment renders each step, or has its own kind of generator")
    return ClassicControl(env, task, step_reward, core, wrappers[kinds.index(TimeLimit)], monitor)
