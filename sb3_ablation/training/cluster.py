"""Workers on a Dask cluster. Files go out and results come back as bytes, so no shared file system is needed."""

import itertools
import logging
import operator
import pickle
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from sb3_ablation.errors import InputError
from sb3_ablation.inputs.bundles import Bundle
from sb3_ablation.training.jobs import Failure, Job
from sb3_ablation.training.mailboxes import FolderMailbox, SchedulerMailbox
from sb3_ablation.training.worker import call_pickled, train

# Jobs are submitted this far ahead at least, so that memory stays flat and an adaptive cluster sees work to grow for.
_WINDOW = 256
_POLL_SECONDS = 1.0


def connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("scheduler: needs Dask. Install sb3-ablation with the extra `dask`.") from None
    for name in ("distributed", "distributed.client"):  # a lost scheduler is reported in one line
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"scheduler: cannot connect to {address} ({error}).") from None


class DaskWorkers:
    def __init__(self, client: Any, folder: FolderMailbox, on_advance: Callable[[float], None]) -> None:
        self._client, self._folder, self._on_advance = client, folder, on_advance
        self.mailbox, self._copied, self._polled_at = (
            SchedulerMailbox(uuid.uuid4().hex),
            dict[str, int | None](),
            time.monotonic(),
        )
        self._running: dict[Any, Job] = {}
        self._bundle: Any = pickle.dumps(None)

    def send(self, bundle: Bundle) -> None:
        """As a task, which Dask runs again if the worker that holds its result dies."""
        self._bundle = self._client.submit(bytes, pickle.dumps(bundle), pure=False)

    def _submit(self, function: Callable[..., Any], job: Job) -> Any:
        from dask.task_spec import Task

        if function is train and (checkpoint := self._folder.load(job.id)) is not None:
            self._client.set_metadata(self.mailbox.key("checkpoints", job.id), checkpoint)
        # Dask is given only bytes and the standard library. A worker that lacks this package then fails the task,
        # where it would die on receiving it, and the scheduler needs no package.
        entry = Task(None, pickle.loads, pickle.dumps(call_pickled))
        return self._client.submit(operator.call, entry, pickle.dumps((function, job)), self._bundle, pure=False)

    def _collect_mail(self) -> None:
        if time.monotonic() - self._polled_at < _POLL_SECONDS:
            return
        self._polled_at, news = time.monotonic(), self._client.get_metadata(self.mailbox.key("news"), {})
        running = {job.id for job in self._running.values()}
        for trial_id, mark in news.get("saved", {}).items():
            key, mark = self.mailbox.key("checkpoints", trial_id), mark if trial_id in running else None
            if self._copied.get(trial_id, 0) != mark:
                self._copied[trial_id] = mark
                if mark is None:
                    self._client.set_metadata(key, None)
                else:
                    self._folder.save(trial_id, self._client.get_metadata(key))
        self._on_advance(sum(share for trial_id, share in news.get("done", {}).items() if trial_id in running))

    def _as_they_finish(self, finished: Any) -> Iterator[Any]:
        while not finished.is_empty():
            if finished.has_ready():
                yield next(finished)
            else:
                time.sleep(0.005)
            if self._client.status == "running":
                self._collect_mail()

    def map(self, function: Callable[..., Any], jobs: Iterable[Job]) -> Iterator[tuple[Job, Any]]:
        from distributed import KilledWorker, as_completed
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError

        waiting, finished = iter(jobs), as_completed(loop=self._client.loop)

        def feed(count: int) -> None:
            for job in itertools.islice(waiting, count):
                self._running[future := self._submit(function, job)] = job
                finished.add(future)

        try:
            feed(max(_WINDOW, 4 * sum(self._client.nthreads().values())))
            for future in self._as_they_finish(finished):
                try:
                    outcome = pickle.loads(future.result())
                except KilledWorker as error:  # Dask has already retried it on other workers
                    outcome = Failure(f"{error}\nThe worker process died.")
                except (ImportError, AttributeError, TypeError) as error:
                    raise InputError(
                        f"scheduler: install sb3-ablation on every worker, in this release ({error})."
                    ) from None
                yield self._running.pop(future), outcome
                future.release()
                feed(1)
        except (CancelledError, ClosedClientError, CommClosedError):
            raise ConnectionError("the Dask scheduler was lost, or cancelled the work") from None

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone, and then there is nothing to cancel
            if self._client.status == "running":
                self._client.cancel(list(self._running))
                self._client.set_metadata(self.mailbox.key(), None)
