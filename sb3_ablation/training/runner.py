"""Train variants on seeds into a results folder: the work is what is planned minus what is stored."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from loky import cpu_count

from sb3_ablation import settings
from sb3_ablation.errors import InputError
from sb3_ablation.grids.equivalence import fingerprint
from sb3_ablation.grids.named_code import own_names
from sb3_ablation.grids.variants import Variant, name_of
from sb3_ablation.inputs.bundles import Bundle
from sb3_ablation.inputs.digests import Inputs, describe
from sb3_ablation.inputs.ledger import Ledger
from sb3_ablation.results.format import FORMAT_VERSION, Trial
from sb3_ablation.results.store import Store
from sb3_ablation.training import worker
from sb3_ablation.training.cluster import DaskWorkers, connect
from sb3_ablation.training.jobs import Checked, Failure, Job, Trained
from sb3_ablation.training.local import LocalWorkers
from sb3_ablation.training.mailboxes import FolderMailbox

CHECKPOINT_SECONDS = 60
Work = Sequence[tuple[Variant, Sequence[int]]]


class Runner(ExitStack):
    """It starts workers when they are first needed, and ends them on leaving its block."""

    def __init__(
        self, store: Store, snapshots: bool, jobs: int | None, client: Any, on_advance: Callable[[float], None]
    ) -> None:
        super().__init__()
        self.store, self.ledger, self._snapshots = store, Ledger(), snapshots
        self._most_processes, self._client, self._run = jobs or cpu_count(), client, uuid.uuid4().hex
        self._local: LocalWorkers | None = None
        self._remote: DaskWorkers | None = None
        self._bundle, self._mailbox, self._on_advance = Bundle(), FolderMailbox(store.folder.absolute()), on_advance
        self._tried_envs: set[str] = set()
        self.versions: set[tuple[str, str]] = set()  # each library's, in any trial that counts
        self.changed: set[str] = set()  # the inputs for which a stored trial no longer counts

    def stored(self, variant: Variant, seed: int) -> Trial | None:
        """The trial, if it is stored whole and everything that it read is unchanged."""
        changed = set()
        for trial in self.store.trials_of(variant.trial_id(seed)):
            if (trial.has_snapshots or not self._snapshots) and self.ledger.accepts(trial.inputs):
                self.versions.update(trial.versions.items())
                return trial
            changed.update(self.ledger.changed(trial.inputs))
        self.changed |= changed
        return None

    def _job(self, variant: Variant, seed: int) -> Job:
        release = settings.SEMANTICS_VERSION, FORMAT_VERSION
        label = f"{variant.label} with {name_of(variant.tuned)}" if variant.tuned else variant.label
        return Job(variant.trial_id(seed), label, seed, variant.settings, self._snapshots, release, self._run)

    def _local_workers(self, jobs_ahead: int) -> LocalWorkers:
        self._local = self._local or self.enter_context(closing(LocalWorkers(self._mailbox, self._on_advance)))
        self._local.grow_to(min(self._most_processes, jobs_ahead))
        return self._local

    def _workers(self, jobs_ahead: int) -> LocalWorkers | DaskWorkers:
        if self._client is None:
            return self._local_workers(jobs_ahead)
        if self._remote is None:
            client = (
                self.enter_context(closing(connect(self._client))) if isinstance(self._client, str) else self._client
            )
            self._remote = self.enter_context(closing(DaskWorkers(client, self._mailbox, self._on_advance)))
        return self._remote

    def _check_job(self, variant: Variant) -> Job:
        given = variant.settings
        env = fingerprint(given.model_dump(mode="json", include={"env", "env_kwargs", "wrappers", "max_episode_steps"}))
        is_first = env not in self._tried_envs
        self._tried_envs.add(env)
        return replace(self._job(variant, 0), tries_env=is_first and bool(given.env_kwargs or own_names(given)))

    def check(self, variants: Iterable[Variant], jobs_ahead: int) -> dict[str, Checked]:
        """Build each variant once, by its key. Bad input raises an InputError."""
        distinct = {each.key: each for each in variants}
        keys = {(job := self._check_job(each)).id: (key, job) for key, each in distinct.items()}
        jobs = [job for _, job in keys.values()]
        found: dict[str, Checked] = {}

        def collect(workers: LocalWorkers | DaskWorkers, chosen: list[Job]) -> None:
            for job, outcome in workers.map(worker.check, chosen):
                key = keys[job.id][0]
                self._refuse_other_inputs(outcome.inputs)
                if isinstance(outcome, Failure) and outcome.is_bad_input:
                    raise InputError(outcome.text)
                found[key] = Checked("unknown: the worker died") if isinstance(outcome, Failure) else outcome

        # Only this machine can tell which files a cluster must be sent.
        if self._client is not None and (own := [job for job in jobs if own_names(job.settings)]):
            self._workers(jobs_ahead)
            collect(self._local_workers(len(own)), own)
            self._send({name for each in found.values() for name in each.inputs})
        if jobs:
            collect(self._workers(jobs_ahead), jobs)
        return found

    def _send(self, names: Iterable[str]) -> bool:
        assert self._remote is not None
        if has_grown := self._bundle.add(names, self.ledger):
            self._remote.send(self._bundle)
        return has_grown

    def _refuse_other_inputs(self, inputs: Inputs) -> None:
        if changed := self.ledger.changed_since_read(inputs):
            if self._remote is not None:
                raise _lacking(changed)
            raise InputError(f"{describe(changed)}: changed during the run. Finished trials are kept. Run it again.")

    def train(self, work: Work, on_outcome: Callable[[Job, Failure | None], None]) -> None:
        def missing_jobs() -> Iterator[Job]:
            # A seed of each variant in turn: the time left is then steady, and an interrupted run has every variant.
            for seeds in zip_longest(*(seeds for _, seeds in work)):
                for (variant, _), seed in zip(work, seeds, strict=True):
                    # Another run may share the folder, and have stored it meanwhile.
                    if seed is not None and self.stored(variant, seed) is None:
                        yield replace(
                            self._job(variant, seed),
                            mailbox=self._workers(0).mailbox,
                            checkpoint_seconds=CHECKPOINT_SECONDS,
                        )

        count = sum(len(seeds) for _, seeds in work)
        jobs: Iterable[Job] = missing_jobs() if count else []
        while jobs:
            lacking, names = [], set[str]()
            for job, outcome in self._workers(count).map(worker.train, jobs):
                if self._remote is not None and (changed := self.ledger.changed(outcome.inputs)):
                    lacking.append(job)  # it needs a file that no check has read
                    names.update(changed)
                else:
                    self._keep(job, outcome)
                    on_outcome(job, outcome if isinstance(outcome, Failure) else None)
            if (jobs := lacking) and not self._send(names):
                raise _lacking(names)

    def _keep(self, job: Job, outcome: Trained | Failure) -> None:
        self._refuse_other_inputs(outcome.inputs)
        if isinstance(outcome, Failure):
            self.store.save_failure(job.id, outcome.text)
        else:
            self.ledger.accepts(outcome.inputs)
            self.versions.update(outcome.versions.items())
            self.store.save(outcome.id, outcome.data)
            self._mailbox.clear(job.id)


def _lacking(names: Iterable[str]) -> InputError:
    return InputError(
        f"scheduler: a worker does not have {describe(names)} as this machine has. Install the same packages on "
        "every worker, and name files by relative paths, so that they can be sent."
    )
