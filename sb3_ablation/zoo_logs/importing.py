"""Turn RL Zoo logs into results."""

import hashlib
import shlex
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ablation.errors import InputError
from sb3_ablation.grids.variants import digest, short_name
from sb3_ablation.plain_data import show
from sb3_ablation.results.format import Manifest, Trial, VariantEntry, as_records, encode_trial
from sb3_ablation.results.store import Store
from sb3_ablation.zoo_logs.reading import ZooRun, find_runs, read_run


def _evaluations(run: ZooRun) -> np.ndarray:
    names = {"final": f"{next(run.folder.glob('*/args.yml')).parent.name}.zip", "best": "best_model.zip"}
    if files := {which: run.folder / name for which, name in names.items() if (run.folder / name).is_file()}:
        from sb3_ablation.zoo_logs.agents import measure_agents  # torch is slow to import, and logs alone need none

        try:
            return measure_agents(run, files)
        except Exception as error:  # a stranger's archive can fail in any way, and its logs are still of use
            run.notes.append(f"its Q-values were not measured: {str(error).partition(chr(10))[0][:200]}")
    else:
        run.notes.append("has no saved agent, so no Q-values")
    return as_records([])


def _trial(run: ZooRun, trial_id: str, label: str) -> Trial:
    steps = max(int(records["step"][-1]) for records in (run.training, run.validations) if len(records))
    totals = {"episodes": len(run.training), "steps": steps}
    if steps < 0.9 * run.settings["steps"]:
        run.notes.append(f"its logs end at step {steps:,} of {run.settings['steps']:,}; it is kept")
    return Trial(
        trial_id, run.seed, label, run.settings, {}, "RL Zoo", totals, run.validations, run.training, _evaluations(run)
    )


def _labels(groups: dict[str, dict[str, ZooRun]]) -> dict[str, str]:
    """Name each group by the settings in which it differs from the others on its environment."""
    flat: dict[str, dict[str, Any]] = {}
    for key, runs in groups.items():
        settings = dict(next(iter(runs.values())).settings)
        flat[key] = settings.pop("agent") | settings
    labels = {}
    for key, own in flat.items():
        rivals = [other for other in flat.values() if other["env"] == own["env"]]
        names = sorted(
            {name for other in rivals for name in other if any(each.get(name) != other[name] for each in rivals)}
        )
        labels[key] = ", ".join(
            [
                "imported DQN",
                *(f"{short_name(name.removeprefix('zoo.'))}={show(own.get(name, 'default'))}" for name in names),
            ]
        )
    return labels


def import_zoo(folder: str | PathLike[str], out: str | PathLike[str]) -> Manifest:
    """Import every DQN run under `folder`, grouped by its settings. The manifest's notes say what was left out."""
    root, store = Path(folder), Store(Path(out))
    command = shlex.join(["sb3-ablation", "import-zoo", root.as_posix()])
    store.refuse_to_hide(command)
    groups: dict[str, dict[str, ZooRun]] = {}
    notes = []

    def name(path: Path) -> str:
        return path.relative_to(root).as_posix() if root in path.parents else path.resolve().name

    for path in find_runs(root):
        try:
            run = read_run(path)
        except (InputError, OSError) as error:
            notes.append(f"{name(path)} is left out: {str(error).replace(str(path), '.').rstrip('.')}.")
            continue
        key = digest(["RL Zoo", run.settings])
        content = hashlib.sha256(run.training.tobytes() + run.validations.tobytes()).hexdigest()
        group = groups.setdefault(key, {})
        if twin := next((each for each in group.values() if each.seed == run.seed), None):
            run.notes.append(
                f"repeats the seed of {name(twin.folder)} with other results; both are kept, but they are not "
                "independent"
            )
        if (first := group.setdefault(digest([key, run.seed, content]), run)) is not run:
            notes.append(f"{name(path)} is left out: it has the settings, seed and results of {name(first.folder)}.")
    if not groups:
        why = " ".join(notes[:5]) or "A run is a folder such as dqn/CartPole-v1_1, with CartPole-v1/args.yml inside."
        raise InputError(f"{root}: holds no usable DQN run. {why}")

    entries, trials = [], []
    for key, label in _labels(groups).items():
        own = [_trial(run, trial_id, label) for trial_id, run in groups[key].items()]
        entries.append(
            VariantEntry(
                label, key, own[0].settings, [(each.seed, each.id) for each in own], names=[label], imported=True
            )
        )
        notes += [f"{name(run.folder)}: {note}." for run in groups[key].values() for note in run.notes]
        trials += own
    manifest = Manifest(store.folder.resolve().name, "DQN runs imported from RL Zoo logs.", command, {}, entries, notes)
    store.begin(manifest)
    for trial in trials:
        store.save(trial.id, encode_trial(trial, {}))
    return manifest
