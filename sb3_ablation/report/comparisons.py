"""Variants against a reference, against the RL Zoo's published run, and over several environments."""

import numpy as np

from sb3_ablation.analysis.bootstrap import estimate, performance_profile, probability_of_improvement
from sb3_ablation.analysis.comparisons import Comparison, at_or_above_published, compare
from sb3_ablation.analysis.curves import Curve, sample_efficiency
from sb3_ablation.analysis.numbers import measured
from sb3_ablation.analysis.scores import greedy_return
from sb3_ablation.analysis.summaries import aggregates
from sb3_ablation.analysis.tasks import Task, return_kind, scores_of
from sb3_ablation.analysis.view import View
from sb3_ablation.analysis.zoo_scores import SCORES, SOURCE
from sb3_ablation.report.curve_figures import MOST_MULTIPLES, Chart, Panel, curve_pictures
from sb3_ablation.report.document import BLANK, Cell, Heading, Paragraph, Section, Shown, Table, listed, slug
from sb3_ablation.report.interval_figures import Column, interval_pictures
from sb3_ablation.report.looks import Looks
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.zoo_settings.published import HYPERPARAMETERS


def _when(row: Comparison) -> str:
    return "each one's own end" if row.step is None else f"{row.step:,} steps"


def reference_section(view: View, env: str, variants: list[VariantRuns]) -> Section:
    reference, title = view.reference_among(variants), view.naming.labels.get(env, env)
    if not (rows := compare(variants, reference)):
        return Section()
    caption = (
        f"Each variant against {reference.label} (n = {len(reference.trials)}): IQMs, and the probability that a run "
        "of the variant scores higher. A step count is the most that every run of both took; there a run counts with "
        "its validations, interpolated, or with its last ten training episodes."
    )
    table: list[dict[str, Cell]] = [
        {
            "Variant": row.variant.label,
            "n": len(row.variant.trials),
            "Return": row.kind,
            "At": Shown(_when(row), {"step": row.step}),
            "Variant's": row.ours,
            "Reference's": row.reference,
            "Probability of improvement": row.improvement,
        }
        for row in rows
    ]
    section = Section(
        blocks=[Heading(f"Probability of improvement on {title}", 3), Table(f"{slug(env)}-improvement", caption, table)]
    )
    if outsiders := [row for row in rows if row.variant.source != reference.source]:
        best = max(
            (row for row in outsiders if row.kind == outsiders[0].kind and row.step is None),
            key=lambda row: row.ours.value,
            default=outsiders[0],
        )
        own = [row for row in outsiders if row.variant is best.variant]
        shown = [best, *[row for row in own if row.step is not None and row is not best][:1]]
        section.findings.append(
            f"Against {reference.label} on {title}, the best of the other variants is {best.variant.label}. "
            + " ".join(
                f"At {_when(row)} ({row.kind}) it scores {row.ours} against {row.reference}, with a probability of "
                f"improvement of {row.improvement}."
                for row in shown
            )
        )
    return section


def zoo_section(view: View, env: str, variants: list[VariantRuns]) -> Section:
    if env not in SCORES or view.budget is not None:
        return Section()
    score, budget = SCORES[env], HYPERPARAMETERS[env]["n_timesteps"]
    published = f"{score.mean:g} (n = 1, greedy, after {budget:,} steps on {score.measured_on})"
    text = (
        f"The RL Zoo's tuned DQN scores {published}; source: {SOURCE}. Its standard deviation of {score.deviation:g} "
        "is over that one agent's evaluation episodes, not over runs. Only greedy returns of final agents are set "
        "beside it, and budgets may differ. An altered environment is not compared."
    )
    rows: list[dict[str, Cell]] = [
        {
            "Variant": each.label,
            "n": len(each.trials),
            "Median steps": round(np.median([trial.totals["steps"] for trial in each.trials])),
            "Final agent, greedy": estimate([scores_of(each, greedy_return)]),
            f"Runs at or above {score.mean:g}": at_or_above_published(each),
        }
        for each in variants
    ]
    caption = "Where the published run falls among each variant's runs."
    section = Section(
        blocks=[
            Heading(f"The RL Zoo's published run on {view.naming.labels.get(env, env)}", 3),
            Paragraph(text),
            Table(f"{slug(env)}-zoo", caption, rows),
        ]
    )
    reference = view.reference_among(variants)
    matched = at_or_above_published(reference)
    if matched.total and reference.settings.get("steps") == budget:
        section.findings.append(
            f"The RL Zoo publishes {published}. At that budget {reference.label} has a greedy IQM of "
            f"{estimate([scores_of(reference, greedy_return)])}, and matches or beats that score in {matched.hits} of "
            f"{matched.total} runs."
        )
    return section


