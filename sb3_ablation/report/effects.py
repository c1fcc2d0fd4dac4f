"""The effects as figures and tables: across the environments, and on each."""

import math
from collections.abc import Sequence

from sb3_ablation.analysis.budgets import inequality
from sb3_ablation.analysis.contrasts import INTERACTION
from sb3_ablation.analysis.effects import Effect
from sb3_ablation.analysis.named_scores import AREA, FINAL_RETURN, PEAK_Q, Score
from sb3_ablation.analysis.numbers import MIN_RUNS, Estimate
from sb3_ablation.analysis.pooling import PooledEffect
from sb3_ablation.analysis.tasks import Task
from sb3_ablation.analysis.view import View
from sb3_ablation.report.conditions import scales_of
from sb3_ablation.report.document import (
    BLANK,
    Block,
    Cell,
    Heading,
    Paragraph,
    Picture,
    Section,
    Shown,
    Table,
    slug,
)
from sb3_ablation.report.findings import Finding
from sb3_ablation.report.interval_figures import Column, interval_pictures
from sb3_ablation.report.looks import Looks, colour_of
from sb3_ablation.report.provenance import command_of
from sb3_ablation.report.sentences import place_of

_KEY = (
    "Differences of means, with 95% intervals. The grey band is the margin. A hollow point is inconclusive, within "
    "the margin, or at a floor or ceiling."
)
_EXPLANATION = (
    "Each level is compared with its switch's reference, on average over the other switches and at each of their "
    "levels, and so is each pair of up to six arms. A row with an x is an interaction: how much one switch's effect "
    f"changes with the other. Tests need {MIN_RUNS} seeds."
)
_NOTHING = Estimate(math.nan)


def show_p(p_value: float) -> Shown:
    return Shown("n/a" if math.isnan(p_value) else "<0.001" if p_value < 0.001 else f"{p_value:.3f}", {"": p_value})


def _row_label(effect: Effect) -> str:
    contrast = effect.contrast
    return f"{contrast.ours} {place_of(contrast)}" if contrast.is_of_component and place_of(contrast) else effect.name


def effect_pictures(view: View, looks: Looks, name: str, wanted: Sequence[tuple[str, Effect]]) -> list[Picture]:
    """A row for each contrast, and a panel for each score and environment. `wanted` has the score's name with each."""
    rows = {each.name: each for _, each in wanted}
    columns, exact = [], {id(each) for _, each in wanted}
    named = {each.name for score, each in wanted if score == view.score_name}
    for score in dict.fromkeys(score for score, _ in wanted):
        families: list[tuple[Task, Sequence[Effect]]] = [(task, view.effects_on(task, score)) for task in view.tasks]
        if score == view.score_name:
            families[:0] = [(group[0], view.pooled(group)) for group in view.groups]
        for task, family in families:
            # The chosen score is shown on every environment, and another only where it is wanted.
            chosen = (each for each in family if id(each) in exact or (score == view.score_name and each.name in named))
            if not (found := {each.name: each for each in chosen if not each.on_ranks}):
                continue
            first, title = next(iter(found.values())), view.score_on(task, score).title
            is_pooled = isinstance(first, PooledEffect)
            columns.append(
                Column(
                    f"Change in {'normalised ' * is_pooled}{title}",
                    [found[each].estimate if each in found else _NOTHING for each in rows],
                    lines=[0],
                    can_explode=score == PEAK_Q,
                    title="Pooled" if is_pooled else task.title,
                    margin=first.margin,
                    hollow=[each not in found or not found[each].matters for each in rows],
                )
            )
    colours = [colour_of(each.contrast, looks) for each in rows.values()]
    return interval_pictures(name, _KEY, list(map(_row_label, rows.values())), columns, colours)


def _cell(effect: Effect | None) -> Cell:
    if effect is None:
        return BLANK
    value, low, high, _ = effect.estimate
    text = f"{effect.estimate._replace(runs=())}{' in rank' * effect.on_ranks},\n{effect.verdict}"
    return Shown(text, {"": value, "low": low, "high": high, "verdict": effect.verdict})


