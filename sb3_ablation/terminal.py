"""What `run` prints."""

import math
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import yaml
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from sb3_ablation.analysis.bootstrap import iqm
from sb3_ablation.analysis.numbers import show_number
from sb3_ablation.analysis.scores import final_return, peak_q
from sb3_ablation.grids.loading import Grid
from sb3_ablation.grids.variants import Variant, name_of
from sb3_ablation.inputs.ledger import Ledger
from sb3_ablation.report.document import listed
from sb3_ablation.results.format import VariantEntry
from sb3_ablation.results.store import Store
from sb3_ablation.running.manifests import manifest_of
from sb3_ablation.running.run import RunSummary

_MOST_LINES = 60


@contextmanager
def progress_bar() -> Iterator[dict[str, Any]]:
    """A bar on a terminal, and a line for each tenth of the work in a log file. It gives `run_grid`'s arguments."""
    console = Console(stderr=True)
    columns = (
        "Trials",
        BarColumn(),
        "{task.fields[done]}/{task.total}",
        TaskProgressColumn(),
        TimeRemainingColumn(),
        "left",
    )
    bar = Progress(*columns, console=console, speed_estimate_period=math.inf)
    task = bar.add_task("", total=0, done=0)
    state = bar.tasks[0]

    def show(completed: float) -> None:
        before, total = state.completed, state.total or 0
        bar.update(task, completed=max(completed, before))
        if console.is_terminal and total:
            bar.start()
        elif total and 10 * state.completed // total > 10 * before // total:
            left = f"about {state.time_remaining or 0:.0f} s left"
            print(f"{state.fields['done']}/{total} trials, {state.percentage:.0f}%, {left}", file=sys.stderr)

    def on_progress(done: int, total: int) -> None:
        bar.update(task, total=total, done=done)
        show(done)

    try:
        yield {"on_progress": on_progress, "on_advance": lambda running: show(state.fields["done"] + running)}
    finally:
        if bar.live.is_started:
            bar.stop()


def show_identical(grid: Grid) -> None:
    for variant in grid.variants:
        if len(variant.names) > 1:
            print(f"Identical on {variant.task}, so run once: {'; '.join(variant.names)}")


def _cost(variants: Iterable[tuple[Variant, int]]) -> str:
    """Of so many trials of each variant."""
    totals = Counter[str]()
    for variant, trials in variants:
        totals.update(
            trials=trials,
            steps=trials * (variant.settings.steps or 0),
            episodes=trials * (variant.settings.episodes or 0),
        )
    return ", ".join(f"{count:,} {unit}" for unit, count in totals.items() if count or unit == "trials")


def _show_stages(grid: Grid) -> None:
    searched = {each.key: each for variant in grid.variants for each in variant.candidates}.values()
    tuned = [(each, len(grid.seeds)) for each in grid.variants if each.candidates]
    print(f"The search: {_cost((each, len(grid.search_seeds)) for each in searched)}.")
    print(f"At the shared setting: {_cost((each, len(grid.seeds)) for each in grid.variants)}.")
    print(f"At the chosen settings, at most: {_cost(tuned)}.")


def show_plan(summary: RunSummary) -> None:
    searched = set(summary.grid.search_seeds)
    for variant in summary.grid.variants:
        settings, lag = variant.settings, variant.settings.agent.target_lag_updates
        lag_text = (
            "set by episode lengths" if lag is None else f"{lag:g}" + (" (no target network)" if lag == 1 else "")
        )
        if settings.agent.tau != 1 and settings.agent.bootstrap != "online":
            lag_text = f"{lag or 'some'} between Polyak steps of {settings.agent.tau}"
        resolved = yaml.safe_dump(
            settings.model_dump(mode="json"), default_flow_style=True, sort_keys=False, allow_unicode=True, width=110
        )
        print(f"{variant.label} on {variant.task}")
        print(f"  trials left: {sum(seed not in searched for seed in summary.left[variant.key])}")
        if variant.candidates:
            distinct = {each.key: name_of(each.tuned) for each in reversed(variant.candidates)}
            left = sum(seed in searched for key in distinct for seed in summary.left[key])
            print(f"  search: {len(distinct)} candidates on {len(searched)} seeds, with {left} trials left")
            print(f"  candidates: {listed(list(distinct.values())[::-1])}")
        print(f"  path: {summary.paths[variant.key]}")
        print(f"  target lag in updates: {lag_text}")
        print("  settings:", resolved.replace("\n", "\n    ").rstrip())
    if searched:
        _show_stages(summary.grid)
    print(
        *summary.cautions, f"{summary.to_do} of {summary.planned} trials are left to run in {summary.folder}.", sep="\n"
    )


def _scores(store: Store, ledger: Ledger, variant: VariantEntry) -> np.ndarray:
    """A trial at a time, so that memory stays flat."""
    trials = (
        next((each for each in store.trials_of(planned) if ledger.accepts(each.inputs)), None)
        for _, planned in variant.trials
    )
    return np.array([(final_return(trial), peak_q(trial)) for trial in trials if trial is not None])


def show_summary(summary: RunSummary) -> None:
    store, ledger = Store(summary.folder), Ledger()
    variants = manifest_of(summary.grid, summary.choices).variants
    is_tuned = bool(summary.grid.search_seeds)
    names = (Column(name, overflow="fold") for name in ("Environment", "Variant", *["Chosen"] * is_tuned))
    table = Table(*names, *(Column(name, justify="right") for name in ("n", "Final return", "Peak Q")), box=None)
    for variant in variants[:_MOST_LINES]:
        scores = _scores(store, ledger, variant)
        cells = map(show_number, iqm(scores.T)) if len(scores) else ()
        chosen = [Text(name_of(variant.tuned) if variant.tuned else "")] * is_tuned
        table.add_row(Text(variant.task), Text(variant.label), *chosen, str(len(scores)), *cells)
    Console(width=None if sys.stdout.isatty() else 200).print(table)
    more = len(variants) - _MOST_LINES
    print("Scores are interquartile means over seeds." + (f" The report has {more} more variants." if more > 0 else ""))
    for label, seed, traceback in summary.failed[:_MOST_LINES]:
        print(f"Failed: {label}, seed {seed}: {traceback.strip().splitlines()[-1]}", file=sys.stderr)
    for line in summary.cautions:
        print(line)
    stored = summary.planned - summary.trained - len(summary.failed) - sum(summary.awaiting.values())
    if summary.awaiting:
        print(
            f"{len(summary.awaiting)} variants have no setting yet, since their search is incomplete or failed "
            "throughout. When every shard has finished, run each again."
        )
    print(
        f"Trials: {summary.trained} trained, {stored} already stored, {len(summary.failed)} failed. Results are in "
        f"{summary.folder}."
    )
    if summary.failed:
        print(f"The tracebacks are in {summary.folder / 'failures'}. The same command retries these trials.")
    print(f"Next: {shlex.join(['sb3-ablation', 'report', str(summary.folder)])}")