def aggregate_section(view: View, tasks: list[Task], looks: Looks) -> Section:
    """The tasks share a validation epsilon. A variant takes part if it has validated runs on all of them."""
    found = [
        {each.label: each for each in task.variants if any(len(trial.validations) for trial in each.trials)}
        for task in tasks
    ]
    members = {
        label: [(task, each[label]) for task, each in zip(tasks, found, strict=True)]
        for label in found[0]
        if all(label in each and each[label].is_same_method(found[0][label]) for each in found)
    }
    scores = {
        label: [view.scale(task).normalised(scores_of(variant, view.score_on(task).of)) for task, variant in pairs]
        for label, pairs in members.items()
    }
    scores = {label: parts for label, parts in scores.items() if all(len(measured(each)) for each in parts)}
    if not scores or (len(tasks) == 1 and len(scores) == 1):
        return Section()
    name, kind = f"all-{slug(return_kind(tasks[0].epsilon))}", return_kind(tasks[0].epsilon)
    score = view.score_on(tasks[0])
    ranges = listed(
        f"{task.title} from {view.scale(task).low:g} to {view.scale(task).high:g} "
        f"({task.score_rule if score.is_return else 'the lowest to the highest run'})"
        for task in tasks
    )
    section = Section()
    section.blocks += [
        Heading(f"Over {len(tasks)} environments" if len(tasks) > 1 else "Performance profile"),
        Paragraph(f"The {score.title} ({kind} validation) is normalised linearly to 0 and 1: {ranges}."),
    ]
    reference = view.reference_among([members[label][0][1] for label in scores]).label
    if len(tasks) > 1:
        _add_aggregates(section, name, score.title, scores, reference, looks)
    if len(scores) <= MOST_MULTIPLES:
        pooled = np.concatenate([each for parts in scores.values() for each in parts])
        pooled = pooled[np.isfinite(pooled)]
        levels = np.linspace(pooled.min(initial=0), pooled.max(initial=1), 41)
        profiles = {label: Curve(levels, *performance_profile(parts, levels)) for label, parts in scores.items()}
        caption = f"Performance profile: the share of runs above each normalised {score.title}, with 95% intervals."
        charts = [
            Chart(
                f"{name}-profile",
                caption,
                "Share of runs above",
                [Panel(f"Normalised {score.title}", profiles)],
                reference=reference,
            )
        ]
        if len(tasks) > 1:
            curves = {label: sample_efficiency(pairs) for label, pairs in members.items()}
            caption = "Sample efficiency: the IQM over all runs and environments, with stratified 95% intervals."
            charts.append(
                Chart(
                    f"{name}-efficiency",
                    caption,
                    "Normalised return",
                    [Panel("Share of the budget", curves)],
                    reference=reference,
                )
            )
        section.blocks += [picture for chart in charts for picture in curve_pictures(chart, looks)]
    return section


def _add_aggregates(
    section: Section, name: str, score: str, scores: dict[str, list[np.ndarray]], first: str, looks: Looks
) -> None:
    found = {label: aggregates(parts, parts) for label, parts in scores.items()}
    titles = {"IQM": "iqm", "Mean": "mean", "Median": "median", "Optimality gap": "gap"}
    rows: list[dict[str, Cell]] = [
        {
            "Variant": label,
            "Runs": sum(map(len, parts)),
            **{title: getattr(found[label], field) for title, field in titles.items()},
            "Probability of improvement": probability_of_improvement(parts, scores[first])
            if label != first
            else BLANK._replace(text="reference"),
        }
        for label, parts in scores.items()
    ]
    caption = f"Aggregates of the normalised {score}, with 95% intervals from a bootstrap stratified by environment."
    columns = [Column(title, [getattr(each, field) for each in found.values()]) for title, field in titles.items()]
    section.blocks += [
        *interval_pictures(
            f"{name}-aggregates", caption, list(scores), columns, [looks[each].colour for each in scores]
        ),
        Table(f"{name}-aggregates", caption, rows),
    ]
