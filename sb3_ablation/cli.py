"""The command line: arguments only. Each command imports what it needs, so that the others start at once."""

import re
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import sb3_ablation
from sb3_ablation.errors import InputError, suggestion

app = typer.Typer(
    help="See what each of DQN's tricks really does. Start with: sb3-ablation run --grid quick",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"sb3-ablation {sb3_ablation.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _overrides(assignments: list[str]) -> dict[str, Any]:
    from sb3_ablation.yaml_files import parse_yaml

    overrides = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals or not value or key in overrides:
            raise InputError(f"--set {assignment}: write KEY=VALUE, once for each key, as in --set gamma=0.9.")
        overrides[key] = parse_yaml(value, f"--set {key}")
    return overrides


@app.command()
def run(
    grid: Annotated[str, Option(metavar="NAME|FILE", help="A built-in grid (see `grids`) or a YAML file.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The results folder.", show_default="results/<grid>")
    ] = None,
    seeds: Annotated[int | None, Option(metavar="N", help="Use the seeds 0 to N-1.")] = None,
    jobs: Annotated[int | None, Option(metavar="N", help="Worker processes.", show_default="all cores")] = None,
    assignments: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a setting.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what would run, and run nothing.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    shard: Annotated[str, Option(metavar="I/N", help="Run only the I-th of N equal parts.")] = "1/1",
) -> None:
    """Train the trials of a grid that are not stored yet."""
    from sb3_ablation.grids.loading import load_grid

    if not (part := re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard)):
        raise InputError(f"--shard: write I/N, as in 2/8 (got {shard}).")
    with _resumable():
        loaded = load_grid(grid, _overrides(assignments or []), seeds)

        from sb3_ablation import terminal
        from sb3_ablation.running.run import run_grid

        terminal.show_identical(loaded)
        with terminal.progress_bar() as listeners:
            parts = int(part[1]), int(part[2])
            summary = run_grid(loaded, out, jobs=jobs, client=scheduler, shard=parts, dry_run=dry_run, **listeners)
        (terminal.show_plan if dry_run else terminal.show_summary)(summary)
    raise typer.Exit(1 if summary.failed else 0)


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print(f"\nInterrupted. Finished trials are kept. To resume: {_this_command()}", file=sys.stderr)
        raise typer.Exit(130) from None
    except OSError as error:
        print(f"Error: {error}. Finished trials are kept. To resume: {_this_command()}", file=sys.stderr)
        raise typer.Exit(1) from None


def _this_command() -> str:
    return shlex.join(["sb3-ablation", *sys.argv[1:]])


@app.command()
def report(
    folders: Annotated[list[Path] | None, Argument(metavar="[DIR]...", help="Several are merged or compared.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The report's folder.", show_default="reports/<grid>")
    ] = None,
    width: Annotated[str, Option(metavar="LENGTH", help="Of the figures, as in 3.25in, 8.3cm or 234pt.")] = "9in",
    style: Annotated[
        Path | None, Option(metavar="FILE", help="Labels, order and colours.", show_default="DIR/style.yaml")
    ] = None,
    variant: Annotated[list[str] | None, Option(metavar="NAME", help="Keep this variant, arm or level.")] = None,
    env: Annotated[list[str] | None, Option(metavar="NAME", help="Keep this environment.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Score the runs as they stood after N steps.")] = None,
    episodes: Annotated[int | None, Option(metavar="N", help="The same, after N episodes.")] = None,
    reference: Annotated[str | None, Option(metavar="NAME", help="Compare with this variant, arm or level.")] = None,
    score: Annotated[
        str | None, Option(metavar="NAME", help="Lead with this score.", show_default="final_return")
    ] = None,
    margin: Annotated[float | None, Option(metavar="SIZE", help="The smallest difference that matters.")] = None,
) -> None:
    """Write a report as HTML and Markdown. With no folder, write one for each under results/."""
    from sb3_ablation.report.interface import analyse, inches
    from sb3_ablation.results.loading import folders_under, load_results

    length, groups = inches(width), [folders] if folders else [[folder] for folder in folders_under(Path("results"))]
    selected: dict[str, Any] = {"variants": variant, "envs": env, "steps": steps, "episodes": episodes}
    status = 0
    for group in groups:
        try:
            results = load_results(*group)
            analysis = analyse(results, **selected, reference=reference, score=score, margin=margin, style=style)
            page = analysis.write_report(out / group[0].name if out and len(groups) > 1 else out, length)
            print(*analysis.findings if len(groups) == 1 else (), f"Wrote {page}", sep="\n")
            for line in (*results.left_out(), *results.cautions()):
                print(line, file=sys.stderr)
        except InputError as error:  # one unreadable folder must not cost the others their reports
            print(f"Error: {error}", file=sys.stderr)
            status = 2
    raise typer.Exit(status)


