"""Run a grid: its search, if it has one, and then the trials that are reported."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from sb3_ablation.errors import InputError
from sb3_ablation.grids.loading import GivenGrid, Grid, load_grid
from sb3_ablation.grids.variants import Variant
from sb3_ablation.inputs.digests import describe
from sb3_ablation.results.cautions import version_cautions
from sb3_ablation.results.store import Store
from sb3_ablation.running.choosing import make_choices, refuse_unknown_score, scorer_of
from sb3_ablation.running.manifests import manifest_of
from sb3_ablation.running.recipes import store_recipe
from sb3_ablation.training.jobs import Failure, Job
from sb3_ablation.training.runner import Runner, Work

_LOGGER = logging.getLogger(__name__)


@dataclass(repr=False)
class RunSummary:
    grid: Grid
    folder: Path
    planned: int = 0  # the trials of the grid, or of its shard
    left: dict[str, list[int]] = field(default_factory=dict)  # the seeds that were not yet stored, by variant key
    awaiting: dict[int, int] = field(default_factory=dict)  # trials that wait for a choice, by the variant's place
    choices: dict[int, int] = field(default_factory=dict)  # the chosen candidate, by the variant's place
    paths: dict[str, str] = field(default_factory=dict)  # the driver and network, by variant key
    trained: int = 0
    failed: list[tuple[str, int, str]] = field(default_factory=list)  # variant, seed and traceback
    cautions: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        counts = f"planned: {self.planned:,}, trained now: {self.trained:,}, failed: {len(self.failed):,}"
        return f"<Run of {self.grid.name} in {self.folder}; trials {counts}>"

    @property
    def to_do(self) -> int:
        return sum(map(len, self.left.values())) + sum(self.awaiting.values())


class _Run:
    def __init__(
        self,
        grid: Grid,
        runner: Runner,
        shard: tuple[int, int],
        on_progress: Callable[[int, int], None],
        on_notice: Callable[[str], None],
    ) -> None:
        self._on_notice = on_notice
        self._grid, self._runner, self._shard, self._on_progress = grid, runner, shard, on_progress
        self.summary = RunSummary(grid, runner.store.folder)
        self._planned: dict[str, set[int]] = {}

    def _share(self, seeds: Sequence[int], place: int) -> Sequence[int]:
        """Dealt out in turn, so that each shard has its share of the slow variants."""
        index, count = self._shard
        return seeds[(index - 1 - place * len(seeds)) % count :: count]

    def _plan(self, variant: Variant, seeds: Sequence[int]) -> tuple[Variant, list[int]]:
        """A chosen setting can be the shared one, or another variant's, and is then planned once."""
        planned = self._planned.setdefault(variant.key, set())
        new = [seed for seed in seeds if seed not in planned]
        missing = [seed for seed in new if self._runner.stored(variant, seed) is None]
        planned.update(new)
        self.summary.planned += len(new)
        self.summary.left.setdefault(variant.key, []).extend(missing)
        return variant, missing

    def plan_first_stage(self) -> Work:
        """The search, and every variant at the grid's shared setting."""
        grid = self._grid
        for variant in grid.variants:
            refuse_unknown_score(grid, variant)
        searched = {each.key: each for variant in grid.variants for each in variant.candidates}.values()
        for candidate in searched:
            scorer_of(grid, candidate)  # it refuses a score that cannot be had
        work = [self._plan(each, self._share(grid.search_seeds, place)) for place, each in enumerate(searched)]
        for place, variant in enumerate(grid.variants):
            work.append(self._plan(variant, seeds := self._share(grid.seeds, place)))
            if variant.candidates:
                self.summary.awaiting[place] = len(seeds)
                self.summary.planned += len(seeds)
        return work

    def plan_chosen(self) -> Work:
        grid, summary = self._grid, self.summary
        summary.choices = make_choices(grid, self._runner.stored, self._runner.store.failed_ids())
        work = []
        for place, chosen in summary.choices.items():
            summary.planned -= summary.awaiting.pop(place)
            work.append(self._plan(grid.variants[place].candidates[chosen], self._share(grid.seeds, place)))
        return work

    def check(self, variants: list[Variant], jobs_ahead: int) -> None:
        checked, slow = self._runner.check(variants, jobs_ahead), dict[str, dict[str, None]]()
        for variant in variants:
            self.summary.paths[variant.key] = (found := checked[variant.key]).path
            self._grid.refuse_misfit(variant, found.returns, found.rewards)
            if found.slowness:
                slow.setdefault(found.slowness, {})[variant.label] = None
        for why, labels in slow.items():
            more = f" and {len(labels) - 3} more" * (len(labels) > 3)
            self._on_notice(f"Slow: {'; '.join(list(labels)[:3])}{more}: {why}.")

    def train(self, work: Work) -> None:
        summary, runner = self.summary, self._runner

        def on_outcome(job: Job, failure: Failure | None) -> None:
            if failure is None:
                summary.trained += 1
            else:
                summary.failed.append((job.label, job.seed, failure.text))
            self._on_progress(summary.trained + len(summary.failed), summary.to_do)

        inputs = dict(runner.ledger.present)
        runner.store.begin(manifest_of(self._grid, summary.choices, inputs))
        self._on_progress(summary.trained + len(summary.failed), summary.to_do)
        try:
            runner.train(work, on_outcome)
        finally:
            store_recipe(runner.store, self._grid, runner.ledger.counted)
        if inputs != runner.ledger.present:
            runner.store.begin(manifest_of(self._grid, summary.choices, runner.ledger.present))


