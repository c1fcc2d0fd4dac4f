"""Notice any change to the objects that compiled code stands in for, without a list of what could change."""

import ctypes
import gc
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

from sb3_ablation.agent.compiled.cache import load_kernels
from sb3_ablation.agent.compiled.containers import ANYTHING, FUNCTIONS, SNAPSHOT
from sb3_ablation.agent.compiled.layout import Lender

# A dictionary or a list, and the keys whose values may change.
Watched = tuple[Any, Collection[str]]
_ADDRESSES = {name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in FUNCTIONS}


def containers_in(roots: Iterable[object]) -> list[Any]:
    """Every dictionary and list that torch's modules and optimisers hold, however deep."""
    found, waiting = {}, list(roots)
    while waiting:
        thing = waiting.pop()
        thing = vars(thing) if isinstance(thing, torch.nn.Module | torch.optim.Optimizer) else thing
        if isinstance(thing, dict | list) and id(thing) not in found:
            found[id(thing)] = thing
            waiting += thing.values() if isinstance(thing, dict) else thing
    return list(found.values())


def attributes_of(thing: object) -> dict[str, Any]:
    """An object's dictionary; for a class, the one behind its read-only view."""
    return gc.get_referents(vars(thing))[0] if isinstance(thing, type) else vars(thing)


class Snapshot:
    """Which objects some dictionaries and lists hold."""

    def __init__(self, watched: Collection[Watched]) -> None:
        containers = [container for container, _ in watched]
        dictionaries, lists = ([each for each in containers if isinstance(each, kind)] for kind in (dict, list))
        # In the order in which they are stored, which an OrderedDict's own `items` need not have.
        items = [(list(dict.items(each)), free) for each, free in watched if isinstance(each, dict)]
        ids = [[ANYTHING if key in free else id(value) for key, value in each] for each, free in items]
        ids += [list(map(id, each)) for each in lists]
        self._kept = containers, items, list(map(tuple, lists))  # while an object lives, no other can have its id
        arrays = {
            "dictionaries": list(map(id, dictionaries)),
            "lists": list(map(id, lists)),
            "contents": [number for each in ids for number in (len(each), *each)],
            "cursor": [0, 0, 0],
        }
        self._lend, self._records = Lender(), np.zeros(1, SNAPSHOT)
        self._lend(self._records[0], **_ADDRESSES, **{name: np.array(each, np.int64) for name, each in arrays.items()})
        self.has_changed: Callable[[], bool] = partial(load_kernels().has_changed, self._records.ctypes.data)
