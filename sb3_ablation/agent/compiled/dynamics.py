"""CartPole, Acrobot and MountainCar in float64.

Each formula rounds in the same order as Gymnasium's, so a run is the same on either, bit for bit.
"""

import math
from enum import IntEnum

import numpy as np

from sb3_ablation.agent.compiled.jit import inlined, kernel


class Task(IntEnum):
    CARTPOLE = 0
    ACROBOT = 1
    MOUNTAIN_CAR = 2


OBSERVATION_SIZES = {Task.CARTPOLE: 4, Task.ACROBOT: 6, Task.MOUNTAIN_CAR: 2}
ACTIONS = {Task.CARTPOLE: 2, Task.ACROBOT: 3, Task.MOUNTAIN_CAR: 3}


@kernel
def _cartpole(state: np.ndarray, action: int) -> tuple[float, bool]:
    position, velocity, angle, spin = state[0], state[1], state[2], state[3]
    pole_mass, mass, half_length, time_step = 0.1, 0.1 + 1.0, 0.5, 0.02
    cos, sin = math.cos(angle), math.sin(angle)
    push = ((10.0 if action == 1 else -10.0) + pole_mass * half_length * (spin * spin) * sin) / mass
    spin_rate = (9.8 * sin - cos * push) / (half_length * (4.0 / 3.0 - pole_mass * (cos * cos) / mass))
    state[0] = position + time_step * velocity
    state[1] = velocity + time_step * (push - pole_mass * half_length * spin_rate * cos / mass)
    state[2] = angle + time_step * spin
    state[3] = spin + time_step * spin_rate
    return 1.0, abs(state[0]) > 2.4 or abs(state[2]) > 12 * 2 * math.pi / 360


@kernel
def _mountain_car(state: np.ndarray, action: int) -> tuple[float, bool]:
    velocity = min(max(state[1] + ((action - 1) * 0.001 + math.cos(3 * state[0]) * -0.0025), -0.07), 0.07)
    state[0] = min(max(state[0] + velocity, -1.2), 0.6)
    state[1] = 0.0 if state[0] == -1.2 and velocity < 0 else velocity
    return -1.0, state[0] >= 0.5 and state[1] >= 0


@kernel
def _acrobot_rates(state: np.ndarray, rates: tuple[float, ...], time: float, torque: float) -> tuple[float, ...]:
    """The derivative at state + time * rates. Both links have mass, length and inertia 1, and their centre at 0.5."""
    upper, lower = state[0] + time * rates[0], state[1] + time * rates[1]
    upper_spin, lower_spin = state[2] + time * rates[2], state[3] + time * rates[3]
    # numpy squares with the C library's pow. Given a constant 2, LLVM would multiply, which can round differently.
    two = len(state) / 2
    cos, sin = math.cos(lower), math.sin(lower)
    inertia, coupling = 0.25 + (1.25 + cos) + 1.0 + 1.0, (0.25 + 0.5 * cos) + 1.0
    lower_pull = 0.5 * 9.8 * math.cos(upper + lower - math.pi / 2.0)
    swing = -0.5 * lower_spin**two * sin - lower_spin * upper_spin * sin
    upper_pull = swing + 1.5 * 9.8 * math.cos(upper - math.pi / 2) + lower_pull
    drive = torque + coupling / inertia * upper_pull - 0.5 * upper_spin**two * sin - lower_pull
    lower_rate = drive / (1.25 - coupling**two / inertia)
    return upper_spin, lower_spin, -(coupling * lower_rate + upper_pull) / inertia, lower_rate


@kernel
def _acrobot(state: np.ndarray, action: int) -> tuple[float, bool]:
    torque, time_step = action - 1.0, 0.2
    k1 = _acrobot_rates(state, (0.0, 0.0, 0.0, 0.0), 0.0, torque)
    k2 = _acrobot_rates(state, k1, time_step / 2, torque)
    k3 = _acrobot_rates(state, k2, time_step / 2, torque)
    k4 = _acrobot_rates(state, k3, time_step, torque)
    for i in range(4):
        state[i] += time_step / 6.0 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i])
    for i in range(2):
        while abs(state[i]) > math.pi:
            state[i] -= math.copysign(2 * math.pi, state[i])
    state[2] = min(max(state[2], -4 * math.pi), 4 * math.pi)
    state[3] = min(max(state[3], -9 * math.pi), 9 * math.pi)
    reached = -math.cos(state[0]) - math.cos(state[1] + state[0]) > 1.0
    return (0.0 if reached else -1.0), reached


@inlined
def _observe(task: int, state: np.ndarray, observation: np.ndarray) -> None:
    if task == Task.ACROBOT:
        for i in range(2):
            observation[0, 2 * i], observation[0, 2 * i + 1] = math.cos(state[i]), math.sin(state[i])
            observation[0, 4 + i] = state[2 + i]
    else:
        for i in range(len(state)):
            observation[0, i] = state[i]


@kernel
def advance(task: int, state: np.ndarray, action: int, observation: np.ndarray) -> tuple[float, bool]:
    """Take one step, write the new observation, and return the reward and whether the episode terminated."""
    if task == Task.CARTPOLE:
        outcome = _cartpole(state, action)
    elif task == Task.ACROBOT:
        outcome = _acrobot(state, action)
    else:
        outcome = _mountain_car(state, action)
    _observe(task, state, observation)
    return outcome


@kernel
def restart(task: int, state: np.ndarray, generator: np.random.Generator, observation: np.ndarray) -> bool:
    """Start an episode from the environment's own generator, or return False to leave that to Gymnasium.

    Acrobot's first observation goes through numpy's float32 sine, which no other library rounds alike.
    """
    if task == Task.ACROBOT:
        return False
    if task == Task.CARTPOLE:
        for i in range(4):
            state[i] = generator.uniform(-0.05, 0.05)
    else:
        state[0], state[1] = generator.uniform(-0.6, -0.4), 0.0
    _observe(task, state, observation)
    return True
