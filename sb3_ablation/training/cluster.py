"""Workers on a Dask cluster. Results come back as bytes, so no shared file system is needed."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sb3_ablation.errors import InputError
from sb3_ablation.training.jobs import Failure, Job

# Jobs are submitted this far ahead at least, so that memory stays flat and an adaptive cluster sees work to grow for.
_WINDOW = 256


def connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("scheduler: needs Dask. Install sb3-ablation with the extra `dask`.") from None
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"scheduler: cannot connect to {address} ({error}).") from None


class DaskWorkers:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._running: dict[Any, Job] = {}

    def map(self, function: Callable[[Job], Any], jobs: Iterable[Job]) -> Iterator[tuple[Job, Any]]:
        from distributed import KilledWorker, as_completed

        waiting, finished = iter(jobs), as_completed(loop=self._client.loop)

        def feed(count: int) -> None:
            for job in itertools.islice(waiting, count):
                future = self._client.submit(function, job, pure=False)
                self._running[future] = job
                finished.add(future)

        feed(max(_WINDOW, 4 * sum(self._client.nthreads().values())))
        for future in finished:
            try:
                outcome = future.result()
            except KilledWorker as error:  # Dask has already retried it on other workers
                outcome = Failure(f"{error}\nThe worker process died.")
            except ImportError as error:
                raise InputError(f"scheduler: install sb3-ablation on every worker ({error}).") from None
            feed(1)
            yield self._running.pop(future), outcome
            future.release()

    def close(self) -> None:
        self._client.cancel(list(self._running))
