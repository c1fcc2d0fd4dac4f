"""What a reviewer asks: was it tuned, does the effect survive, and is a variant only more forgiving?"""

from collections.abc import Mapping

from sb3_ablation.analysis.bootstrap import estimate
from sb3_ablation.analysis.effects import INCONCLUSIVE
from sb3_ablation.analysis.scores import final_return
from sb3_ablation.analysis.sensitivity import Sensitivity
from sb3_ablation.analysis.survival import Survival, survivals
from sb3_ablation.analysis.tasks import MARGIN_SHARE, Task, scores_of
from sb3_ablation.grids.variants import name_of, short_name
from sb3_ablation.plain_data import show
from sb3_ablation.report.document import Cell, Heading, Paragraph, Section, Table, listed, slug
from sb3_ablation.report.sensitivity_figures import sensitivity_pictures
from sb3_ablation.results.runs import VariantRuns

_VERDICTS = (
    "An effect at the shared setting vanishes if its tuned interval lies inside the margin, at every level. Otherwise "
    "it reverses if the tuned effect has the other sign, shrinks if tuning made it smaller, and survives if it keeps "
    "its sign. Anything else is inconclusive, as is an effect that was not there at the shared setting."
)


def _span(counts: list[int], noun: str) -> str:
    return f"{counts[0]} {noun} each" if len(set(counts)) == 1 else f"from {min(counts)} to {max(counts)} {noun}"


def _choice_row(found: Sensitivity, margin: float) -> dict[str, Cell]:
    return {
        "Variant": found.variant.label,
        "Chosen setting": name_of(found.variant.entry.tuned),
        "Final return, shared setting": estimate([scores_of(found.search.shared, final_return)]),
        "Tuned": estimate([scores_of(found.variant, final_return)]),
        "Candidates": len(found.distinct),
        "Resamples that choose it, %": round(100 * found.stability),
        f"Candidates within {margin:.3g} of the best": found.forgiveness(margin),
        "At the edge": "; ".join(f"the {each.side} {short_name(each.key)}" for each in found.edges) or "no",
    }


def _candidate_rows(found: Sensitivity) -> list[dict[str, Cell]]:
    return [
        {
            "Variant": found.variant.label,
            "Candidate": name_of(found.search.candidates[index].entry.tuned) + " (chosen)" * (index == found.chosen),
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


def _survival_sentence(found: Survival) -> str:
    shared, tuned = found.shared, found.tuned
    limit = f", with both sides at the {tuned.limit}" if tuned.limit else ""
    sizes = f"{shared.estimate} at the shared setting, and {tuned.estimate} tuned{limit}"
    if found.verdict != INCONCLUSIVE:
        return f"{tuned.name} {found.verdict}: {sizes}."
    if shared.sign and not shared.is_negligible:
        return f"Whether {tuned.name} survives is inconclusive: {sizes}."
    if tuned.sign and not tuned.is_negligible:
        return f"{tuned.name} shows only with tuning: {sizes}."
    return f"{tuned.name} has no clear effect to survive: {sizes}" + ("." if tuned.limit else f" ({tuned.verdict}).")


def _survival_finding(task: Task, searches: list[Sensitivity], found: list[Survival]) -> list[str]:
    untuned = [1] * (len(task.variants) - len(searches))
    counts, seeds = (
        [len(each.distinct) for each in searches] + untuned,
        len(searches[0].search.candidates[0].entry.trials),
    )
    keys = ", ".join(dict.fromkeys(short_name(key) for each in searches for key in each.search.over))
    opening = (
        f"On {task.title}, each variant was tuned in {keys} ({_span(counts, 'candidates')}, on {seeds} other seeds)."
    )
    if not found:
        return [f"{opening} Chosen: {listed([name_of(each.variant.entry.tuned) for each in searches])}."]
    # The average of effects that differ from level to level would mislead.
    shown = (
        [each for each in found if not each.tuned.levels]
        if len(found) <= 6
        else [each for each in found if each.tuned.contrast.level is None]
    )
    shown.sort(key=lambda each: -max(abs(each.shared.estimate.value), abs(each.tuned.estimate.value)))
    rest = f" The table has the other {len(shown) - 4}." if len(shown) > 4 else ""
    return [" ".join([opening, "In the final return:", *map(_survival_sentence, shown[:4])]) + rest]


def _edge_finding(task: Task, searches: list[Sensitivity]) -> list[str]:
    edges = [
        f"{each.variant.label} does best at the {edge.side} {short_name(edge.key)} that was tried, "
        f"{show(each.variant.entry.tuned[edge.key])}, so try {show(edge.to_try[0])} to {show(edge.to_try[1])}"
        for each in searches
        for edge in each.edges
    ]
    return [f"On {task.title}, a best value is at the edge of its range: {listed(edges, 8)}."] if edges else []


def tuning_section(task: Task, sensitivities: Mapping[VariantRuns, Sensitivity], colours: Mapping[str, str]) -> Section:
    if not (searches := [sensitivities[each] for each in task.variants if each in sensitivities]):
        return Section()
    name, margin = (
        slug(task.title),
        task.margin or MARGIN_SHARE * task.score_range[1] - MARGIN_SHARE * task.score_range[0],
    )
    found = survivals(task.variants, final_return, task.margin, task.limit_of)
    explanation = (
        f"Each variant's setting was chosen by its mean {searches[0].score} on search seeds. Every other number in "
        "this report comes from the reported seeds, which had no part in the choice, at that setting. A variant "
        "with more candidates near its best is more forgiving, whether or not its best is better."
    )
    section = Section([*_survival_finding(task, searches, found), *_edge_finding(task, searches)])
    section.blocks += [
        Heading("Tuning", 3),
        Paragraph(explanation),
        Table(
            f"{name}-choices",
            "What the search chose, and how sure and how forgiving that is.",
            [_choice_row(each, margin) for each in searches],
        ),
        *sensitivity_pictures(f"{name}-sensitivity", searches, colours),
    ]
    if found:
        caption = f"Effects on the final return, at the grid's shared setting and at each variant's own. {_VERDICTS}"
        section.blocks.append(Table(f"{name}-survival", caption, list(map(_survival_row, found))))
    caption = "Every candidate, on the search seeds. The best mean flatters its candidate, so it is not a result."
    section.blocks.append(
        Table(f"{name}-candidates", caption, [row for each in searches for row in _candidate_rows(each)])
    )
    return section
