"""What has changed since the trials were trained: the user's code and files, and the libraries."""

from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata

from sb3_ablation.inputs.digests import MISSING, describe, library_versions
from sb3_ablation.inputs.ledger import Ledger
from sb3_ablation.results.format import Trial


def version_cautions(stored: Iterable[tuple[str, str]]) -> list[str]:
    """`stored` holds each library with each version that a trial has of it."""
    versions: dict[str, list[str]] = {}
    for library, version in sorted(set(stored)):
        versions.setdefault(library, []).append(version)
    mixed = [f"{library} {' and '.join(each)}" for library, each in versions.items() if len(each) > 1]
    others = []
    for library, each in versions.items():
        with suppress(metadata.PackageNotFoundError):
            if (installed := library_versions().get(library) or metadata.version(library)) not in each:
                others.append(f"{library} {' and '.join(each)} (now {installed})")
    return [
        *[f"The trials come from different library versions: {'; '.join(mixed)}."] * bool(mixed),
        *[f"The trials were trained with other library versions than are installed: {'; '.join(others)}."]
        * bool(others),
    ]


def cautions(trials: list[Trial], has_recipe: bool) -> list[str]:
    ledger = Ledger()
    changed = {name for trial in trials for name in ledger.changed(trial.inputs)}
    gone = {name for name in changed if ledger.present[name] == MISSING}
    lines = []
    if changed - gone:
        lines.append(f"The code or data has changed since the run: {describe(changed - gone)}. Run the grid again.")
    if gone:
        lines.append(
            f"The code or data has changed or moved since the run: {describe(gone)} cannot be found from here."
            + " `sb3-ablation repeat` runs the folder's own copy of the modules." * has_recipe
        )
    return lines + version_cautions({pair for trial in trials for pair in trial.versions.items()})
