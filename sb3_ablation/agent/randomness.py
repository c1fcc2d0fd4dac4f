"""Keep each use of random numbers apart from the others, and make it repeat."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class Purpose(IntEnum):
    """Each mixes its own number into the seed, so that no two share a stream. Changing one changes every result."""

    TRAINING = 1
    VALIDATION = 2
    FINAL_EVALUATION = 3  # apart from validation, which chose the best snapshot
    PLAY = 4
    PROBES = 5


@contextmanager
def private_randomness(seed: int | None) -> Iterator[None]:
    """Inside, the global generators follow `seed`, and so does any new numpy generator that is given none.

    Afterwards they are as they were. With no seed it does nothing.
    """
    if seed is None:
        yield
        return
    entropy_source = vars(np.random.bit_generator)
    before = np.random.get_state(), random.getstate(), torch.get_rng_state(), entropy_source["randbits"]
    np.random.seed(seed % 2**32)
    random.seed(int(seed))
    torch.default_generator.manual_seed(int(seed))
    entropy_source["randbits"] = random.getrandbits
    try:
        yield
    finally:
        np.random.set_state(before[0])
        random.setstate(before[1])
        torch.set_rng_state(before[2])
        entropy_source["randbits"] = before[3]
