"""Each use of random numbers mixes its own number into the seed, so that no two share a stream.

Changing a number changes every result.
"""

from enum import IntEnum


class Purpose(IntEnum):
    TRAINING = 1
    VALIDATION = 2
    FINAL_EVALUATION = 3  # apart from validation, which chose the best snapshot
    PLAY = 4
