"""A task's returns."""

import math

import numpy as np

from sb3_ablation.analysis.bootstrap import estimate
from sb3_ablation.analysis.budgets import inequality
from sb3_ablation.analysis.curves import curve
from sb3_ablation.analysis.named_scores import PEAK_Q, TRAINING_RETURN
from sb3_ablation.analysis.numbers import Estimate, measured, show_number
from sb3_ablation.analysis.scores import validation_return_at
from sb3_ablation.analysis.summaries import Summary
from sb3_ablation.analysis.tasks import Task, return_kind, scores_of
from sb3_ablation.analysis.view import View
from sb3_ablation.report.curve_figures import MOST_MULTIPLES, Chart, Panel, curve_pictures
from sb3_ablation.report.document import Block, Cell, Heading, Section, Shown, Table, capitalised, slug
from sb3_ablation.report.interval_figures import Column, interval_pictures
from sb3_ablation.report.looks import Looks

BANDS = (
    "Lines are IQMs with pointwise 95% intervals, pale once most runs have ended. Under five runs, thin lines are "
    "the runs."
)


def panels(task: Task, name: str, axes: tuple[str, ...] = ()) -> list[Panel]:
    """Against the steps, and first against the episodes if a budget is in those."""
    in_episodes = any(trial.settings.get("episodes") for each in task.variants for trial in each.trials[:1])
    axes = axes or ("episode", "step")[not in_episodes :]
    centre = "iqm" if len(task.variants) <= MOST_MULTIPLES else "bare"
    return [
        Panel(
            f"Training {axis}s",
            {each.label: curve(each, name, axis, centre, task.training_episodes) for each in task.variants},
        )
        for axis in axes
    ]


def who(summary: Summary) -> dict[str, Cell]:
    """The columns that start each row. Where some runs have no validation, both counts are given."""
    validated = len(measured(summary.final_returns))
    return {
        "Variant": summary.variant.label,
        "n": summary.n
        if validated == summary.n
        else Shown(f"{summary.n} ({validated} validated)", {"": summary.n, "validated": validated}),
    }


def _finding(task: Task, summaries: list[Summary]) -> list[str]:
    ranked = sorted(
        (each for each in summaries if not math.isnan(each.final.iqm.value)), key=lambda each: -each.final.iqm.value
    )
    if not ranked:
        return []
    best, worst = (f"{each.final.iqm} for {each.variant.label} (n = {each.n})" for each in (ranked[0], ranked[-1]))
    if len(ranked) == 1:
        sentence = f"On {task.title}, the final return is {best}."
    elif ranked[0].final.iqm.value == ranked[-1].final.iqm.value:
        sentence = f"On {task.title}, every variant has a final return of {show_number(ranked[0].final.iqm.value)}."
    else:
        sentence = f"On {task.title}, the final return runs from {best} down to {worst}."
    if task.threshold is not None:
        below, total = np.sum([each.below_threshold[:2] for each in ranked], axis=0)
        sentence += f" Runs that end below {task.threshold:g}: {below:,} of {total:,}."
    schedules = {
        (each.settings.get("episodes"), each.settings.get("steps"), each.settings["validation"].get("every"))
        for each in task.variants
    }
    if len(ranked) > 1 and (
        unequal := inequality({ranked[0].variant: 1, ranked[-1].variant: -1}, validation_return_at)
    ):
        unit, (ours, theirs) = next(iter(unequal.sides.items()))
        sentence += f" Those two had unequal {unit}, {ours:,.0f} against {theirs:,.0f}"
        sentence += (
            f", and at {unequal.step:,} steps each their means differ by {unequal.at_equal_steps}."
            if unit == "steps"
            else "."
        )
    return [sentence + " The variants' budgets or validation intervals differ." * (len(schedules) > 1)]


def _steps(estimate: Estimate) -> Cell:
    value, low, high, _ = estimate
    text = str(Estimate(value) if math.isinf(value) else Estimate(value, low, high))
    return Shown(text.replace("non-finite", "not reached"), {"": value, "low": low, "high": high})


