"""A task's Q-values: how far they leave their feasible range, and why."""

import math
from collections.abc import Iterator
from functools import partial

from sb3_ablation.analysis.bootstrap import estimate
from sb3_ablation.analysis.numbers import Estimate, Share, measured
from sb3_ablation.analysis.scores import final_extra
from sb3_ablation.analysis.summaries import Summary
from sb3_ablation.analysis.tasks import Task, scores_of
from sb3_ablation.report.curve_figures import Chart, Panel, curve_pictures
from sb3_ablation.report.document import BLANK, Block, Cell, Heading, Paragraph, Section, Shown, Table, slug
from sb3_ablation.report.looks import Looks
from sb3_ablation.report.returns import BANDS, panels, who
from sb3_ablation.report.studies import findings_on_divergence
from sb3_ablation.settings import EDGE_MASS

_UNKNOWN = (
    "Where Q's feasible range is unknown, because the rewards have no known bounds or gamma is 1, only Q minus the "
    "realised return is shown. A grid can give analysis.reward_range."
)


def _support(summary: Summary) -> Estimate | None:
    """For a categorical network, the mass at the edges of its support."""
    masses = scores_of(summary.variant, partial(final_extra, name=EDGE_MASS))
    return estimate([masses]) if len(measured(masses)) else None


def _support_blocks(name: str, summaries: list[Summary]) -> list[Block]:
    rows = [{**who(each), "Mass at the edges": mass} for each in summaries if (mass := _support(each))]
    caption = (
        "C51's Q cannot leave its support, so it never diverges, by construction, and the finding on divergence leaves "
        "it out. In its place: the final probability of the lowest and the highest atom, for the greedy action in "
        "states of random play. Much of it means that the support is too narrow, or that Q presses against it."
    )
    return [Table(f"{name}-support", caption, rows)] if rows else []


def _findings(task: Task, summaries: list[Summary]) -> list[str]:
    findings = []
    known = [
        (each.variant.label, each.divergence)
        for each in summaries
        if each.divergence and each.divergence.past_bound.total and not _support(each)
    ]
    if known:
        label, worst = max(known, key=lambda pair: pair[1].size.value)
        past = sum(2 * each.past_margin.hits > each.past_margin.total for _, each in known)
        low, high, _ = worst.feasible
        other = " but C51's, which cannot leave its support" * any(map(_support, summaries))
        if worst.size.value == 0:
            findings.append(
                f"On {task.title}, Q stays inside its feasible range in a typical run of every variant{other}."
            )
        else:
            size = "without limit" if math.isinf(worst.size.value) else f"by {worst.size}"
            findings.append(
                f"On {task.title}, Q leaves its feasible range of {low:g} to {high:g} furthest for {label}, {size}. "
                f"Variants in which most runs leave it by more than their margin: {past} of {len(known)}."
            )
    return findings


def _row(summary: Summary) -> dict[str, Cell]:
    found, unknown, none = summary.divergence, Estimate(math.nan), Share(0, 0)
    return {
        **who(summary),
        "Feasible range": Shown(
            "{:g} to {:g}".format(*found.feasible), {"low": found.feasible.low, "high": found.feasible.high}
        )
        if found
        else Shown("unknown", {}),
        "Margin": found.feasible.margin if found else BLANK,
        "Overshoot": found.size if found else unknown,
        "Past the bound": found.past_bound if found else none,
        "Past the margin": found.past_margin if found else none,
        "Non-finite": summary.non_finite,
    }


def _timing_row(summary: Summary, with_overshoot: bool) -> dict[str, Cell]:
    found, unknown = summary.divergence, Estimate(math.nan)
    timing: dict[str, Cell] = {
        "Onset, median step": found.onset_step if found else unknown,
        "Duration, share of validations": found.duration if found else unknown,
    }
    return {
        **who(summary),
        **(timing if with_overshoot else {"Non-finite": summary.non_finite}),
        "Final Q minus realised return": summary.q_error,
    }


def _charts(task: Task, summaries: list[Summary], reference: str) -> Iterator[Chart]:
    bounds = {each.variant.label: each.divergence.feasible[:2] for each in summaries if each.divergence}

    def chart(name: str, caption: str, y_label: str, curves: list[Panel], bounded: bool = True) -> Chart:
        return Chart(
            f"{slug(task.name)}-{name}",
            f"{caption} {BANDS}",
            y_label,
            curves,
            bounds if bounded else {},
            can_explode=True,
            title=task.title,
            reference=reference,
        )

    if bounds:
        yield chart("max-q", "The largest Q-value in a validation.", "Max-Q", panels(task, "max_q"))
    if len(bounds) < len(summaries):
        caption = "The Q of an episode's first step, less the discounted return that followed."
        yield chart("q-error", caption, "Q minus realised return", panels(task, "q_error"), bounded=False)
    states = (state for each in task.variants for state in each.settings["validation"].get("states", {}))
    for number, state in enumerate(dict.fromkeys(states), 1):
        caption = f"The largest Q-value at the fixed state {state}."
        yield chart(f"state-{number}", caption, f"Q at {state}", panels(task, f"q_{state}", ("step",)), bounded=False)


def divergence_section(task: Task, summaries: list[Summary], looks: Looks, reference: str) -> Section:
    if not any(each.non_finite.total for each in summaries):
        return Section()
    name, any_known = slug(task.name), any(each.divergence for each in summaries)
    section = Section([*findings_on_divergence(task), *_findings(task, summaries)], [Heading("Soft divergence", 3)])
    section.blocks += _support_blocks(name, summaries)
    if not all(each.divergence for each in summaries):
        section.blocks.append(Paragraph(_UNKNOWN))
    section.blocks += [
        picture for chart in _charts(task, summaries, reference) for picture in curve_pictures(chart, looks)
    ]
    if any_known:
        caption = (
            "How far Q left its feasible range once updates had begun (IQM), and the runs at each degree, with 95% "
            "intervals."
        )
        if any(each.entry.imported for each in task.variants):
            caption += " For imported runs, Q is measured on their saved agents only."
        section.blocks.append(Table(f"{name}-divergence", caption, [_row(each) for each in summaries]))
    caption = (
        "When Q first went past the margin, among the runs where it did; for how long; and its final error. "
        * any_known
    )
    rows = [_timing_row(each, any_known) for each in summaries]
    section.blocks.append(Table(f"{name}-q-error", f"{caption}A positive error is an overestimate.", rows))
    return section
