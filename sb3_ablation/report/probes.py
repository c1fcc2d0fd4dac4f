"""Probes and logged values: a curve, a score and effects for each."""

from collections.abc import Mapping
from functools import partial

from sb3_ablation.analysis.bootstrap import estimate
from sb3_ablation.analysis.effects import effects
from sb3_ablation.analysis.scores import final_extra
from sb3_ablation.analysis.tasks import Task, scores_of
from sb3_ablation.report.curve_figures import Chart, curve_pictures
from sb3_ablation.report.document import Cell, Heading, Section, Table, listed, slug
from sb3_ablation.report.effects import effect_row
from sb3_ablation.report.returns import BANDS, panels
from sb3_ablation.settings import EDGE_MASS, is_extra

MOST_DRAWN = 24


def probes_section(task: Task, colours: Mapping[str, str]) -> Section:
    kinds = dict.fromkeys(trial.validations.dtype for each in task.variants for trial in each.trials)
    if not (
        names := list(
            dict.fromkeys(name for kind in kinds for name in kind.names or () if is_extra(name) and name != EDGE_MASS)
        )
    ):
        return Section()
    prefix, scores = slug(task.title), {name: partial(final_extra, name=name) for name in names[:MOST_DRAWN]}
    rows: list[dict[str, Cell]] = [
        {
            "Variant": each.label,
            **{f"Final {name}": estimate([scores_of(each, score)]) for name, score in scores.items()},
        }
        for each in task.variants
    ]
    rest = f" Only the first {MOST_DRAWN} are shown, and export has them all." * (len(names) > MOST_DRAWN)
    caption = f"The mean over the last five validations, as an IQM over runs.{rest}"
    section, moved = (
        Section(blocks=[Heading("Probes and logged values", 3), Table(f"{prefix}-probes", caption, rows)]),
        [],
    )
    for name, score in scores.items():
        chart = Chart(
            f"{prefix}-probe-{slug(name)}", f"{name} at each validation. {BANDS}", name, panels(task, name, ("step",))
        )
        section.blocks += curve_pictures(chart, colours)
        if found := [each for each in effects(task.variants, score, None) if each.n]:
            caption = f"Effects on the final {name}. There is no stated margin, so no contrast can show no effect."
            section.blocks.append(Table(f"{prefix}-effects-on-{slug(name)}", caption, list(map(effect_row, found))))
            moved += [
                f"{each.name} on {name}, {each.estimate}" for each in found if each.sign and not each.is_interaction
            ]
    if moved:
        section.findings.append(f"Effects on probes and logged values ({task.title}): {listed(moved, 6)}.")
    return section
