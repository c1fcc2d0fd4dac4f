"""Random streams whose whole state is one word (SplitMix64), so that each purpose can have its own."""

import numpy as np

from sb3_ablation.agent.compiled.jit import inlined


@inlined
def next_word(stream: np.ndarray) -> np.uint64:
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    word = stream[0]
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inlined
def uniform(stream: np.ndarray) -> float:
    return float(np.int64(next_word(stream) >> np.uint64(11))) * 2.0**-53


@inlined
def explore(stream: np.ndarray, epsilon: float, n_actions: int) -> int:
    """A random action with probability epsilon, else -1.

    It always draws twice, so that variants with one seed see the same numbers at the same step.
    """
    coin, action = uniform(stream), int(uniform(stream) * n_actions)
    return action if coin < epsilon else -1
