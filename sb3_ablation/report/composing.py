"""Put a report's parts in order."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sb3_ablation.analysis.sensitivity import sensitivities
from sb3_ablation.analysis.summaries import Summary
from sb3_ablation.analysis.view import View
from sb3_ablation.report.budgets import budget_section
from sb3_ablation.report.comparisons import aggregate_section, reference_section, zoo_section
from sb3_ablation.report.credit import credit_sections
from sb3_ablation.report.divergence import divergence_section
from sb3_ablation.report.document import Block, Bullets, Heading, Paragraph, Picture, Section, Table
from sb3_ablation.report.effects import effect_pictures, effects_section, overview_section
from sb3_ablation.report.findings import Finding
from sb3_ablation.report.looks import Looks, looks_of
from sb3_ablation.report.probes import probes_section
from sb3_ablation.report.provenance import gaps_section, method_section
from sb3_ablation.report.returns import returns_section
from sb3_ablation.report.studies import study_sections
from sb3_ablation.report.tuning import tuning_section


def _details(view: View, looks: Looks, further: list[Finding], options: Sequence[str]) -> Iterator[Section]:
    searches = sensitivities(view)
    yield gaps_section(view.results, [line for task in view.tasks for line in task.notes])
    yield overview_section(view, looks, further)
    yield from credit_sections(view)
    yield from study_sections(view, looks)
    yield from (aggregate_section(view, group, looks) for group in view.groups if len(group) > 1)
    for env in dict.fromkeys(task.env for task in view.tasks):
        tasks = [task for task in view.tasks if task.env == env]
        for task in tasks:
            summaries = [Summary(task, variant) for variant in task.variants]
            yield returns_section(view, task, summaries, looks)
            yield tuning_section(view, task, searches, looks)
            yield effects_section(view, task)
            yield budget_section(view, task, looks)
            yield divergence_section(task, summaries, looks, view.reference_among(task.variants).label)
            yield probes_section(view, task, looks)
        variants = [each for task in tasks for each in task.variants]
        yield from (reference_section(view, env, variants), zoo_section(view, env, variants))
    yield from (aggregate_section(view, group, looks) for group in view.groups if len(group) == 1)
    yield method_section(view, options)


def compose(view: View, leading: list[Finding], further: list[Finding], options: Sequence[str] = ()) -> list[Block]:
    """`options` are the arguments of `report` that give this view."""
    looks = looks_of(view)
    details = [block for section in _details(view, looks, further, options) for block in section.in_order()]
    shown = effect_pictures(view, looks, "findings", [(each.score, one) for each in leading for one in each.effects])
    # Where no effect leads, the scores themselves are the findings.
    scores = [each for each in details if isinstance(each, Picture) and each.name.endswith("-scores")]
    if scores and not (shown and leading[0].effects):
        panes = [each.panes[0][0] for each in scores]
        rows = [panes] if len({tuple(each.rows) for each in panes}) == 1 else [[each] for each in panes]
        shown = [Picture("findings", scores[0].caption, scores[0].panes if len(scores) == 1 else rows)]
    for each in details:  # all the effects may be no more than the findings' own
        if (
            isinstance(each, Picture)
            and each.name == "effects"
            and shown
            and set(each.panes[0][0].rows) <= set(shown[0].panes[0][0].rows)
        ):
            each.is_on_page = False
    about = " ".join(dict.fromkeys(manifest.description for manifest in view.results.manifests)).strip()
    blocks: list[Block] = [
        *[Paragraph(about)] * bool(about),
        Heading("Findings"),
        Bullets([each.text for each in leading] or ["No run has a score to report."]),
        *shown,
        *details,
    ]
    seen: Counter[tuple[type, str]] = Counter()
    for block in blocks:  # two environments can have names that differ only in what a file name drops
        if isinstance(block, Table | Picture):
            seen[key := (type(block), block.name)] += 1
            block.name += f"-{seen[key]}" if seen[key] > 1 else ""
    return blocks
