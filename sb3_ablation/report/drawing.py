"""Draw a report's figures, on several cores where that is safe. They are most of its time."""

import multiprocessing
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

from loky import cpu_count

from sb3_ablation.report.document import Picture
from sb3_ablation.report.fonts import small_first
from sb3_ablation.report.layout import figure_of

_MOST_PROCESSES = 8
# Pictures hold closures, so a process inherits them and is sent only a number.
_inherited: list[Picture] = []


def _files(picture: Picture, width: float) -> dict[str, bytes]:
    return figure_of(picture, width, small_first()).files()


def _inherited_files(number: int, width: float) -> dict[str, bytes]:
    return _files(_inherited[number], width)


def files_of(pictures: list[Picture], width: float) -> list[dict[str, bytes]]:
    """Each one's, by suffix. A new process would take longer to start than to draw, so only a fork helps."""
    processes = min(cpu_count(), len(pictures), _MOST_PROCESSES)
    if processes < 2 or sys.platform != "linux" or threading.active_count() > 1:
        return [_files(each, width) for each in pictures]
    small_first()  # once, for all of them
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(processes, context, initializer=_inherited.extend, initargs=(pictures,)) as pool:
        return list(pool.map(_inherited_files, range(len(pictures)), [width] * len(pictures)))
