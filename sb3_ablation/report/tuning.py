"""What a reviewer asks: was it tuned, does the effect survive, and is a variant only more forgiving?"""

from collections.abc import Mapping

from sb3_ablation.analysis.bootstrap import estimate
from sb3_ablation.analysis.named_scores import Score
from sb3_ablation.analysis.sensitivity import Sensitivity
from sb3_ablation.analysis.survival import APPEARS, Survival
from sb3_ablation.analysis.tasks import MARGIN_SHARE, Task, scores_of
from sb3_ablation.analysis.view import View
from sb3_ablation.grids.variants import Labels, name_of, switch_name
from sb3_ablation.plain_data import show
from sb3_ablation.report.document import Cell, Heading, Paragraph, Section, Table, capitalised, listed, slug
from sb3_ablation.report.looks import Looks
from sb3_ablation.report.sensitivity_figures import sensitivity_pictures
from sb3_ablation.report.sentences import survival_sentence
from sb3_ablation.results.runs import VariantRuns

_VERDICTS = (
    "An effect at the shared setting vanishes if its tuned interval lies inside the margin, at every level. Otherwise "
    "it reverses if the tuned effect has the other sign, shrinks if tuning made it smaller, and survives if it keeps "
    "its sign. One that was not there at the shared setting appears if tuning surely adds it. Anything else is "
    "inconclusive."
)


def _choice_row(found: Sensitivity, score: Score, margin: float, labels: Labels) -> dict[str, Cell]:
    return {
        "Variant": found.variant.label,
        "Chosen setting": name_of(found.variant.entry.tuned, labels),
        f"{capitalised(score.title)}, shared setting": estimate([scores_of(found.search.shared, score.of)]),
        "Tuned": estimate([scores_of(found.variant, score.of)]),
        "Candidates": len(found.distinct),
        "Resamples that choose it, %": round(100 * found.stability),
        f"Candidates within {margin:.3g} of the best": found.forgiveness(margin),
        "At the edge": "; ".join(f"the {each.side} {switch_name(each.key, labels)}" for each in found.edges) or "no",
    }


def _candidate_rows(found: Sensitivity, labels: Labels) -> list[dict[str, Cell]]:
    return [
        {
            "Variant": found.variant.label,
            "Candidate": name_of(found.search.candidates[index].entry.tuned, labels)
            + " (chosen)" * (index == found.chosen),
            f"Mean {found.score}": found.scores[index],
            "Failed or diverged": int(found.unsound[index]),
        }
        for index in found.distinct
    ]


def _survival_row(found: Survival) -> dict[str, Cell]:
    return {
        "Contrast": found.tuned.name,
        "n": found.tuned.n,
        "At the shared setting": found.shared.estimate,
        "Tuned": found.tuned.estimate,
        "Change": found.change.estimate,
        "Tuned effect": found.tuned.verdict,
        "Verdict": found.verdict,
    }


def _edge_findings(searches: list[Sensitivity], labels: Labels) -> list[str]:
    edges: dict[str, list[str]] = {}
    for each, edge in [(one, edge) for one in searches for edge in one.edges]:
        best, (low, high) = show(each.variant.entry.tuned[edge.key]), map(show, edge.to_try)
        text = f"the {edge.side} {switch_name(edge.key, labels)} that was tried, {best}, so try {low} to {high}"
        edges.setdefault(text, []).append(each.variant.label)
    return [
        f"At the edge of its search: {listed(names)} {'do' if len(names) > 1 else 'does'} best at {text}."
        for text, names in edges.items()
    ]


def tuning_section(view: View, task: Task, sensitivities: Mapping[VariantRuns, Sensitivity], looks: Looks) -> Section:
    if not (searches := [sensitivities[each] for each in task.variants if each in sensitivities]):
        return Section()
    name, margin = slug(task.name), task.margin or MARGIN_SHARE * task.scale.high - MARGIN_SHARE * task.scale.low
    found, score, searched_by = view.survivals[task], view.score_on(task), view.score_on(task, searches[0].score).title
    labels = view.naming.labels
    explanation = (
        f"Each variant's setting was chosen by its mean {searched_by} on search seeds. Every other number in "
        "this report comes from the reported seeds, which had no part in the choice, at that setting. A variant "
        "with more candidates near its best is more forgiving, whether or not its best is better."
    )
    # The average of effects that differ from level to level would mislead.
    told = [each for each in found if not each.tuned.levels and (each.shared.matters or each.verdict == APPEARS)]
    section = Section([*(survival_sentence(view, task, each) for each in told), *_edge_findings(searches, labels)])
    section.blocks += [
        Heading("Tuning", 3),
        Paragraph(explanation),
        Table(
            f"{name}-choices",
            "What the search chose, and how sure and how forgiving that is.",
            [_choice_row(each, score, margin, labels) for each in searches],
        ),
        *sensitivity_pictures(f"{name}-sensitivity", searches, looks, labels, task.title, f"Mean {searched_by}"),
    ]
    if found:
        caption = f"Effects on the {score.title}, at the grid's shared setting and at each variant's own. {_VERDICTS}"
        section.blocks.append(Table(f"{name}-survival", caption, list(map(_survival_row, found))))
    caption = "Every candidate, on the search seeds. The best mean flatters its candidate, so it is not a result."
    section.blocks.append(
        Table(f"{name}-candidates", caption, [row for each in searches for row in _candidate_rows(each, labels)])
    )
    return section
