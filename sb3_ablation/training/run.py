"""Run a grid."""

from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from sb3_ablation.errors import InputError
from sb3_ablation.grids.loading import Grid, load_grid
from sb3_ablation.inputs.digests import Inputs, describe
from sb3_ablation.results.cautions import version_cautions
from sb3_ablation.results.format import Manifest, VariantEntry
from sb3_ablation.results.store import Store
from sb3_ablation.training.jobs import Failure, Job
from sb3_ablation.training.runner import Runner


@dataclass
class RunSummary:
    grid: Grid
    folder: Path
    planned: int  # the trials of the grid, or of its shard
    left: dict[str, list[int]]  # the seeds that were not yet stored, by variant key
    paths: dict[str, str] = field(default_factory=dict)  # the driver and network, by variant key
    trained: int = 0
    failed: list[tuple[str, int, str]] = field(default_factory=list)  # variant, seed and traceback
    cautions: list[str] = field(default_factory=list)

    @property
    def to_do(self) -> int:
        return sum(map(len, self.left.values()))


def manifest_of(grid: Grid, inputs: Inputs | None = None) -> Manifest:
    entries = [
        VariantEntry(
            each.label,
            each.key,
            each.settings.model_dump(mode="json"),
            [(seed, each.trial_id(seed)) for seed in grid.seeds],
            each.cells,
            each.names,
            task=each.task,
            analysis=each.analysis,
        )
        for each in grid.variants
    ]
    analysis = grid.analysis.model_dump(exclude_none=True)
    return Manifest(grid.name, grid.description, grid.command, analysis, entries, inputs=dict(inputs or {}))


def _plan(grid: Grid, runner: Runner, shard: tuple[int, int]) -> RunSummary:
    index, count = shard
    if not 1 <= index <= count:
        raise InputError(f"shard: should be I/N with I from 1 to N (got {index}/{count}).")
    summary = RunSummary(grid, runner.store.folder, 0, {})
    for position, variant in enumerate(grid.variants):
        # Dealt out in turn, so that each shard has its share of the slow variants.
        seeds = grid.seeds[(index - 1 - position * len(grid.seeds)) % count :: count]
        summary.planned += len(seeds)
        summary.left[variant.key] = [seed for seed in seeds if runner.stored(variant, seed) is None]
    if runner.changed:
        summary.cautions.append(
            f"Stored trials are kept apart, since their inputs have changed: {describe(runner.changed)}."
        )
    return summary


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
    store.refuse_to_hide()
    with Runner(store, grid.snapshots, jobs, client) as runner:
        summary = _plan(grid, runner, shard)
        unchecked = [each for each in grid.variants if dry_run or summary.left[each.key]]
        checked = runner.check(unchecked, len(unchecked) if dry_run else summary.to_do)
        for variant in unchecked:
            summary.paths[variant.key] = (found := checked[variant.key]).path
            grid.refuse_misfit(variant, found.returns, found.rewards)
        if not dry_run:
            store.begin(manifest := manifest_of(grid, runner.ledger.present))

            def on_outcome(job: Job, failure: Failure | None) -> None:
                if failure is None:
                    summary.trained += 1
                else:
                    summary.failed.append((job.label, job.seed, failure.text))
                on_progress(summary.trained + len(summary.failed), summary.to_do)

            on_progress(0, summary.to_do)
            runner.train([(each, summary.left[each.key]) for each in grid.variants], on_outcome)
            if manifest.inputs != runner.ledger.present:
                store.begin(manifest_of(grid, runner.ledger.present))
    summary.cautions += version_cautions(runner.versions)
    return summary
