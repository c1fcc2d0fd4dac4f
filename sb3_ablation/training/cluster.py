"""Workers on a Dask cluster. Files go out and results come back as bytes, so no shared file system is needed."""

import itertools
import logging
import operator
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from sb3_ablation.errors import InputError
from sb3_ablation.inputs.bundles import Bundle
from sb3_ablation.training.jobs import Failure, Job
from sb3_ablation.training.worker import call_pickled

# Jobs are submitted this far ahead at least, so that memory stays flat and an adaptive cluster sees work to grow for.
_WINDOW = 256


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
    def __init__(self, client: Any) -> None:
        self._client = client
        self._running: dict[Any, Job] = {}
        self._bundle: Any = pickle.dumps(None)

    def send(self, bundle: Bundle) -> None:
        """As a task, which Dask runs again if the worker that holds its result dies."""
        self._bundle = self._client.submit(bytes, pickle.dumps(bundle), pure=False)

    def _submit(self, function: Callable[..., Any], job: Job) -> Any:
        from dask.task_spec import Task

        # Dask is given only bytes and the standard library. A worker that lacks this package then fails the task,
        # where it would die on receiving it, and the scheduler needs no package.
        entry = Task(None, pickle.loads, pickle.dumps(call_pickled))
        return self._client.submit(operator.call, entry, pickle.dumps((function, job)), self._bundle, pure=False)

    def map(self, function: Callable[..., Any], jobs: Iterable[Job]) -> Iterator[tuple[Job, Any]]:
        from distributed import KilledWorker, as_completed
        from distributed.client import ClosedClientError

        waiting, finished = iter(jobs), as_completed(loop=self._client.loop)

        def feed(count: int) -> None:
            for job in itertools.islice(waiting, count):
                self._running[future := self._submit(function, job)] = job
                finished.add(future)

        try:
            feed(max(_WINDOW, 4 * sum(self._client.nthreads().values())))
            for future in finished:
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
        except (CancelledError, ClosedClientError):
            raise ConnectionError("the Dask scheduler was lost, or cancelled the work") from None

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone, and then there is nothing to cancel
            if self._client.status == "running":
                self._client.cancel(list(self._running))