@app.command()
def repeat(
    folder: Annotated[Path, Argument(metavar="DIR", help="A results folder. The code that it holds is run.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="For the new results.", show_default="DIR-repeat")] = None,
    seeds: Annotated[int | None, Option(metavar="N", help="Repeat only the first N seeds.")] = None,
    jobs: Annotated[int | None, Option(metavar="N", help="Worker processes.", show_default="all cores")] = None,
) -> None:
    """Train a folder's grid again with the modules stored in it, and say whether the numbers match."""
    from sb3_ablation import terminal
    from sb3_ablation.running import repeats

    with _resumable(), terminal.progress_bar() as listeners:
        found = repeats.repeat(folder, out, seeds=seeds, jobs=jobs, **listeners)
    print(found)
    raise typer.Exit(0 if found.matches else 1)


@app.command()
def export(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Results folders.")],
    tuning: Annotated[bool, Option("--tuning", help="The search's runs, in place of the reported ones.")] = False,
    shared: Annotated[bool, Option("--shared", help="A tuned grid's runs at its shared setting.")] = False,
) -> None:
    """Print CSV with one row per validation."""
    if tuning and shared:
        raise InputError("--tuning, --shared: give one of them.")

    from sb3_ablation.results.export import write_csv
    from sb3_ablation.results.loading import load_results

    results = load_results(*folders)
    write_csv(results, sys.stdout, "tuning" if tuning else "shared" if shared else "reported")
    for line in [*results.left_out(), *results.cautions()]:
        print(line, file=sys.stderr)


@app.command()
def grids(name: Annotated[str | None, Argument(help="Print this grid, to save and edit.")] = None) -> None:
    """List the built-in grids, or print one."""
    from sb3_ablation.grids.catalogue import BUILT_IN
    from sb3_ablation.yaml_files import read_mapping

    if name is None:
        for each, path in BUILT_IN.items():
            print(f"{each:16} {read_mapping(path)['description']}")
    elif name in BUILT_IN:
        print(BUILT_IN[name].read_text("utf-8"), end="")
    else:
        raise InputError(f"{name}: is not a built-in grid.{suggestion(name, BUILT_IN)}")


@app.command()
def import_zoo(
    folder: Annotated[Path, Argument(help="RL Zoo logs: one run, or a folder with many.")],
    out: Annotated[Path, Option(metavar="DIR", help="The results folder to write.")],
) -> None:
    """Read RL Zoo logs into results for `report` and `export`."""
    from sb3_ablation.zoo_logs import importing

    manifest = importing.import_zoo(folder, out)
    for note in manifest.notes:
        print(note)
    for variant in manifest.variants:
        print(f"Imported {variant.label} on {variant.settings['env']}: n = {len(variant.trials)}")
    print(f"Next: {shlex.join(['sb3-ablation', 'report', str(out)])}")


@app.command()
def play(
    folder: Annotated[Path, Argument(metavar="DIR", help="A results folder.")],
    variant: Annotated[str | None, Option(help="Its name in the report.", show_default="the first")] = None,
    seed: Annotated[int | None, Option(show_default="the first")] = None,
    env: Annotated[str | None, Option(show_default="the first")] = None,
    snapshot: Annotated[str, Option(metavar="best|final")] = "best",
    out: Annotated[Path | None, Option(metavar="FILE", help="The GIF.", show_default="under reports/<grid>")] = None,
) -> None:
    """Make a GIF of a saved agent with its Q-values, and maps of value and policy for two-dimensional states."""
    from sb3_ablation.play import play_trial

    for path in play_trial(folder, variant, seed, env, snapshot, out):
        print(f"Wrote {path}")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # unwind, which stops the workers
    try:
        app(prog_name="sb3-ablation")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