def _spread(totals: list[int]) -> Shown:
    if not totals:
        return Shown("n/a", {})
    middle, low, high = float(np.median(totals)), min(totals), max(totals)
    return Shown(f"{middle:,.0f}" + f" ({low:,} to {high:,})" * (low < high), {"": middle, "least": low, "most": high})


def returns_section(view: View, task: Task, summaries: list[Summary], looks: Looks) -> Section:
    name, kind, labels = slug(task.name), return_kind(task.epsilon), [each.variant.label for each in summaries]
    score, reference = view.score_on(task), view.reference_among(task.variants).label
    runs = [scores_of(each.variant, score.of) for each in summaries]
    chosen = Column(capitalised(score.title), [estimate([each]) for each in runs], runs, title=task.title)
    has_threshold = task.threshold is not None
    bounds = sorted({each.divergence.feasible.high for each in summaries if each.divergence})
    columns = [
        chosen,
        Column(
            "Peak Q",
            [each.peak_q for each in summaries],
            [each.peaks for each in summaries],
            bounds,
            can_explode=True,
            title=task.title,
        ),
    ][: 1 + (score.name != PEAK_Q)]
    caption = (
        "Bars are 95% intervals of the IQM, dots are runs, a cross is a non-finite run, and a dotted line is Q's "
        "upper bound."
    )
    scores = [
        {
            **who(each),
            chosen.x_label: iqm,
            "Final return": each.final.iqm,
            **({f"Runs below {task.threshold:g}": each.below_threshold} if has_threshold else {}),
            "Peak Q": each.peak_q,
            "Area under the curve": each.area,
            "Best snapshot, fresh episodes": each.best_snapshot,
        }
        for each, iqm in zip(summaries, chosen.estimates, strict=True)
    ]
    aggregates = [
        {
            **who(each),
            "Mean": each.final.mean,
            "Median": each.final.median,
            "Optimality gap": each.final.gap,
            "Final agent, greedy": each.greedy,
        }
        for each in summaries
    ]
    costs = [
        {
            **who(each),
            **{unit.capitalize(): _spread(totals) for unit, totals in each.totals.items()},
            **({f"Runs that reach {task.threshold:g}": each.reached_threshold} if has_threshold else {}),
            **({"Median steps to reach it": _steps(each.median_steps_to_threshold)} if has_threshold else {}),
        }
        for each in summaries
    ]
    validation = Chart(
        f"{name}-return",
        f"Validation return ({kind}). {BANDS}",
        "Validation return",
        panels(task, "return"),
        title=task.title,
        reference=reference,
    )
    low, high = task.scale
    blocks: list[Block] = [
        Heading(task.title),
        *curve_pictures(validation, looks),
        *interval_pictures(f"{name}-scores", caption, labels, columns, [looks[each].colour for each in labels]),
        Table(f"{name}-scores", f"IQMs over runs, with 95% intervals. Returns are from validation ({kind}).", scores),
        Table(
            f"{name}-aggregates",
            "Other aggregates of the final return, and the IQM of the final agent's greedy return. The gap is on a "
            f"scale from {low:g} to {high:g}: {task.score_rule}.",
            aggregates,
        ),
        Table(f"{name}-cost", "What each run used: the median, and the range.", costs),
    ]
    # Training returns are the only curve that every kind of source shares.
    is_mixed = len({each.source for each in task.variants}) > 1 or task.variants[0].entry.imported
    if is_mixed or score.name == TRAINING_RETURN:
        caption = f"Training return, with exploration, over the last {task.training_episodes:,} episodes. {BANDS}"
        training = Chart(
            f"{name}-training",
            caption,
            "Training return",
            panels(task, "training", ("step",)),
            title=task.title,
            reference=reference,
        )
        blocks[1:1] = curve_pictures(training, looks)
    return Section(_finding(task, summaries), blocks)