def run_grid(
    grid: Grid | GivenGrid,
    out: str | PathLike[str] | None = None,
    *,
    jobs: int | None = None,
    client: Any = None,
    shard: tuple[int, int] = (1, 1),
    dry_run: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    on_advance: Callable[[float], None] = lambda running: None,
    on_notice: Callable[[str], None] = _LOGGER.warning,
) -> RunSummary:
    """Train the grid's missing trials into `out`, which is results/<grid> by default.

    :param jobs: the number of local processes; all cores by default.
    :param client: a Dask client, or a scheduler's address, to use in their place.
    :param shard: (I, N) trains the I-th of N equal parts.
    :param dry_run: check every variant and find its path, but train and write nothing.
    :param on_advance: is told, between calls of `on_progress`, how many trials the unfinished ones come to.
    :param on_notice: is told, before any training, which variants take a slow path. It goes to stderr by default.

    A failed trial is stored and listed in the summary. It raises nothing, and the next run retries it.
    """
    grid = grid if isinstance(grid, Grid) else load_grid(grid)
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs: should be at least 1 (got {jobs}).")
    if not 1 <= shard[0] <= shard[1]:
        raise InputError(f"shard: should be I/N with I from 1 to N (got {shard[0]}/{shard[1]}).")
    store = Store(Path("results", grid.name) if out is None else Path(out))
    store.refuse_to_hide()
    with Runner(store, grid.snapshots, jobs, client, on_advance) as runner:
        run = _Run(grid, runner, shard, on_progress, on_notice)
        summary, work = run.summary, run.plan_first_stage()
        if runner.changed:
            summary.cautions.append(
                f"Stored trials are kept apart, since their inputs have changed: {describe(runner.changed)}."
            )
        # A failed search run is tried again first, since the choice may change.
        is_searching = any(seeds for variant, seeds in work if variant.tuned)
        if not is_searching:
            work = [*work, *run.plan_chosen()]
        unchecked = [variant for variant, seeds in work if seeds or (dry_run and not variant.tuned)]
        run.check(unchecked, len(unchecked) if dry_run else summary.to_do)
        if not dry_run:
            run.train(work)
        if not dry_run and is_searching and (work := run.plan_chosen()):
            run.check([variant for variant, seeds in work if seeds and variant.key not in summary.paths], summary.to_do)
            run.train(work)
    summary.cautions += version_cautions(runner.versions)
    return summary