def _across_table(view: View, group: list[Task]) -> list[Block]:
    pooled = {each.name: each for each in view.pooled(group)}
    on_each = {task.title: {each.name: each for each in view.effects_on(task)} for task in group}
    rows: list[dict[str, Cell]] = [
        {
            "Contrast": name,
            "Pooled, normalised": _cell(found := pooled.get(name)),
            **{title: _cell(each.get(name)) for title, each in on_each.items()},
            "Between environments": found.sameness if found else "",
            "Its Holm p": show_p(found.differs_p_value if found else math.nan),
        }
        for name in dict.fromkeys(name for each in on_each.values() for name in each)
    ]
    caption = (
        f"Effects on the {view.score_on(group[0]).title}, with 95% intervals. The pooled one is each seed's mean over "
        f"these environments, where 1 is the range from {scales_of(view, group)}."
    )
    return [Table("effects", caption, rows)] if rows and len(group) > 1 else []


def overview_section(view: View, looks: Looks, further: list[Finding]) -> Section:
    effects = (each for task in view.tasks for each in view.effects_on(task) if each.contrast.kind != INTERACTION)
    blocks: list[Block] = [
        *effect_pictures(view, looks, "effects", [(view.score_name, each) for each in effects]),
        *(block for group in view.groups for block in _across_table(view, group)),
    ]
    return (
        Section([each.text for each in further], [Heading("All effects"), *blocks]) if blocks or further else Section()
    )


def _note(effect: Effect) -> str:
    """Why a small average is not simply no effect."""
    if effect.limit or not effect.is_inside_margin(effect.estimate):
        return ""
    if outside := {name: each for name, each in effect.levels.items() if not effect.is_inside_margin(each)}:
        name = max(
            outside,
            key=lambda name: (
                abs(outside[name].value)
                + (outside[name].high - outside[name].value if outside[name].has_interval else 0)
            ),
        )
        return f"the average is inside the margin, but at {name} it is {outside[name]}"
    return "; ".join(f"both are at the {limit} at {name}" for name, limit in effect.limits.items())


def effects_table(
    name: str, score: Score, found: Sequence[Effect], margin: float | None, equalises: bool = False
) -> Table:
    """With `equalises`, a contrast whose sides took unequal steps is also given at equal steps."""
    rows: list[dict[str, Cell]] = []
    for effect in found:
        is_simple = equalises and effect.contrast.kind != INTERACTION
        unequal = inequality(effect.contrast.weights, score.at) if is_simple and score.at else None
        unequal = unequal if unequal and "steps" in unequal.sides else None
        rows.append(
            {
                "Contrast": effect.name,
                "n": effect.n,
                "Design": ("paired" if effect.paired else "unpaired") + ", in percentile ranks" * effect.on_ranks,
                "Difference": effect.estimate,
                "Holm p": show_p(effect.p_value),
                "Verdict": effect.verdict,
                "Seeds to settle it": effect.seeds_to_settle or BLANK,
                "Equal steps": unequal.step if unequal else BLANK,
                "Difference at equal steps": unequal.at_equal_steps if unequal else BLANK,
                "Note": _note(effect),
            }
        )
    used = [title for title in rows[0] if any(row[title] not in ("", BLANK) for row in rows)]
    stated = f"The margin is {margin:g}." if margin else "There is no stated margin, so no contrast can show no effect."
    return Table(
        name, f"Effects on the {score.title}. {stated}", [{title: row[title] for title in used} for row in rows]
    )


def effects_section(view: View, task: Task) -> Section:
    section = Section()
    for name in dict.fromkeys([view.score_name, FINAL_RETURN, AREA, PEAK_Q]):
        if found := [each for each in view.effects_on(task, name) if each.n]:
            score, table = view.score_on(task, name), f"{slug(task.name)}-effects-on-{slug(name)}"
            section.blocks.append(
                effects_table(table, score, found, view.margin(task, name), name in (view.score_name, PEAK_Q))
            )
    unsettled = [each for each in view.effects_on(task) if each.contrast.kind != INTERACTION and each.seeds_to_settle]
    if unsettled:
        seeds = max(each.seeds_to_settle or 0 for each in unsettled)
        command = command_of(view.stored, task.variants[0].source, seeds)
        section.findings.append(f"About {seeds:,} seeds would settle the inconclusive effects. To add them: {command}")
    if section.blocks:
        section.blocks[:0] = [Heading("Effects of the switches", 3), Paragraph(_EXPLANATION)]
    return section
