"""Run a grid: the work is what is planned minus what is stored."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

from loky import cpu_count

from sb3_ablation import settings
from sb3_ablation.errors import InputError
from sb3_ablation.grids.expansion import Variant
from sb3_ablation.grids.loading import Grid, load_grid
from sb3_ablation.results.format import Manifest, VariantEntry
from sb3_ablation.results.store import Store
from sb3_ablation.training import jobs as work
from sb3_ablation.training.cluster import DaskWorkers, connect
from sb3_ablation.training.jobs import Failure, Job
from sb3_ablation.training.local import LocalWorkers


@dataclass
class RunSummary:
    grid: Grid
    folder: Path
    planned: int  # the trials of the grid, or of its shard
    left: dict[str, list[int]]  # the seeds that were not yet stored, by variant key
    paths: dict[str, str] = field(default_factory=dict)  # the driver and network, by variant key
    trained: int = 0
    failed: list[tuple[str, int, str]] = field(default_factory=list)  # variant, seed and traceback

    @property
    def to_do(self) -> int:
        return sum(map(len, self.left.values()))


def manifest_of(grid: Grid) -> Manifest:
    entries = [
        VariantEntry(
            each.label,
            each.key,
            each.settings.model_dump(mode="json"),
            [(seed, each.trial_id(seed)) for seed in grid.seeds],
            each.cells,
            each.names,
        )
        for each in grid.variants
    ]
    return Manifest(grid.name, grid.description, grid.command, grid.analysis.model_dump(exclude_none=True), entries)


def _plan(grid: Grid, store: Store, shard: tuple[int, int]) -> RunSummary:
    index, count = shard
    if not 1 <= index <= count:
        raise InputError(f"shard: should be I/N with I from 1 to N (got {index}/{count}).")
    store.refuse_newer_format()
    summary = RunSummary(grid, store.folder, 0, {})
    for position, variant in enumerate(grid.variants):
        # Dealt out in turn, so that each shard has its share of the slow variants.
        seeds = grid.seeds[(index - 1 - position * len(grid.seeds)) % count :: count]
        summary.planned += len(seeds)
        summary.left[variant.key] = [
            seed for seed in seeds if not store.is_done(variant.trial_id(seed), grid.snapshots)
        ]
    return summary


def _job(grid: Grid, variant: Variant, seed: int) -> Job:
    trial_id = variant.trial_id(seed)
    return Job(
        trial_id, variant.label, seed, variant.settings, variant.sources, grid.snapshots, settings.SEMANTICS_VERSION
    )


def run_grid(
    grid: Grid | str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    jobs: int | None = None,
    client: Any = None,
    shard: tuple[int, int] = (1, 1),
    dry_run: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> RunSummary:
    """Train the grid's missing trials into `out`, which is results/<grid> by default.

    :param jobs: the number of local processes; all cores by default.
    :param client: a Dask client, or a scheduler's address, to use in their place.
    :param shard: (I, N) trains the I-th of N equal parts.
    :param dry_run: check every variant and find its path, but train and write nothing.

    A failed trial is stored and listed in the summary. It raises nothing, and the next run retries it.
    """
    grid = grid if isinstance(grid, Grid) else load_grid(grid)
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs: should be at least 1 (got {jobs}).")
    store = Store(Path("results", grid.name) if out is None else Path(out))
    summary = _plan(grid, store, shard)

    def missing_jobs() -> Iterator[Job]:
        # A seed of each variant in turn: the time left is then steady, and an interrupted run has every variant.
        for seeds in zip_longest(*(summary.left[each.key] for each in grid.variants)):
            for variant, seed in zip(grid.variants, seeds, strict=True):
                # Another run may share the folder, and have stored it meanwhile.
                if seed is not None and not store.is_done(variant.trial_id(seed), grid.snapshots):
                    yield _job(grid, variant, seed)

    with ExitStack() as stack:
        if isinstance(client, str):
            client = stack.enter_context(closing(connect(client)))
        processes = min(jobs or cpu_count(), len(grid.variants) if dry_run else summary.to_do)
        workers = LocalWorkers(processes) if client is None else DaskWorkers(client)
        stack.callback(workers.close)

        keys = {each.trial_id(0): each.key for each in grid.variants}
        checks = (_job(grid, each, 0) for each in grid.variants if dry_run or summary.left[each.key])
        for job, outcome in workers.map(work.check, checks):
            if isinstance(outcome, Failure) and outcome.is_bad_input:
                raise InputError(outcome.text)
            summary.paths[keys[job.id]] = "unknown: the worker died" if isinstance(outcome, Failure) else outcome
        if dry_run:
            return summary

        store.begin(manifest_of(grid))
        total = summary.to_do
        on_progress(0, total)
        for job, outcome in workers.map(work.train, missing_jobs()):
            if isinstance(outcome, Failure):
                store.save_failure(job.id, outcome.text)
                summary.failed.append((job.label, job.seed, outcome.text))
            else:
                store.save(job.id, outcome)
                summary.trained += 1
            on_progress(summary.trained + len(summary.failed), total)
    return summary
