"""Compare Python's dictionaries and lists with how they were, by identity, fast enough to do so at every step."""

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, kernel
from sb3_ablation.agent.compiled.records import ARRAY, call, integers, record_at, record_of

# Functions of CPython's stable interface, which the record holds the addresses of.
FUNCTIONS = ("PyDict_Size", "PyDict_Next", "PyList_Size", "PyList_GetItem")
# `contents` has each container's size and then the ids of its values, with ANYTHING for one that may change.
# `cursor` is where PyDict_Next writes its position, a key and a value.
SNAPSHOT = record_of(**dict.fromkeys(FUNCTIONS, int), cursor=ARRAY, dictionaries=ARRAY, lists=ARRAY, contents=ARRAY)
ANYTHING = 0

snapshot_at = record_at(SNAPSHOT)


@kernel
def has_changed(snapshot: Record) -> bool:
    contents, cursor, position, at = integers(snapshot.contents), integers(snapshot.cursor), snapshot.cursor.address, 0
    for dictionary in integers(snapshot.dictionaries):
        size, cursor[0] = call(snapshot.PyDict_Size, (dictionary,)), 0
        if size != contents[at]:
            return True
        for index in range(size):
            call(snapshot.PyDict_Next, (dictionary, position, position + 8, position + 16))
            expected = contents[np.uint64(at + 1 + index)]
            if expected != cursor[2] and expected != ANYTHING:
                return True
        at += 1 + size
    for items in integers(snapshot.lists):
        size = call(snapshot.PyList_Size, (items,))
        if size != contents[at]:
            return True
        for index in range(size):
            if call(snapshot.PyList_GetItem, (items, index)) != contents[at + 1 + index]:
                return True
        at += 1 + size
    return False
