"""Read one or more results folders into memory."""

import html
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sb3_ablation.errors import InputError, suggestion
from sb3_ablation.grids.variants import name_of
from sb3_ablation.results.cautions import cautions
from sb3_ablation.results.format import Damaged, Manifest, Trial, VariantEntry
from sb3_ablation.results.runs import SearchRuns, VariantRuns
from sb3_ablation.results.store import MANIFEST, RECIPE, Store, planned_id_of

if TYPE_CHECKING:
    import pandas as pd


@dataclass(repr=False)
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

    def __repr__(self) -> str:
        parts = [part for variant in self.variants for part in variant.parts()]
        counts = {
            "environments": len({each.env for each in self.variants}),
            "variants": len({each.label for each in self.variants}),
            "trials": len({trial.id for each in parts for trial in each.trials}),
            "missing or failed": sum(len(each.missing) + len(each.failed) for each in parts),
        }
        return f"<Results of {self.name}; {', '.join(f'{noun}: {count:,}' for noun, count in counts.items())}>"

    def _repr_html_(self) -> str:
        import pandas as pd

        rows = [(each.env, each.label, len(each.trials), len(each.missing), len(each.failed)) for each in self.variants]
        frame = pd.DataFrame(rows, columns=["env", "variant", "runs", "missing", "failed"])
        return f"<p>{html.escape(repr(self)[1:-1])}</p>{frame.to_html(index=False, max_rows=30, border=0)}"

    def left_out(self) -> list[str]:
        """A line for each group of trials that is missing, failed or superseded."""
        lines = [
            f"{state}: {each.label} on {each.env}, seeds {show_seeds(list(seeds))}"
            for variant in self.variants
            for each in variant.parts()
            for state, seeds in (("Missing", each.missing), ("Failed", each.failed))
            if seeds
        ]
        lines += [
            f"Not chosen, since its search is incomplete or failed throughout: {each.label} on {each.env}"
            for each in self.variants
            if each.search and each.search.chosen is None
        ]
        return lines + [f"Superseded by a later grid: {line}" for line in self.superseded]

    def cautions(self) -> list[str]:
        """A line for each thing that has changed since the trials were trained, or that differs between them."""
        trials = [trial for variant in self.variants for each in variant.parts() for trial in each.trials]
        return cautions(trials, all((folder / RECIPE).is_dir() for folder in self.folders))

    def to_frame(self, runs: Literal["reported", "tuning", "shared"] = "reported") -> "pd.DataFrame":
        """One row per validation, as `sb3-ablation export` prints it; or as it does with --tuning or --shared."""
        from sb3_ablation.results.export import tidy_frame  # pandas is slow to import

        return tidy_frame(self, runs)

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
    files: dict[str, Path] = {}
    variants: list[VariantRuns] = []
    by_plan: dict[tuple[str, ...], list[VariantRuns]] = {}
    for source, (store, manifest) in enumerate(zip(stores, manifests, strict=True)):
        reader = _Reader(store, manifest, files)
        for entry in manifest.variants:
            runs = reader.runs_of(entry, source)
            alike = by_plan.setdefault(_plan_of(entry), [])
            twin = next((each for each in alike if _can_merge(each, runs)), None)
            if twin is None:
                variants.append(twin := runs)
                alike.append(runs)
            else:
                _merge(twin, runs)
            twin.cells[names[source]] = entry.cells
    _tell_apart(variants, names)
    others = {each: store for store in stores for ids in store.stored_ids.values() for each in ids if each not in files}
    return Results([store.folder for store in stores], manifests, variants, _describe_superseded(others), files)


def _agree(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    return all(first.get(name, digest) == digest for name, digest in second.items())


class _Reader:
    """Of a plan's stored trials it takes the one whose inputs agree with the latest run and the other trials."""

    def __init__(self, store: Store, manifest: Manifest, files: dict[str, Path]) -> None:
        self._store, self._inputs, self._failures, self._files = store, dict(manifest.inputs), store.failures(), files

    def _trial(self, planned_id: str) -> Trial | None:
        for trial_id in self._store.stored_ids.get(planned_id, ()):
            try:
                trial = self._store.read(trial_id)
            except Damaged as error:
                self._failures[planned_id] = f"{error}. A rerun replaces it."
                self._files.setdefault(trial_id, self._store.trial_path(trial_id))
                continue
            if _agree(self._inputs, trial.inputs):
                self._inputs |= trial.inputs
                self._files[trial_id] = self._store.trial_path(trial_id)
                return trial
        return None

    def runs_of(self, entry: VariantEntry, source: int, role: str = "") -> VariantRuns:
        runs = VariantRuns(entry.label + role, entry, source)
        if (search := entry.search) is not None:
            shared = self.runs_of(search.shared, source, " at the shared setting")
            candidates = [
                self.runs_of(each, source, f" searched with {name_of(each.tuned)}") for each in search.candidates
            ]
            runs.search = SearchRuns(search.over, shared, candidates, search.chosen)
        for seed, planned_id in sorted(entry.trials):
            if (trial := self._trial(planned_id)) is not None:
                trial.settings = entry.settings  # one copy for all seeds
                runs.trials.append(trial)
            elif planned_id in self._failures:
                runs.failed[seed] = self._failures[planned_id]
            else:
                runs.missing.append(seed)
        return runs


def _plan_of(entry: VariantEntry) -> tuple[str, ...]:
    return (
        (entry.key,)
        if entry.search is None
        else tuple(each.key for each in (entry.search.shared, *entry.search.candidates))
    )


def _can_merge(first: VariantRuns, second: VariantRuns) -> bool:
    choices = {each.search.chosen for each in (first, second) if each.search} - {None}
    return first.source != second.source and len(choices) < 2 and _agree(first.inputs, second.inputs)


def _merge(runs: VariantRuns, more: VariantRuns) -> None:
    if runs.search and more.search and runs.search.chosen is None:
        runs.entry, runs.search.chosen = more.entry, more.search.chosen
    for part, other in zip(runs.parts(), more.parts(), strict=True):
        _merge_trials(part, other)


def _merge_trials(runs: VariantRuns, more: VariantRuns) -> None:
    trials = {planned_id_of(trial.id): trial for trial in [*more.trials, *runs.trials]}
    runs.trials = sorted(trials.values(), key=lambda trial: (trial.seed, trial.id))
    done = {trial.seed for trial in runs.trials}
    runs.failed = {seed: text for seed, text in sorted((more.failed | runs.failed).items()) if seed not in done}
    runs.missing = sorted({*runs.missing, *more.missing} - done - runs.failed.keys())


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
            groups.setdefault(
                (f"{trial.variant} on {trial.settings['env']}", repr([trial.settings, trial.id.partition("-")[2]])), []
            ).append(trial)
        except Damaged as error:
            damaged.append(str(error))
    lines = [f"{name}, seeds {show_seeds([each.seed for each in trials])}" for (name, _), trials in groups.items()]
    return sorted(lines) + damaged
