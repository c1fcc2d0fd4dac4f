"""What each switch does on a task."""

import math

from sb3_ablation.analysis import scores
from sb3_ablation.analysis.effects import Effect, effects
from sb3_ablation.analysis.numbers import MIN_RUNS, show_number
from sb3_ablation.analysis.tasks import Task
from sb3_ablation.report.document import Cell, Heading, Paragraph, Section, Table, listed, slug


def _row(effect: Effect) -> dict[str, Cell]:
    design = ("paired" if effect.paired else "unpaired") + (", in percentile ranks" if effect.on_ranks else "")
    p_value = "n/a" if math.isnan(effect.p_value) else "<0.001" if effect.p_value < 0.001 else f"{effect.p_value:.3f}"
    return {
        "Contrast": effect.name,
        "n": effect.n,
        "Design": design,
        "Difference": effect.estimate,
        "Holm p": p_value,
        "Verdict": effect.verdict,
    }


def _finding(task: Task, score: str, found: list[Effect], margin: float | None) -> list[str]:
    main = sorted(
        (each for each in found if not each.is_interaction and each.estimate.has_interval),
        key=lambda each: -abs(each.estimate.value),
    )
    if not main:
        return []
    groups: dict[str, list[str]] = {"Higher": [], "Lower": [], "No effect beyond the margin": [], "Inconclusive": []}
    for each in main:
        size = "in rank" if each.on_ranks else f"by {show_number(abs(each.estimate.value))}"
        group = "No effect beyond the margin" if "margin" in each.verdict else each.verdict.capitalize()
        groups[group].append(f"{each.name} {size}" if each.verdict in ("higher", "lower") else each.name)
    parts = [
        f"{title}{f' of {margin:g}' if 'margin' in title else ''}: {listed(names, 6)}."
        for title, names in groups.items()
        if names
    ]
    if any(each.is_interaction and each.verdict in ("higher", "lower") for each in found):
        parts.append("These are averages, and the switches interact.")
    return [f"Effects on {score} ({task.title}). {' '.join(parts)}"]


def effects_section(task: Task) -> Section:
    q_margins = {feasible and feasible.margin for feasible in map(task.q_range, task.variants)}
    measures = [
        ("the final return", scores.final_return, task.margin),
        ("the area under the curve", scores.area_under_curve, task.margin),
        ("peak Q", scores.peak_q, q_margins.pop() if len(q_margins) == 1 else None),
    ]
    section = Section()
    for title, score, margin in measures:
        if found := effects(task.variants, score, margin):
            stated = (
                f"The margin is {margin:g}."
                if margin
                else "There is no stated margin, so no contrast can show no effect."
            )
            section.blocks.append(
                Table(
                    f"{slug(task.title)}-effects-on-{slug(title)}",
                    f"Effects on {title}. {stated}",
                    list(map(_row, found)),
                )
            )
            if score is scores.final_return or (score is scores.peak_q and margin):
                section.findings += _finding(task, title, found, margin)
    if section.blocks:
        explanation = (
            "Each level is compared with its switch's first, and averaged over the other switches. A row with an x "
            f"is an interaction: how much one switch's effect changes with the other. Tests need {MIN_RUNS} seeds."
        )
        section.blocks[:0] = [Heading("Effects of the switches", 3), Paragraph(explanation)]
    return section
