"""Whole commands, as a user types them, with a warm compile cache."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.steps import Row

_ANALYSE = (
    "import sys, sb3_ablation; found = sb3_ablation.analyse(sys.argv[2]); found.findings, found.scores, found.effects"
)


class Cost(NamedTuple):
    seconds: float
    parent_megabytes: float
    worker_megabytes: float


def _cost(words: str, status: int = 0) -> Cost:
    """`analyse DIR` stands for a script that asks for the findings, the scores and the effects."""
    program = ["-c", _ANALYSE] if words.startswith("analyse") else ["-m", "sb3_ablation"]
    started, parent, worker = time.perf_counter(), 0, 0
    process = psutil.Popen(
        [sys.executable, *program, *words.split()], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=0.25)
            break
        with suppress(psutil.Error):
            parent = max(parent, process.memory_info().rss)
            worker = max([worker, *(child.memory_info().rss for child in process.children())])
    if process.returncode != status:
        sys.exit(f"sb3-ablation {words} ended with status {process.returncode}.")
    return Cost(time.perf_counter() - started, parent / 1e6, worker / 1e6)


def _row(what: str, words: str, repeats: int = 1, status: int = 0, against: Row | None = None) -> Row:
    """`{}` in the words is the number of the repeat."""
    costs = [_cost(words.format(repeat), status) for repeat in range(repeats)]
    seconds, parent, worker = (statistics.median(values) for values in zip(*costs, strict=True))
    ratio = f"{seconds / float(against['Seconds']):.2f} times the row above" if against else ""
    return {
        "Command": what,
        "Seconds": f"{seconds:.2f}",
        "Parent, MB": f"{parent:.0f}" if parent else "",
        "Worker, MB": f"{worker:.0f}" if worker else "",
        "Ratio": ratio,
    }


def _write_zoo_logs(root: Path, runs: int, episodes: int = 2000) -> None:
    for seed in range(runs):
        (folder := root / f"CartPole-v1_{seed}" / "CartPole-v1").mkdir(parents=True)
        (folder / "args.yml").write_text(f"{{algo: dqn, env: CartPole-v1, seed: {seed}}}")
        (folder / "config.yml").write_text(f"{{n_timesteps: {20 * episodes}}}")
        (folder.parent / "0.monitor.csv").write_text(
            "#{}\nr,l,t\n" + "".join(f"20.0,20,{index}\n" for index in range(episodes))
        )
        returns = np.full((20, 5), 20.0)
        np.savez(
            folder.parent / "evaluations.npz",
            timesteps=episodes * np.arange(1, 21),
            results=returns,
            ep_lengths=returns,
        )


def commands() -> Iterator[Row]:
    stored = Path("results").resolve()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        _cost("run --grid quick")
        yield _row("--help", "--help", 5)
        yield _row("grids", "grids", 5)
        yield _row("a mistyped key", "run --grid default --set gama=1", 5, status=2)
        yield (ours := _row("run, the default grid", "run --grid default --out small{}", 3))
        yield _row("the same on stock SB3", "run --grid default --set engine=sb3 --out stock", against=ours)
        yield _row(
            "the default grid, validating at every episode", "run --grid default --set validation.every=1 --out dense"
        )
        yield (two := _row("run, 1,000 trials, two workers", "run --grid default --seeds 100 --jobs 2 --out two"))
        yield _row("the same on one worker", "run --grid default --seeds 100 --jobs 1 --out one", against=two)
        yield _row("run, 10,000 trials", "run --grid default --seeds 1000 --out large")
        yield _row("the same with nothing left to do", "run --grid default --seeds 1000 --out large")
        for trials, folder in (("100", "small0"), ("10,000", "large")):
            yield _row(f"report, {trials} trials", f"report {folder}")
            yield _row(f"analyse, {trials} trials", f"analyse {folder}")
            yield _row(f"export, {trials} trials", f"export {folder}")
        for name in ("fair", "rainbow-factorial", "minatar"):  # too slow to train here, so only if they are stored
            if (stored / name).is_dir():
                Path(name).symlink_to(stored / name)
                yield _row(f"report, {name}", f"report {name}")
                yield _row(f"analyse, {name}", f"analyse {name}")
        for runs in (10, 1000):
            _write_zoo_logs(Path(f"logs{runs}"), runs)
            yield _row(f"import-zoo, {runs:,} runs without weights", f"import-zoo logs{runs} --out imported{runs}")
