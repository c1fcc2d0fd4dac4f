"""Microseconds per environment step, each contestant in a process of its own on one core."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import psutil

from benchmarks.workloads import CONVOLUTIONS, LATE, QUANTILES, RAINBOW, RAINBOW_DQN, SWITCHES, UNTUNED, S, Workload

Row = dict[str, str]
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
# A contestant has learned if its first state's Q is this close to the value that follows from the rewards.
Q_TOLERANCE = 0.3
LONGEST_STOCK_RUN = 30_000  # steps; its time per step does not depend on the length


def _run(python: str, module: str, arguments: dict[str, Any], **variables: str) -> dict[str, Any]:
    command = [python, "-m", f"benchmarks.{module}", json.dumps(arguments)]
    with psutil.Popen(command, stdout=subprocess.PIPE, env=os.environ | _ONE_THREAD | variables) as process:
        if hasattr(psutil.Process, "cpu_affinity"):  # macOS has none
            process.cpu_affinity(process.cpu_affinity()[-1:])
        output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"{module} failed.")
    return json.loads(output)


def _time(workload: Workload, repeats: int = 5, **variables: str) -> dict[str, Any]:
    arguments = {
        "settings": workload.settings,
        "callback": workload.callback,
        "n_envs": workload.n_envs,
        "repeats": repeats,
        "untimed_steps": workload.untimed_steps,
    }
    return _run(sys.executable, "time_sb3", arguments, **variables)


def _for_stock(workload: Workload) -> dict[str, Any]:
    """Stock SB3 takes another optimiser only through the policy, and has no delay of epsilon."""
    name = {"sgd": "SGD", "rmsprop": "RMSprop"}.get(workload.settings["agent"]["optimizer"])
    through_policy = {"optimizer": "adam", "policy_kwargs.optimizer_class": f"torch.optim.{name}"} if name else {}
    return through_policy | {"exploration_delay_steps": 0}


def _time_stock(workload: Workload) -> dict[str, Any]:
    steps = workload.settings["steps"]
    steps = min(steps, workload.untimed_steps + 500) if workload.untimed_steps else steps
    stock = workload.changed(engine="sb3", steps=steps if steps <= LONGEST_STOCK_RUN else 5000, **_for_stock(workload))
    return _time(stock, repeats=3)


def _learning(workload: Workload, found: dict[str, Any], ours: dict[str, Any]) -> str:
    """Stops the benchmark if a contestant did other work, or did not learn."""
    expected = workload.expected_q
    wrong_q = expected is not None and not abs(found["q"] / expected - 1) < Q_TOLERANCE
    if wrong_q or not abs(found["updates_per_step"] / ours["updates_per_step"] - 1) < 0.05:
        sys.exit(f"A contestant did not learn what it should. Expected Q: {expected}. Found: {found}")
    return f"{found['q']:.1f}" + ("" if expected is None else f" of {expected:.1f}")


def against_peers(workloads: Mapping[str, Workload], jax_python: str | None) -> Iterator[Row]:
    for name, workload in workloads.items():
        with tempfile.TemporaryDirectory() as empty_cache:  # once, to show the first compile
            ours = _time(workload, **{"SB3_ABLATION_CACHE": empty_cache} if name == "S" else {})  # type: ignore[arg-type]
        contestants = {f"ours ({ours['path']})": ours}
        if workload.settings["steps"] <= LONGEST_STOCK_RUN:
            contestants["SB3"] = _time_stock(workload)
        peers = ("rejax", "time_jax", workload.jax_seeds), ("whole JAX", "time_whole_jax", workload.whole_jax_seeds)
        for peer, module, counts in peers if jax_python else ():
            for seeds in counts:
                arguments = {"settings": workload.settings, "seeds": seeds, "repeats": 3}
                contestants[f"{peer}, seeds: {seeds}"] = _run(str(jax_python), module, arguments)
        for who, found in contestants.items():
            yield {
                "Work": name,
                "Contestant": who,
                "us a step": f"{found['microseconds']:,.2f}",
                "Times ours": f"{found['microseconds'] / ours['microseconds']:,.2f}",
                "Start-up, s": f"{found['startup']:.1f}",
                "Compile or load, s": f"{found['compile']:.1f}",
                "Q": _learning(workload, found, ours),
                "Greedy return": f"{found['return']:.0f}" if "return" in found else "",
            }


def late() -> Iterator[Row]:
    """Denormal numbers in the optimiser's state would slow the end of a run."""
    for name, workload in LATE.items():
        early = _time(workload.changed(steps=workload.untimed_steps + 20_000), repeats=1)
        last = _time(replace(workload, untimed_steps=workload.settings["steps"] - 20_000), repeats=1)
        yield {
            "Work": name,
            "First steps, us": f"{early['microseconds']:.1f}",
            "Last steps, us": f"{last['microseconds']:.1f}",
        }


def rainbow() -> Iterator[Row]:
    pairs = {
        "QR-DQN, beside sb3-contrib's": (_time(QUANTILES), _time_stock(QUANTILES)),
        "Plain DQN, beside full Rainbow": (_time(RAINBOW_DQN, repeats=3), _time(RAINBOW, repeats=3)),
    }
    for name, (first, second) in pairs.items():
        _learning(QUANTILES, second, first)
        times = first["microseconds"], second["microseconds"]
        yield {
            "Work": name,
            "First, us": f"{times[0]:,.1f}",
            "Second, us": f"{times[1]:,.1f}",
            "Ratio": f"{times[1] / times[0]:.1f}",
        }


def switches() -> Iterator[Row]:
    plain = _time(S)["microseconds"]
    for name, changes in SWITCHES.items():
        found = _time(S.changed(**changes))
        yield {
            "S with": name,
            "Path": found["path"],
            "us a step": f"{found['microseconds']:.2f}",
            "Times S": f"{found['microseconds'] / plain:.2f}",
        }


def untuned() -> Iterator[Row]:
    for name, workload in UNTUNED.items():
        ours = _time(workload, repeats=3)["microseconds"]
        stock = _time_stock(workload)["microseconds"]
        yield {
            "S with": name,
            "Ours, us": f"{ours:,.1f}",
            "SB3, us": f"{stock:,.0f}",
            "Times ours": f"{stock / ours:,.1f}",
        }


def on_gpu(jax_python: str | None) -> Iterator[Row]:
    """`jax_python` needs a CUDA build of JAX."""
    for name in ("M", "Two convolutions on dense input"):
        workload = CONVOLUTIONS[name]
        found = {
            "ours, compiled, on one core": _time(workload, 3),
            "ours on the GPU": _time(workload.changed(device="cuda"), 1),
            "SB3 on the GPU": _time_stock(workload.changed(device="cuda")),
        }
        for seeds in (1, 16, 256) if jax_python and workload.whole_jax_seeds else ():
            arguments = {"settings": workload.settings, "seeds": seeds, "repeats": 3}
            peer = _run(str(jax_python), "time_whole_jax", arguments, JAX_PLATFORMS="cuda")
            found[f"whole JAX on the GPU, seeds: {seeds}"] = peer
        for who, each in found.items():
            yield {"Work": name, "Contestant": who, "us a step": f"{each['microseconds']:,.2f}"}
