"""A variant with its stored trials, in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sb3_ablation.grids.designs import leaves
from sb3_ablation.plain_data import as_data
from sb3_ablation.results.format import Trial, VariantEntry
from sb3_ablation.settings import validation_interval


@dataclass(eq=False, repr=False)
class VariantRuns:
    """One variant on one environment, with its finished trials in the order of their seeds."""

    label: str
    entry: VariantEntry
    source: int  # the index of the first folder that holds it
    cells: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # those that it fills in each folder's grid
    trials: list[Trial] = field(default_factory=list)
    missing: list[int] = field(default_factory=list)  # seeds
    failed: dict[int, str] = field(default_factory=dict)  # the traceback, by seed
    search: "SearchRuns | None" = None

    def __repr__(self) -> str:
        return f"<{self.label} on {self.env}: {len(self.trials):,} trials>"

    @property
    def settings(self) -> dict[str, Any]:
        return self.entry.settings

    @property
    def agent(self) -> dict[str, Any]:
        return self.entry.settings["agent"]

    @property
    def env(self) -> str:
        """Its id, with its own settings if the grid lists that id twice."""
        return self.entry.task or self.entry.settings["env"]

    @property
    def inputs(self) -> dict[str, str]:
        return {name: digest for part in self.parts() for trial in part.trials for name, digest in trial.inputs.items()}

    @property
    def cell(self) -> dict[str, Any]:
        """The first that it fills. An imported variant has none."""
        return next((cell for cells in self.cells.values() for cell in cells), {})

    @property
    def validation_interval(self) -> int:
        """In the unit of its budget."""
        settings = self.settings
        return validation_interval(settings["validation"].get("every"), settings.get("episodes") or settings["steps"])

    def flat_settings(self) -> dict[str, Any]:
        """By the keys that `--set` takes."""
        outer = {key: value for key, value in self.settings.items() if key != "agent"}
        return {".".join(map(str, path)): value for path, value in leaves(as_data(outer | self.agent))}

    def is_same_method(self, other: "VariantRuns") -> bool:
        """In one grid a label is one method, even if it is tuned for each environment. Across grids it need not be."""
        return self.source == other.source or self.agent == other.agent

    def parts(self) -> Iterator["VariantRuns"]:
        """Itself, and the runs behind its tuning."""
        yield self
        if self.search is not None:
            yield from (self.search.shared, *self.search.candidates)


@dataclass
class SearchRuns:
    over: dict[str, Any]
    shared: VariantRuns  # at the grid's shared setting, on the reported seeds
    candidates: list[VariantRuns]  # on the search seeds
    chosen: int | None
