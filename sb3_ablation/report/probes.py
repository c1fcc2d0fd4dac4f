"""Probes and logged values: a curve, a score and effects for each."""

from sb3_ablation.analysis.bootstrap import estimate
from sb3_ablation.analysis.contrasts import MAIN
from sb3_ablation.analysis.named_scores import probe_scores
from sb3_ablation.analysis.tasks import Task, scores_of
from sb3_ablation.analysis.view import View
from sb3_ablation.report.curve_figures import Chart, curve_pictures
from sb3_ablation.report.document import Cell, Heading, Section, Table, listed, slug
from sb3_ablation.report.effects import effects_table
from sb3_ablation.report.looks import Looks
from sb3_ablation.report.returns import BANDS, panels
from sb3_ablation.settings import EDGE_MASS

MOST_DRAWN = 24


def probes_section(view: View, task: Task, looks: Looks) -> Section:
    found = probe_scores(trial for each in task.variants for trial in each.trials)
    scores = [(name, each) for each in found.values() if (name := each.name.removeprefix("final_")) != EDGE_MASS]
    if not scores:
        return Section()
    rest = f" Only the first {MOST_DRAWN} are shown, and export has them all." * (len(scores) > MOST_DRAWN)
    prefix, scores = slug(task.name), scores[:MOST_DRAWN]
    rows: list[dict[str, Cell]] = [
        {"Variant": each.label, **{f"Final {name}": estimate([scores_of(each, score.of)]) for name, score in scores}}
        for each in task.variants
    ]
    caption = f"The mean over the last five validations, as an IQM over runs.{rest}"
    section = Section(blocks=[Heading("Probes and logged values", 3), Table(f"{prefix}-probes", caption, rows)])
    for name, score in scores:
        caption, reference = f"{name} at each validation. {BANDS}", view.reference_among(task.variants).label
        chart = Chart(
            f"{prefix}-probe-{slug(name)}",
            caption,
            name,
            panels(task, name, ("step",)),
            title=task.title,
            reference=reference,
        )
        section.blocks += curve_pictures(chart, looks)
        if effects := [each for each in view.effects_on(task, score.name) if each.n]:
            table = f"{prefix}-effects-on-{slug(name)}"
            section.blocks.append(effects_table(table, score, effects, view.margin(task, score.name)))
        if moved := [
            f"{each.estimate} for {each.name}" for each in effects if each.sign and each.contrast.kind == MAIN
        ]:
            section.findings.append(f"The {score.title} changes by {listed(moved)}.")
    return section
