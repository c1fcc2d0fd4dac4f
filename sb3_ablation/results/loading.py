"""Read one or more results folders into memory."""

from collections import Counter
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sb3_ablation.errors import InputError, suggestion
from sb3_ablation.results.format import Damaged, Manifest, Trial, VariantEntry
from sb3_ablation.results.store import MANIFEST, Store

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False)
class VariantRuns:
    """One variant on one environment, with its finished trials in the order of their seeds."""

    label: str
    entry: VariantEntry
    source: int  # the index of the first folder that holds it
    cells: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # those that it fills in each folder's grid
    trials: list[Trial] = field(default_factory=list)
    missing: list[int] = field(default_factory=list)  # seeds
    failed: dict[int, str] = field(default_factory=dict)  # the traceback, by seed

    @property
    def settings(self) -> dict[str, Any]:
        return self.entry.settings

    @property
    def agent(self) -> dict[str, Any]:
        return self.entry.settings["agent"]

    @property
    def env(self) -> str:
        return self.entry.settings["env"]


@dataclass
class Results:
    folders: list[Path]
    manifests: list[Manifest]
    variants: list[VariantRuns]
    superseded: list[str]  # a line per group of stored trials that no latest grid covers
    files: dict[str, Path]  # by trial id

    @property
    def name(self) -> str:
        """The grid's name. Under results/ it is the folder's, since several there can hold one grid."""
        pairs = zip(self.folders, self.manifests, strict=True)
        return "+".join(
            dict.fromkeys(folder.name if folder.parent.name == "results" else grid.name for folder, grid in pairs)
        )[:100]

    def left_out(self) -> list[str]:
        """A line for each group of trials that is missing, failed or superseded."""
        lines = [
            f"{state}: {each.label} on {each.env}, seeds {show_seeds(list(seeds))}"
            for each in self.variants
            for state, seeds in (("Missing", each.missing), ("Failed", each.failed))
            if seeds
        ]
        return lines + [f"Superseded by a later grid: {line}" for line in self.superseded]

    def to_frame(self) -> "pd.DataFrame":
        """One row per validation, as `sb3-ablation export` prints it."""
        from sb3_ablation.results.export import tidy_frame

        return tidy_frame(self)

    def find(
        self, variant: str | None = None, seed: int | None = None, env: str | None = None
    ) -> tuple[VariantRuns, Trial]:
        """The first trial that fits."""
        chosen = [each for each in self.variants if env in (None, each.env)]
        if not chosen:
            raise InputError(
                f"env: the results have only {', '.join(dict.fromkeys(each.env for each in self.variants))}."
            )
        labels = [each.label for each in chosen]
        chosen = [each for each in chosen if variant in (None, each.label, *each.entry.names)]
        if not chosen:
            raise InputError(
                f"variant: none is called {variant}.{suggestion(variant, labels)} They are: {'; '.join(labels[:40])}"
            )
        for trial in chosen[0].trials:
            if seed in (None, trial.seed):
                return chosen[0], trial
        raise InputError(
            f"seed: {chosen[0].label} has no finished trial" + ("." if seed is None else f" with seed {seed}.")
        )


def folders_under(root: Path) -> list[Path]:
    """`root` if it holds results, or else its subfolders that do."""
    if (root / MANIFEST).is_file():
        return [root]
    return sorted(path.parent for path in root.glob(f"*/{MANIFEST}")) or [root]


def show_seeds(seeds: list[int]) -> str:
    """As in "0-3, 7"."""
    spans: list[list[int]] = []
    for seed in sorted(seeds):
        if spans and seed == spans[-1][1] + 1:
            spans[-1][1] = seed
        else:
            spans.append([seed, seed])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def load_results(*folders: str | PathLike[str]) -> Results:
    """Read each folder's latest grid. Variants with the same settings are merged, and each trial counts once."""
    paths = dict.fromkeys(folder.resolve() for root in folders or ["results"] for folder in folders_under(Path(root)))
    stores = [Store(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path) for path in paths]
    manifests = [store.manifest() for store in stores]
    names = [store.folder.name for store in stores]
    names = names if len(set(names)) == len(names) else [store.folder.as_posix() for store in stores]
    variants: dict[str, VariantRuns] = {}
    planned: dict[str, dict[str, int]] = {}
    for source, manifest in enumerate(manifests):
        for entry in manifest.variants:
            variants.setdefault(entry.key, VariantRuns(entry.label, entry, source)).cells[names[source]] = entry.cells
            planned.setdefault(entry.key, {}).update({trial_id: seed for seed, trial_id in entry.trials})
    holders: dict[str, list[Store]] = {}
    failures: dict[str, str] = {}
    for store in stores:
        failures |= store.failures()
        for trial_id in store.trial_ids():
            holders.setdefault(trial_id, []).append(store)

    files = {}
    for key, variant in variants.items():
        for trial_id, seed in sorted(planned[key].items(), key=lambda item: item[::-1]):
            for store in holders.pop(trial_id, ()):
                try:
                    trial = store.read(trial_id)
                except Damaged as error:
                    failures[trial_id] = f"{error}. A rerun replaces it."
                    continue
                trial.settings = variant.settings  # one copy for all seeds
                variant.trials.append(trial)
                files[trial_id] = store.trial_path(trial_id)
                break
            else:
                if trial_id in failures:
                    variant.failed[seed] = failures[trial_id]
                else:
                    variant.missing.append(seed)
    _tell_apart(list(variants.values()), names)
    superseded = _describe_superseded({trial_id: held[0] for trial_id, held in holders.items()})
    return Results([store.folder for store in stores], manifests, list(variants.values()), superseded, files)


def _tell_apart(variants: list[VariantRuns], folder_names: list[str]) -> None:
    """Prefix labels with their folder, if one label would otherwise stand for two different settings."""
    if max(Counter((each.env, each.label) for each in variants).values(), default=1) > 1:
        for variant in variants:
            variant.label = f"{folder_names[variant.source]}: {variant.label}"


def _describe_superseded(holders: dict[str, Store]) -> list[str]:
    groups: dict[tuple[str, str], list[Trial]] = {}
    damaged = []
    for trial_id, store in sorted(holders.items()):
        try:
            trial = store.read(trial_id)
            groups.setdefault((f"{trial.variant} on {trial.settings['env']}", repr(trial.settings)), []).append(trial)
        except Damaged as error:
            damaged.append(str(error))
    lines = [f"{name}, seeds {show_seeds([each.seed for each in trials])}" for (name, _), trials in groups.items()]
    return sorted(lines) + damaged
