"""One reading of some results: what is selected, by which score, against which reference, and the effects in it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from sb3_ablation.analysis import selection
from sb3_ablation.analysis.contrasts import PAIR, Contrast, Naming, between_variants, contrasts, designs_of
from sb3_ablation.analysis.effects import BySeed, Effect, by_seed, measure
from sb3_ablation.analysis.named_scores import AREA, FINAL_RETURN, PEAK_Q, Run, Score, named_score, own_score
from sb3_ablation.analysis.pooling import PooledEffect, pooled_effects
from sb3_ablation.analysis.selection import Names
from sb3_ablation.analysis.shortening import shortened
from sb3_ablation.analysis.style import GivenStyle, style_for
from sb3_ablation.analysis.survival import Survival, survivals
from sb3_ablation.analysis.tasks import Scale, Task, scores_of, tasks_of
from sb3_ablation.errors import InputError
from sb3_ablation.grids.schema import AnalysisSettings
from sb3_ablation.plain_data import show
from sb3_ablation.results.loading import Results
from sb3_ablation.results.runs import VariantRuns

GivenScore = str | Callable[[Run], float] | None


class View:
    """Every sentence, table and figure takes its effects from here, so that each contrast has one verdict.

    Where a method takes the `name` of a score, none stands for the chosen one.
    """

    def __init__(
        self,
        results: Results,
        *,
        variants: Names = None,
        envs: Names = None,
        steps: int | None = None,
        episodes: int | None = None,
        reference: str | None = None,
        score: GivenScore = None,
        margin: float | None = None,
        style: GivenStyle = None,
    ) -> None:
        self.stored, self.style = results, style_for(results, style)
        chosen = selection.chosen(results.variants, variants, envs, self.style)
        if steps is not None and episodes is not None:
            raise InputError("steps, episodes: give one budget.")
        self.budget = (
            ("steps", steps) if steps is not None else ("episodes", episodes) if episodes is not None else None
        )
        chosen = chosen if self.budget is None else shortened(chosen, *self.budget)
        copies = selection.styled(chosen, self.style)
        self.originals = {copy: each for each, copy in copies.items()}
        self.results = replace(results, variants=list(copies.values()))
        named = [] if reference is None else selection.named(chosen, reference, self.style, "reference")
        self._by_preference = [copies[each] for each in (*named, *sorted(chosen, key=lambda each: -each.source))]
        firsts = {
            folder: cells[0] for each in reversed([*named, *chosen]) for folder, cells in each.cells.items() if cells
        }
        levels = {folder: {switch: show(value) for switch, value in cell.items()} for folder, cell in firsts.items()}
        self.naming = Naming(self.style.labels, levels, _stored_levels(results))
        self.tasks = tasks_of(self.results, self.style.labels)
        self._margin = AnalysisSettings.parse({"margin": margin}).margin
        self._own = own_score(score).remembered() if callable(score) else None
        stated = next((task.analysis.score for task in self.tasks if task.analysis.score), FINAL_RETURN)
        self.score_name = self._own.name if self._own else str(score or stated)
        self._scores: dict[tuple[Task, str], Score] = {}
        self._effects: dict[tuple[Task, str], list[Effect]] = {}
        self._pooled: dict[str, list[list[PooledEffect]]] = {}
        for task in self.tasks:
            values = np.concatenate([scores_of(each, self.score_on(task).of) for each in task.variants])
            if (score is not None or self.budget) and np.isnan(values).all():
                raise InputError(
                    f"score: no run on {task.title} has {self.score_name}" + " at this budget" * bool(self.budget) + "."
                )

    def reference_among(self, variants: list[VariantRuns]) -> VariantRuns:
        """The one that the user names, or else the first of the last folder."""
        among = set(variants)
        return next(each for each in self._by_preference if each in among)

    @cached_property
    def groups(self) -> list[list[Task]]:
        """The tasks whose returns are of one kind."""
        epsilons = dict.fromkeys(task.epsilon for task in self.tasks)
        return [[task for task in self.tasks if task.epsilon == epsilon] for epsilon in epsilons]

    @cached_property
    def contrasts(self) -> dict[Task, list[Contrast]]:
        return {task: contrasts(task.variants, self.naming, self.reference_among(task.variants)) for task in self.tasks}

    def score_on(self, task: Task, name: str = "") -> Score:
        name = name or self.score_name
        if self._own is not None and name == self.score_name:
            return self._own
        if (task, name) not in self._scores:
            trials = (trial for each in self.results.variants for trial in each.trials)
            settings, analysis = task.variants[0].settings, task.analysis.model_dump()
            self._scores[task, name] = named_score(name, settings, analysis, "score", trials).remembered()
        return self._scores[task, name]

    def margin(self, task: Task, name: str = "") -> float | None:
        score = self.score_on(task, name)
        if self._margin is not None and score.name == self.score_name:
            return self._margin
        if score is not self._own and score.name in (PEAK_Q, "overshoot"):
            margins = {feasible and feasible.margin for feasible in map(task.q_range, task.variants)}
            return margins.pop() if len(margins) == 1 else None
        return task.margin if score.is_return else None

    def scale(self, task: Task, name: str = "") -> Scale:
        """A score that is no return has no stated range, so it takes that of the runs."""
        if (score := self.score_on(task, name)).is_return:
            return task.scale
        return Scale.spanning(np.concatenate([scores_of(each, score.of) for each in task.variants]))

    def _limit_of(self, task: Task, name: str) -> Callable[[VariantRuns], str]:
        limits = {FINAL_RETURN: task.limit_of, AREA: task.floor_of, PEAK_Q: task.floor_of}
        return limits.get(name or self.score_name, lambda _: "")

    def _measure(self, task: Task, chosen: list[Contrast], name: str = "") -> list[Effect]:
        return measure(chosen, self.score_on(task, name).of, self.margin(task, name), self._limit_of(task, name))

    def by_seed(self, tasks: list[Task], name: str = "") -> dict[VariantRuns, BySeed]:
        return {each: by_seed(each, self.score_on(task, name).of) for task in tasks for each in task.variants}

    def effects_on(self, task: Task, name: str = "") -> list[Effect]:
        if (key := (task, name or self.score_name)) not in self._effects:
            self._effects[key] = self._measure(task, self.contrasts[task], name)
        return self._effects[key]

    def _pool(self, effects: dict[Task, list[Effect]], name: str = "") -> list[PooledEffect]:
        if len(effects) < 2:
            return []
        return pooled_effects(effects, self.by_seed(list(effects), name), lambda task: self.scale(task, name))

    def pooled(self, group: list[Task], name: str = "") -> list[PooledEffect]:
        if (name := name or self.score_name) not in self._pooled:
            by_group = ({task: self.effects_on(task, name) for task in each} for each in self.groups)
            self._pooled[name] = [self._pool(each, name) for each in by_group]
        return self._pooled[name][self.groups.index(group)]

    @cached_property
    def survivals(self) -> dict[Task, list[Survival]]:
        return {
            task: survivals(self.effects_on(task), self.score_on(task).of, self.margin(task), self._limit_of(task, ""))
            for task in self.tasks
        }

    def _between(self, task: Task, ours: str, theirs: str) -> Contrast | None:
        for design in designs_of(task.variants, self.naming).values():
            if found := design.between(ours, theirs):
                return found
        sides = [
            [each for each in task.variants if name in (each.label, self.originals[each].label, *each.entry.names)]
            for name in (ours, theirs)
        ]
        is_pair = all(len(each) == 1 for each in sides) and sides[0] != sides[1]
        return between_variants(sides[0][0], sides[1][0], PAIR) if is_pair else None

    def between(self, ours: str, theirs: str) -> list[tuple[Task | None, Effect]]:
        """On each task, and pooled. A contrast that the report has keeps the report's p-value, and so its verdict."""
        names = selection.own_names([ours, theirs], self.style)
        selection.named(list(self.originals.values()), names, self.style, "compare")
        found: list[tuple[Task | None, Effect]] = []
        for group in self.groups:
            chosen = {task: each for task in group if (each := self._between(task, *names))}
            effects = {task: self._measure(task, [each]) for task, each in chosen.items()}
            found += [(None, _as_in(each, self.pooled(group))) for each in self._pool(effects)]
            found += [(task, _as_in(each, self.effects_on(task))) for task, [each] in effects.items()]
        if not found:
            raise InputError(
                f"compare: {ours} and {theirs} should be two different variants, or two levels of one switch."
            )
        return found


def _stored_levels(results: Results) -> dict[str, list[str]]:
    levels: dict[str, dict[str, None]] = {}
    for cell in (cell for manifest in results.manifests for entry in manifest.variants for cell in entry.cells):
        for switch, value in cell.items():
            levels.setdefault(switch, {})[show(value)] = None
    return {switch: list(each) for switch, each in levels.items()}


def _as_in(effect: Effect, family: "list[Effect] | list[PooledEffect]") -> Effect:
    ours = effect.contrast.weights
    for other in family:
        if other.contrast.weights in (ours, {variant: -weight for variant, weight in ours.items()}):
            vars(effect).update({name: value for name, value in vars(other).items() if name.endswith("p_value")})
    return effect
