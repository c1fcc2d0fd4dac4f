"""Under what budget and tuning a finding holds, in words."""

from collections.abc import Collection, Iterable

from sb3_ablation.analysis.tasks import Task
from sb3_ablation.analysis.view import View
from sb3_ablation.grids.variants import switch_name
from sb3_ablation.report.document import listed
from sb3_ablation.results.runs import VariantRuns


def span(counts: Iterable[int], noun: str) -> str:
    low, high = min(counts := list(counts)), max(counts)
    return f"{low:,} to {high:,} {noun}s" if low < high else f"{low:,} {noun}{'s' * (low != 1)}"


def budget_of(view: View, variants: Collection[VariantRuns]) -> str:
    if view.budget is not None:
        return f"the first {span([view.budget[1]], view.budget[0][:-1])}"
    return whole_budget_of(variants)


def whole_budget_of(variants: Collection[VariantRuns]) -> str:
    budgets = {
        unit: [each.settings[f"{unit}s"] for each in variants if each.settings.get(f"{unit}s")]
        for unit in ("step", "episode")
    }
    return " or ".join(span(counts, unit) for unit, counts in budgets.items() if counts)


def tuning_of(view: View, variants: Collection[VariantRuns]) -> str:
    if not (tuned := [each for each in variants if each.search]):
        return "no tuning"
    only = f" for {listed(dict.fromkeys(each.label for each in tuned))} only" * (len(tuned) < len(variants))
    keys = (key for each in tuned if each.search for key in each.search.over)
    return (
        f"{listed(dict.fromkeys(switch_name(key, view.naming.labels) for key in keys))} tuned{only}"
        + " for the whole run" * (view.budget is not None)
    )


def conditions_of(view: View, variants: Collection[VariantRuns], runs: Iterable[int]) -> str:
    lacking = sum(len(each.missing) + len(each.failed) for each in variants)
    parts = [budget_of(view, variants), tuning_of(view, variants), span(runs, "seed")]
    return ", ".join(parts) + f", with {span([lacking], 'run')} missing or failed" * bool(lacking)


def scales_of(view: View, tasks: Iterable[Task]) -> str:
    return listed(f"{view.scale(task).low:.4g} to {view.scale(task).high:.4g} on {task.title}" for task in tasks)
