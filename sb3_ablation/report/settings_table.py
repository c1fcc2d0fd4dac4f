"""Every setting that took effect, and the variants that had it, for a paper's appendix."""

import itertools
from collections.abc import Mapping
from typing import Any

from sb3_ablation.analysis.view import View
from sb3_ablation.grids.variants import COMPONENT, level_name
from sb3_ablation.plain_data import show
from sb3_ablation.report.document import Cell, Shown, Table
from sb3_ablation.results.format import read_snapshot
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.settings import AgentSettings


def effective_settings(variant: VariantRuns) -> dict[str, Any]:
    """Without those that are empty, or that nothing reads."""
    flat, idle = variant.flat_settings(), {}
    if not variant.entry.imported:
        flat["validation.every"], idle = variant.validation_interval, AgentSettings.parse(variant.agent).idle_settings()
    return {
        key: value
        for key, value in flat.items()
        if key not in idle and value not in ({}, []) and (value is not None or key == "max_grad_norm")
    }


def _weights(view: View, variant: VariantRuns) -> dict[str, str]:
    """The shapes of a saved agent's weights, since a policy's own defaults are no settings."""
    if not (trial := variant.trials[0]).has_snapshots:
        return {}
    weights = read_snapshot(view.stored.files[trial.id], "final").weights.values()
    return {"shapes of the weights": ", ".join(" x ".join(map(str, each.shape)) for each in weights if each.ndim > 1)}


def _owners(values: Mapping[VariantRuns, str], traits: Mapping[VariantRuns, dict[str, str]]) -> dict[str, str]:
    """Each value with the variants that have it, named by the fewest switches that decide it."""
    switches = list(dict.fromkeys(switch for each in traits.values() for switch in each))
    choices = (each for size in range(3) for each in itertools.combinations(switches, size))
    for chosen in (*choices, ("label", "env")):
        names = {variant: ", ".join(traits[variant].get(each, "") for each in chosen) or "all" for variant in values}
        if len(set(zip(names.values(), values.values(), strict=True))) == len(set(names.values())):
            break
    return {
        value: "; ".join(dict.fromkeys(names[each] for each in values if values[each] == value))
        for value in dict.fromkeys(values.values())
    }


def settings_table(view: View) -> Table:
    labels, traits = view.naming.labels, {}
    for task, variant in [(one, each) for one in view.tasks for each in one.variants]:
        cell = variant.cell if len(view.results.folders) == 1 else {}
        levels = {
            key: f"{'with' if value else 'without'} {level_name(key, value, labels)}"
            if key.startswith(COMPONENT)
            else level_name(key, value, labels)
            for key, value in cell.items()
        }
        traits[variant] = {"env": task.title, **levels, "label": variant.label}
    flats = {each: effective_settings(each) | _weights(view, each) for each in traits}
    rows: list[dict[str, Cell]] = []
    for key in dict.fromkeys(key for flat in flats.values() for key in flat):
        raw = {show(flat[key]): flat[key] for flat in flats.values() if key in flat}
        is_tuned = any(key == each.removeprefix("agent.") for variant in flats for each in variant.entry.tuned)
        for value, owners in _owners(
            {each: show(flat[key]) if key in flat else "" for each, flat in flats.items()}, traits
        ).items():
            if value:
                shown = Shown(value, {"": raw[value]}) if type(raw[value]) in (int, float) else value
                rows.append({"Setting": key + " (tuned)" * is_tuned, "Value": shown, "Applies to": owners})
    caption = "Every setting that took effect. A tuned one has its chosen value."
    return Table("settings", caption, rows)
