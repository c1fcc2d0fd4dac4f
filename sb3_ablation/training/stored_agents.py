"""Rebuild an agent that a trial stored."""

import sys
from contextlib import suppress
from importlib.util import cache_from_source
from os import PathLike
from pathlib import Path
from typing import Literal

import psutil
from stable_baselines3 import DQN

from sb3_ablation.agent import wrapper_state
from sb3_ablation.agent.randomness import private_randomness
from sb3_ablation.envs.making import find_spec, import_registering
from sb3_ablation.errors import InputError
from sb3_ablation.grids.named_code import own_names
from sb3_ablation.inputs.digests import describe
from sb3_ablation.inputs.ledger import Ledger
from sb3_ablation.inputs.places import own_file_of
from sb3_ablation.results.format import Snapshot, Trial, read_snapshot
from sb3_ablation.results.loading import Results, load_results
from sb3_ablation.settings import TrialSettings
from sb3_ablation.training.models import build_model, seeded_env, set_weights


def _import_as_trained(trial: Trial, settings: TrialSettings) -> None:
    """The files are as they were. What this process has loaded may be older, or another module's environment."""
    if changed := Ledger().changed(trial.inputs):
        raise InputError(
            f"{describe(changed)}: has changed since this agent was trained, or cannot be found from this folder. "
            "Restore it, or run the grid again."
        )
    names = [name.split(":")[1] for name in trial.inputs if name.startswith("module:")]
    loaded = {name: file for name in names if (file := own_file_of(sys.modules.get(name))) and file.is_file()}
    is_stale = any(file.stat().st_ctime > psutil.Process().create_time() for file in loaded.values())
    if not is_stale and settings.env.partition(":")[0] in loaded:
        entry = find_spec(settings.env).entry_point
        home = entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")
        is_stale = home not in names and own_file_of(sys.modules.get(home)) is not None
    for name, file in loaded.items() if is_stale else ():
        del sys.modules[name]
        with suppress(OSError):  # Python's bytecode would miss an edit that kept the file's size and second
            Path(cache_from_source(str(file))).unlink()
    with private_randomness(0):
        for name in own_names(settings):
            import_registering(name)


def stored_agent(
    results: Results, variant: str | None, seed: int | None, snapshot: str, env: str | None
) -> tuple[DQN, Snapshot]:
    if snapshot not in ("best", "final"):
        raise InputError(f"snapshot: should be 'best' or 'final' (got {snapshot!r}).")
    runs, trial = results.find(variant, seed, env)
    if not trial.has_snapshots:
        why = "it was imported from the RL Zoo" if runs.entry.imported else "its grid has snapshots off"
        raise InputError(f"snapshot: {runs.label} has no stored weights, because {why}.")
    settings, stored = TrialSettings.parse(trial.settings), read_snapshot(results.files[trial.id], snapshot)
    _import_as_trained(trial, settings)
    wrapper_state.restore(stage := seeded_env(settings, trial.seed), stored.wrapper_state)
    model = build_model(settings, stage, trial.seed)
    set_weights(model, stored.weights)
    model.exploration_rate = settings.validation.epsilon
    return model, stored


def load_model(
    results: Results | str | PathLike[str],
    variant: str | None = None,
    seed: int | None = None,
    snapshot: Literal["best", "final"] = "best",
    env: str | None = None,
) -> DQN:
    """Rebuild a stored agent as an SB3 model. The first variant, seed and environment are the default.

    It imports the modules that the trial's settings name, and refuses if they have changed. `model.get_env()` has the
    trial's task, and its wrappers' state. The optimiser and the buffer start empty.
    """
    return stored_agent(
        results if isinstance(results, Results) else load_results(results), variant, seed, snapshot, env
    )[0]
