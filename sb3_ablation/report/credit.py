"""Which components earn their place."""

from collections.abc import Sequence

from sb3_ablation.analysis.credit import MOST_INTERACTING, Credit, credits_of, estimate_of
from sb3_ablation.analysis.numbers import MIN_RUNS
from sb3_ablation.analysis.view import View
from sb3_ablation.report.credit_figures import MOST_SETS, credit_panes, measures_of, sets_panes
from sb3_ablation.report.document import (
    Block,
    Cell,
    Heading,
    Paragraph,
    Picture,
    Section,
    Table,
    capitalised,
    listed,
    slug,
)
from sb3_ablation.report.effects import show_p
from sb3_ablation.report.looks import NEUTRAL

_METHOD = (
    "Each number is a difference of mean scores, paired by seed, with its own 95% t interval. Across "
    "environments, a seed's scores are normalised and then averaged. Adding and removing disagree when components "
    "interact. A Shapley share is a component's gain averaged over every order of adding them, and the shares sum to "
    "the gain of the whole."
)


def _named(members: Sequence[str]) -> str:
    return " + ".join(members) or "the base"


def _findings(credit: Credit, score: str) -> list[str]:
    if credit.gain() is None or not (measures := measures_of(credit)):
        return []
    where = f"{'Over the' if credit.is_pooled else 'On'} {credit.where}" + (
        f" at {credit.context}" if credit.context else ""
    )
    unit = "normalised " * credit.is_pooled + score
    title, measure = list(measures.items())[-1]
    found = {name: estimate_of(values) for name in credit.components if (values := measure(credit, name)) is not None}
    ranked = listed(f"{name} {found[name]}" for name in sorted(found, key=lambda name: -found[name].value))
    findings = [
        f"{where}, all {len(credit.components)} components together change the {unit} by "
        f"{estimate_of(credit.gain())} (n = {len(credit.seeds)}). {title}: {ranked}."
    ]
    if real := credit.real_interactions():
        findings.append(
            f"{where}, {len(real)} of {len(credit.interactions)} interactions pass Holm's correction. The largest is "
            f"{' x '.join(real[0].members)}, at {real[0].estimate}."
        )
    if smallest := credit.smallest():
        findings.append(
            f"{where}, the smallest set within {credit.margin:.3g} of the whole is {_named(smallest.members)}, as "
            f"chosen on {smallest.seeds[0]} seeds. On {smallest.seeds[1]} others the whole leads it by "
            f"{smallest.shortfall}, so it is {smallest.verdict}."
        )
    return findings


def _factorial_blocks(credits: Sequence[Credit], name: str, score: str) -> list[Block]:
    interactions: list[dict[str, Cell]] = [
        {
            "Where": credit.where,
            "Components": " x ".join(each.members),
            "Interaction": each.estimate,
            "Holm p": show_p(each.p_value),
        }
        for credit in credits
        for each in credit.real_interactions()
    ]
    smallest: list[dict[str, Cell]] = [
        {
            "Where": credit.where,
            "Set": _named(each.members),
            "Margin": credit.margin or 0.0,
            "The whole's lead": each.shortfall,
            "Verdict": each.verdict,
        }
        for credit in credits
        if (each := credit.smallest())
    ]
    tested = f"among up to {MOST_INTERACTING} components passes Holm's correction"
    blocks: list[Block] = [
        Table(
            f"{name}-interactions",
            f"Each of these interactions {tested}. Where two have a negative one, each gains less beside the other.",
            interactions,
        )
        if interactions
        else Paragraph(f"No interaction {tested}."),
        Table(
            f"{name}-smallest",
            "The best of the smallest sets within the margin of the whole on the first half of the seeds, and how it "
            "does on the second half. It is confirmed if the interval ends below the margin.",
            smallest,
        )
        if smallest
        else Paragraph(f"Finding the smallest set that suffices needs a stated margin and {2 * MIN_RUNS} seeds."),
    ]
    caption = (
        "Each set's mean with its 95% interval, above the components that it has. The base and the whole are red, and "
        "the grey band is the margin below the whole. The best of so many means flatters its set."
    )
    for credit in (each for each in credits if each.is_factorial and len(each.scores) <= MOST_SETS):
        panes = sets_panes(credit, capitalised("normalised " * credit.is_pooled + score))
        blocks.append(Picture(f"{name}-sets-{slug(credit.task.name) if credit.task else 'pooled'}", caption, panes))
    return blocks


def _section(view: View, credits: list[Credit]) -> Section:
    first, score = credits[0], view.score_on(view.tasks[0]).title
    if not (measures := measures_of(first)):
        return Section()
    name = "-".join(filter(None, ["credit", first.context and slug(first.context)]))
    rows: list[dict[str, Cell]] = [
        {
            "Where": credit.where,
            "Component": each,
            "n": len(credit.seeds),
            **{title: estimate_of(measure(credit, each)) for title, measure in measures.items()},
        }
        for credit in credits
        for each in credit.components
    ]
    caption = f"Each component's credit for the {score}, with 95% intervals."
    chosen = {view.style.labels.get(name, name): colour for name, colour in view.style.colours.items()}
    colours = [chosen.get(each, NEUTRAL) for each in first.components]
    blocks: list[Block] = [
        Heading("Credit" + (f" at {first.context}" if first.context else "")),
        Picture(name, caption, [credit_panes(each, colours) for each in credits if measures_of(each)]),
        Paragraph(_METHOD),
        Table(name, caption, rows),
        *(
            _factorial_blocks(credits, name, score)
            if any(each.is_factorial and len(each.components) > 1 for each in credits)
            else []
        ),
    ]
    return Section(_findings(first, score), blocks)


def credit_sections(view: View) -> list[Section]:
    return [_section(view, each) for each in credits_of(view)]
