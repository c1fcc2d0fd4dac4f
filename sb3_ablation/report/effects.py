"""What each switch does on a task."""

import math
from collections.abc import Callable

import numpy as np

from sb3_ablation.analysis import scores
from sb3_ablation.analysis.budgets import inequality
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


def show_p(p_value: float) -> str:
    return "n/a" if math.isnan(p_value) else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def effect_row(effect: Effect) -> dict[str, Cell]:
    design = ("paired" if effect.paired else "unpaired") + (", in percentile ranks" if effect.on_ranks else "")
    return {
        "Contrast": effect.name,
        "n": effect.n,
        "Design": design,
        "Difference": effect.estimate,
        "Holm p": show_p(effect.p_value),
        "Verdict": effect.verdict,
        "Seeds to settle it": effect.seeds_to_settle or "",
        "Note": _caveat(effect),
    }


def _group(effect: Effect) -> str:
    if "at the" in effect.verdict:
        why = {"floor": "no side has learned", "ceiling": "both sides solve it"}.get(effect.limit, "at each level")
        return f"At the {effect.limit} ({why}), which hides any effect"
    return f"No effect beyond the margin of {effect.margin:g}" if effect.is_negligible else effect.verdict.capitalize()


def _unequal(effect: Effect, score_at: Callable[..., float]) -> str:
    if (found := inequality(effect.contrast.weights, score_at)) is None:
        return ""
    sides = " and ".join(f"{ours:,.0f} against {theirs:,.0f} {unit}" for unit, (ours, theirs) in found.sides.items())
    if "steps" not in found.sides:
        return f"at equal steps, but with unequal updates: {sides}"
    return f"with unequal budgets: {sides}; at equal steps, {found.step:,} each, it is {found.at_equal_steps}"


def _remarks(effect: Effect, score_at: Callable[..., float]) -> str:
    seeds = f"about {effect.seeds_to_settle:,} seeds would settle it" if effect.seeds_to_settle else ""
    remarks = "; ".join(filter(None, [_caveat(effect), _unequal(effect, score_at), seeds]))
    return f" ({remarks})" if remarks else ""


def _finding(
    task: Task, score: str, found: list[Effect], score_at: Callable[..., float], command: Callable[[int], str]
) -> list[str]:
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
        groups.setdefault(_group(each), []).append(text + _remarks(each, score_at))
    parts = [f"{title}: {listed(names, 6)}." for title, names in groups.items() if names]
    if any(each.is_interaction and each.verdict in (HIGHER, LOWER) for each in found):
        parts.append("These are averages, and the switches interact.")
    if seeds := max((each.seeds_to_settle or 0 for each in main), default=0):
        parts.append(f"To add the seeds: {command(seeds)}")
    tuned = ", each variant tuned" * any(each.search for each in task.variants)
    return [f"Effects on {score} ({task.title}{tuned}). {' '.join(parts)}"]


def effects_section(task: Task, command: Callable[[int], str]) -> Section:
    """`command` gives the one that runs the task's grid on a number of seeds."""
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
                    list(map(effect_row, found)),
                )
            )
            if score is scores.final_return or (score is scores.peak_q and margin):
                score_at = scores.peak_q if score is scores.peak_q else scores.validation_return_at
                section.findings += _finding(task, title, found, score_at, command)
    if section.blocks:
        explanation = (
            "Each level is compared with its switch's first, and averaged over the other switches. A row with an x "
            f"is an interaction: how much one switch's effect changes with the other. Tests need {MIN_RUNS} seeds."
        )
        section.blocks[:0] = [Heading("Effects of the switches", 3), Paragraph(explanation)]
    return section
