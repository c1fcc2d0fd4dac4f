"""Workers on this machine."""

import ctypes
import multiprocessing.resource_tracker
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from typing import Any

import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor
from loky.backend import resource_tracker

from sb3_ablation.envs.names import look_in_current_folder
from sb3_ablation.training.jobs import Failure, Job
from sb3_ablation.training.mailboxes import FolderMailbox
from sb3_ablation.training.worker import warm_up

_VARIABLES = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"),
    "PYTHONHASHSEED": "0",  # an environment that walks a set of names then repeats
}
_PR_SET_PDEATHSIG = 1


def _exit_with(parent_id: int) -> None:
    with suppress(psutil.Error):
        parent = psutil.Process(parent_id)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)


def _start_worker(parent_id: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    if sys.platform == "linux":  # the thread below cannot run while an environment's C code holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_exit_with, args=(parent_id,), daemon=True).start()
    look_in_current_folder()


@contextmanager
def _interrupts_held_back() -> Iterator[None]:
    """A new process inherits this, and so cannot be interrupted before it has started to ignore Ctrl-C."""
    if sys.platform == "win32":
        yield
        return
    for tracker in (resource_tracker, multiprocessing.resource_tracker):  # starting one lets the signal through again
        tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_pool() -> Any:
    pool = ProcessPoolExecutor(1, initializer=_start_worker, initargs=(os.getpid(),), env=_VARIABLES)
    pool.submit(warm_up)  # so that every worker imports torch at once, and not at its first job
    return pool


class LocalWorkers:
    """A pool for each process, because a pool fails all of its jobs when one of its processes dies."""

    def __init__(self, mailbox: FolderMailbox, on_advance: Callable[[float], None]) -> None:
        """`on_advance` is told how many trials the running ones have done, in sum."""
        self.mailbox, self._on_advance = mailbox, on_advance
        # loky takes the memory of a first compilation for a leak. Its restart of that worker loses nothing.
        warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
        self._pools: list[Any] = []

    def grow_to(self, count: int) -> None:
        with _interrupts_held_back():
            self._pools += [_start_pool() for _ in range(len(self._pools), count)]

    def _submit(self, slot: int, function: Callable[[Job], Any], job: Job) -> Future[Any]:
        try:
            return self._pools[slot].submit(function, job)
        except BrokenProcessPool:
            with _interrupts_held_back():
                self._pools[slot] = _start_pool()
            return self._pools[slot].submit(function, job)

    def map(self, function: Callable[[Job], Any], jobs: Iterable[Job]) -> Iterator[tuple[Job, Any]]:
        """Yield each job with its outcome as it finishes."""
        waiting, running = iter(jobs), dict[Future[Any], tuple[int, Job]]()

        def feed(slot: int) -> None:
            if (job := next(waiting, None)) is not None:
                running[self._submit(slot, function, job)] = slot, job

        for slot in range(len(self._pools)):
            feed(slot)
        while running:
            # With no timeout, Ctrl-C would not end the wait on Windows.
            if not (done := wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done):
                self._on_advance(sum(self.mailbox.share_done(job.id) for _, job in running.values()))
            for future in done:
                slot, job = running.pop(future)
                try:
                    outcome = future.result()
                except BrokenProcessPool as error:
                    outcome = Failure(f"{error}\nThe worker process died.")
                feed(slot)  # first, so that the worker is busy while its result is stored
                yield job, outcome

    def close(self) -> None:
        for pool in self._pools:
            pool.shutdown(wait=True, kill_workers=True)
