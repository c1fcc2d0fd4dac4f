"""The built-in TD targets and losses. Each is a plain function for one transition, as a user's is.

`discount` is gamma ** n, and 0 after a terminal step. docs/own-idea.md lists the arguments that one may ask for.
"""

import numpy as np

Values = np.ndarray  # one for each action


def target(reward: float, discount: float, next_target_q: Values) -> float:
    return reward + discount * next_target_q.max()


def online(reward: float, discount: float, next_q: Values) -> float:
    return reward + discount * next_q.max()


def double(reward: float, discount: float, next_q: Values, next_target_q: Values) -> float:
    return reward + discount * next_target_q[next_q.argmax()]


def inverse_double(reward: float, discount: float, next_q: Values, next_target_q: Values) -> float:
    return reward + discount * next_q[next_target_q.argmax()]


def mean(reward: float, discount: float, next_target_q: Values) -> float:
    return reward + discount * (next_target_q.sum() / np.float32(len(next_target_q)))


def mellowmax(reward: float, discount: float, next_target_q: Values, omega: float = 5.0) -> float:
    """Asadi and Littman (2017). It runs from the mean, as omega nears 0, to the max."""
    top, summed = next_target_q.max(), 0.0
    for value in next_target_q:
        summed += np.exp(omega * (value - top))
    return reward + discount * (top + np.log(summed / len(next_target_q)) / omega)


def expected_sarsa(reward: float, discount: float, epsilon: float, next_target_q: Values) -> float:
    """The value of acting epsilon-greedily on the target network."""
    return reward + discount * ((1 - epsilon) * next_target_q.max() + epsilon * next_target_q.mean())


def munchausen(
    reward: float,
    discount: float,
    action: int,
    target_q: Values,
    next_target_q: Values,
    tau: float = 0.03,
    alpha: float = 0.9,
    l0: float = -1.0,
) -> float:
    """Vieillard et al. (2020). The next state's soft value, and a bonus of the action's scaled log-policy."""
    top, next_top, summed, next_summed = target_q.max(), next_target_q.max(), 0.0, 0.0
    for each in range(len(target_q)):
        summed += np.exp((target_q[each] - top) / tau)
        next_summed += np.exp((next_target_q[each] - next_top) / tau)
    bonus = max(target_q[action] - top - tau * np.log(summed), l0)
    return reward + alpha * bonus + discount * (next_top + tau * np.log(next_summed))


def huber(error: float) -> tuple[float, float]:
    """The loss and its derivative, which is the error capped at 1."""
    derivative = np.float32(-1) if error < -1 else np.float32(1) if error > 1 else np.float32(error)
    return derivative * (error - derivative * np.float32(0.5)), derivative  # type: ignore[return-value]


def mse(error: float) -> tuple[float, float]:
    """Half the squared error, so that SGD makes the textbook step."""
    return error * error * np.float32(0.5), error  # type: ignore[return-value]
