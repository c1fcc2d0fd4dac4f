"""What each switch does on a task."""

import math

import numpy as np

from sb3_ablation.analysis import scores
from sb3_ablation.analysis.effects import HIGHER, LOWER, Effect, effects
from sb3_ablation.analysis.numbers import MIN_RUNS, show_number
from sb3_ablation.analysis.tasks import Task
from sb3_ablation.report.document import Cell, Heading, Paragraph, Section, Table, listed, slug


def _caveat(effect: Effect) -> str:
    """Why a small average is not simply no effect."""
    if effect.limit or not effect.is_inside_margin(effect.estimate):
        return ""
    if outside := {name: each for name, each in effect.levels.items() if not effect.is_inside_margin(each)}:
        name = max(outside, key=lambda name: np.nan_to_num(max(-outside[name].low, outside[name].high)))
        return f"the average is inside the margin, but at {name} it is {outside[name]}"
    return listed([f"both are at the {limit} at {name}" for name, limit in effect.limits.items()])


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
        "Note": _caveat(effect),
    }


def _group(effect: Effect) -> str:
    if "at the" in effect.verdict:
        why = {"floor": "no side has learned", "ceiling": "both sides solve it"}.get(effect.limit, "at each level")
        return f"At the {effect.limit} ({why}), which hides any effect"
    return f"No effect beyond the margin of {effect.margin:g}" if effect.is_negligible else effect.verdict.capitalize()


def _finding(task: Task, score: str, found: list[Effect]) -> list[str]:
    main = sorted(
        (each for each in found if not each.is_interaction and each.estimate.has_interval),
        key=lambda each: -abs(each.estimate.value),
    )
    if not main:
        return []
    groups: dict[str, list[str]] = {"Higher": [], "Lower": []}
    for each in main:
        size = " in rank" if each.on_ranks else f" by {show_number(abs(each.estimate.value))}"
        text = each.name + size * (each.verdict in (HIGHER, LOWER))
        groups.setdefault(_group(each), []).append(f"{text} ({caveat})" if (caveat := _caveat(each)) else text)
    parts = [f"{title}: {listed(names, 6)}." for title, names in groups.items() if names]
    if any(each.is_interaction and each.verdict in (HIGHER, LOWER) for each in found):
        parts.append("These are averages, and the switches interact.")
    return [f"Effects on {score} ({task.title}). {' '.join(parts)}"]


def effects_section(task: Task) -> Section:
    q_margins = {feasible and feasible.margin for feasible in map(task.q_range, task.variants)}
    measures = [
        ("the final return", scores.final_return, task.margin, task.limit_of),
        ("the area under the curve", scores.area_under_curve, task.margin, task.floor_of),
        ("peak Q", scores.peak_q, q_margins.pop() if len(q_margins) == 1 else None, task.floor_of),
    ]
    section = Section()
    for title, score, margin, limit_of in measures:
        if found := effects(task.variants, score, margin, limit_of):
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
                section.findings += _finding(task, title, found)
    if section.blocks:
        explanation = (
            "Each level is compared with its switch's first, and averaged over the other switches. A row with an x "
            f"is an interaction: how much one switch's effect changes with the other. Tests need {MIN_RUNS} seeds."
        )
        section.blocks[:0] = [Heading("Effects of the switches", 3), Paragraph(explanation)]
    return section
