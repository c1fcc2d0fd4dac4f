"""Each effect against the steps."""

from sb3_ablation.analysis.budgets import Course, course
from sb3_ablation.analysis.contrasts import AT_LEVEL, INTERACTION, MAIN
from sb3_ablation.analysis.curves import Curve
from sb3_ablation.analysis.numbers import Estimate
from sb3_ablation.analysis.tasks import Task
from sb3_ablation.analysis.view import View
from sb3_ablation.report.curve_figures import Chart, Panel, curve_pictures
from sb3_ablation.report.document import Cell, Heading, Section, Table, slug
from sb3_ablation.report.looks import Look, Looks, colour_of

# Beyond this many, the effects are followed only on average, and not at each level of the other switches.
_MOST_COURSES = 100


def _crossings(found: Course) -> str:
    return ", and ".join(
        f"from {'lower to higher' if sign > 0 else 'higher to lower'} between steps {before:,.0f} and {after:,.0f}"
        for before, after, sign in found.crossovers()
    )


def _row(found: Course) -> dict[str, Cell]:
    tenths = {"First tenth": 0, "Fifth tenth": 4, "Last tenth": -1}
    return {
        "Contrast": found.contrast.name,
        "Steps": round(found.steps[0] + found.steps[-1]),
        **{title: Estimate(found.value[at], found.low[at], found.high[at]) for title, at in tenths.items()},
        "Crossover": _crossings(found) or "none found",
    }


def budget_section(view: View, task: Task, looks: Looks) -> Section:
    chosen = [each for each in view.contrasts[task] if each.kind != INTERACTION]
    chosen = chosen if len(chosen) <= _MOST_COURSES else [each for each in chosen if each.kind != AT_LEVEL]
    if not (courses := list(filter(None, map(course, chosen)))):
        return Section()
    name = f"{slug(task.name)}-effects-against-steps"
    curves = {
        each.contrast.name: Curve(each.steps, each.value, each.low, each.high)
        for each in courses
        if each.contrast.kind == MAIN
    }
    colours = {each.name: colour_of(each, looks) for each in chosen if each.name in curves}
    has_key = len(set(colours.values())) == len(colours)  # or else each has a panel of its own
    own_looks = {name: Look(colour, levels=(name,) * has_key) for name, colour in colours.items()}
    caption = (
        "Each effect on the mean validation return in each tenth of the steps that all of its runs took. A band holds "
        "for all ten at once, at 95%."
    )
    chart = Chart(
        name, caption, "Difference in return", [Panel("Training steps", curves)], marks_zero=True, title=task.title
    )
    return Section(
        [f"The effect of {each.contrast.name} goes {text}." for each in courses if (text := _crossings(each))],
        [
            Heading("Effects against the budget", 3),
            *curve_pictures(chart, own_looks),
            Table(
                name,
                f"{caption} A crossover needs a band wholly above zero, and wholly below.",
                list(map(_row, courses)),
            ),
        ],
    )
