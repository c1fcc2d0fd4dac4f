"""Effects as full sentences. Each verb follows from a verdict, so a sentence cannot disagree with a table."""

from collections.abc import Sequence
from typing import NamedTuple

from sb3_ablation.analysis.budgets import inequality, unequal_sides
from sb3_ablation.analysis.contrasts import Contrast
from sb3_ablation.analysis.effects import INCONCLUSIVE, NO_EFFECT, Effect, difference
from sb3_ablation.analysis.named_scores import Score
from sb3_ablation.analysis.numbers import Estimate, show_number
from sb3_ablation.analysis.pooling import ALIKE, DIFFERS, PooledEffect, on_each_task
from sb3_ablation.analysis.survival import APPEARS, REVERSES, SHRINKS, SURVIVES, VANISHES, Survival
from sb3_ablation.analysis.tasks import Task
from sb3_ablation.analysis.view import View
from sb3_ablation.grids.variants import COMPONENT
from sb3_ablation.report.conditions import conditions_of
from sb3_ablation.report.document import listed

# Of more levels or environments, a sentence gives the two extremes.
MOST_LISTED = 6
_INTRANSITIVE = {"raise": "rise", "lower": "fall", "leave": "stay", "change": "change"}
_WITH_TUNING = {
    SURVIVES: "survives tuning",
    SHRINKS: "shrinks with tuning",
    VANISHES: "vanishes with tuning",
    REVERSES: "reverses with tuning",
    APPEARS: "appears only with tuning",
    INCONCLUSIVE: "may or may not survive tuning",
}
_SAMENESS = {
    DIFFERS: "the effect differs between the environments",
    ALIKE: "the effect is alike on all of them, within the margin",
    INCONCLUSIVE: "the environments are not shown to differ",
}


class Item(NamedTuple):
    effect: Effect
    place: str = ""  # such as "at C=50" or "on CartPole-v1"


def quoted(name: str) -> str:
    """A name that could be read as part of the sentence."""
    return f"\u201c{name}\u201d" if "," in name or (" " in name and name[0].islower()) else name


def size_of(effect: Effect) -> str:
    """Without its sign, if the verb has that."""
    value, low, high, _ = effect.estimate
    return str(Estimate(-value, -high, -low) if effect.sign < 0 else Estimate(value, low, high)) + (
        " percentile ranks" * effect.on_ranks
    )


def _phrase(effect: Effect) -> tuple[str, str, str]:
    """The verb, what comes between it and the numbers, and what follows those. {} stands for the score."""
    margin = (
        "each environment's margin" if isinstance(effect, PooledEffect) else f"the margin of {effect.margin or 0:,.4g}"
    )
    verb = "raise" if effect.sign > 0 else "lower" if effect.sign else "change"
    if not effect.estimate.has_interval:
        return verb, "{} by", ", on too few seeds for an interval"
    if effect.matters:
        return verb, "{} by", ""
    if effect.verdict == NO_EFFECT:
        return "leave", f"{{}} within {margin}, changing it by", ""
    if effect.verdict != INCONCLUSIVE:
        return (
            verb,
            "{} by",
            f", with both returns at the {effect.limit}" if effect.limit else f", which is within {margin}",
        )
    if effect.estimate.low <= 0 <= effect.estimate.high:
        return verb, "{} by an inconclusive", ""
    return verb, "{} by", ", which is inconclusive after the correction for many tests"


def _name(contrast: Contrast, side: str) -> str:
    ends = {"all": "the whole set of components", "base": "the base"} if contrast.switch == COMPONENT else {}
    return ends.get(side, quoted(side))


def _change(contrasts: Sequence[Contrast], names_start: bool = True) -> str:
    """What changed, as the subject of a sentence. The contrasts share their reference."""
    first, ends = contrasts[0], listed((_name(each, each.ours) for each in contrasts), "or")
    if first.is_of_component:
        return ends
    return f"switching {f'from {_name(first, first.theirs)} ' * names_start}to {ends}"


def _clauses(items: Sequence[Item], score: str, names_each: bool = False) -> str:
    """Those with one verdict share a verb. With `names_each` they are its subjects, and with no `score` that is."""
    groups: dict[tuple[str, str, str], list[Item]] = {}
    for item in sorted(items, key=lambda item: not item.effect.matters):
        groups.setdefault(_phrase(item.effect), []).append(item)
    clauses = list[str]()
    for (verb, link, ending), members in groups.items():
        subject = f"{_change([each.effect.contrast for each in members], not clauses)} " if names_each else ""
        sizes = listed(
            (f"{size_of(each.effect)} {each.place}".strip() for each in members), "or" if names_each else "and"
        )
        link = link.format("it" if clauses else score) if score else link.removeprefix("{} ").replace(" it ", " ")
        clauses.append(f"{subject}{verb if score else _INTRANSITIVE[verb]}s {link} {sizes}{ending}")
    return "; and ".join(clauses) if len(clauses) < 3 else f"{'; '.join(clauses[:-1])}; and {clauses[-1]}"


def told_of(effects: Sequence[Effect]) -> list[Effect]:
    """All of a few, or the highest and the lowest of many."""
    ranked = sorted(effects, key=lambda each: each.estimate.value)
    return list(effects) if len(effects) <= MOST_LISTED else [ranked[-1], ranked[0]]


def _extremes(items: list[Item], noun: str) -> list[Item]:
    places, told = {id(each.effect): each.place for each in items}, told_of([each.effect for each in items])
    if len(told) == len(items):
        return items
    ends = zip(told, ("highest", "lowest"), strict=True)
    return [Item(each, f"{places[id(each)]} (the {end} of {len(items)} {noun})") for each, end in ends]


def place_of(contrast: Contrast) -> str:
    if not contrast.level:
        return "as its Shapley share" if contrast.is_shapley_share else ""
    if not contrast.is_of_component:
        return f"{'with' if '=' not in contrast.level else 'at'} {quoted(contrast.level)}"
    if contrast.level == "base" or contrast.level.endswith(f" but {contrast.ours}"):
        return f"when added to {'the base' if contrast.level == 'base' else 'the rest'}"
    return f"when added to {quoted(contrast.level)}"


def _budgets(effect: Effect, score: Score) -> str:
    """Where the two sides did not take the same steps or updates, that may be the effect's cause."""
    if isinstance(effect, PooledEffect):
        units = {unit: None for each in effect.members.values() for unit in unequal_sides(each.contrast.weights)}
        return f"; the two sides take unequal {listed(units)}" if units else ""
    if not (sides := unequal_sides(effect.contrast.weights)):
        return ""
    unit, (ours, theirs) = next(iter(sides.items()))
    text = f"; its runs take {ours:,.0f} {unit} against {theirs:,.0f}"
    if (
        unit == "steps"
        and score.at is not None
        and (found := inequality(effect.contrast.weights, score.at))
        and found.at_equal_steps.has_interval
    ):
        mean = "mean " * bool(effect.contrast.levels)
        return f"{text}, and at {found.step:,} steps each the {mean}change is {found.at_equal_steps}"
    return text


def _is_in_where(contrast: Contrast) -> bool:
    """Whether its level can open a sentence that has no other."""
    return bool(contrast.level) and not contrast.is_of_component


def where_of(task: Task, effect: Effect) -> str:
    where = f"Over the {len(effect.members)} environments" if isinstance(effect, PooledEffect) else f"On {task.title}"
    return f"{where} {place_of(effect.contrast)}" if _is_in_where(effect.contrast) else where


def _conditions(view: View, effects: Sequence[Effect]) -> str:
    variants = {variant: None for each in effects for variant in each.contrast.weights}
    return conditions_of(view, variants, [each.n for each in effects])


def _title(effect: Effect, score: Score) -> str:
    return f"the {'normalised ' * isinstance(effect, PooledEffect)}{score.title}"


def _everywhere(shown: Sequence[Effect], score: Score) -> str:
    pooled = [each for each in shown if isinstance(each, PooledEffect) and each.estimate.has_interval]
    if not pooled:
        return ""
    verdict = next((each for each in (DIFFERS, INCONCLUSIVE) if any(one.sameness == each for one in pooled)), ALIKE)
    if len(shown) > 1:
        return f"; {_SAMENESS[verdict]}"
    items = [Item(each, f"on {task.title}") for task, each in pooled[0].members.items()]
    if verdict != DIFFERS and not any(each.effect.matters for each in items):
        joint = "though" if pooled[0].matters else "and"
        return f", {joint} no single one shows a clear effect{' or differs from the others' * (verdict == ALIKE)}"
    return f", and {_SAMENESS[verdict]}: the {score.title} {_clauses(_extremes(items, 'environments'), '')}"


def _start(view: View, task: Task, score: Score, shown: Sequence[Effect]) -> str:
    """What the reference scores, which gives a difference its scale."""
    effect = shown[0]
    if len(shown) > 1 or isinstance(effect, PooledEffect) or effect.on_ranks or not effect.matters:
        return ""
    theirs = {variant: -weight for variant, weight in effect.contrast.weights.items() if weight < 0}
    mean = difference(theirs, view.by_seed([task], score.name))[0].value / sum(theirs.values())
    return f", from a mean of {show_number(mean)}"


def _averaged(effects: Sequence[Effect]) -> str:
    return " on average over the other switches," * all(each.contrast.levels for each in on_each_task(effects))


def _spread(shown: Sequence[Effect]) -> str:
    """For an average over too many levels to test one by one."""
    if len(shown) > 1 or len(levels := shown[0].levels) <= MOST_LISTED or shown[0].is_negligible:
        return ""
    low, *_, high = sorted(levels, key=lambda name: levels[name].value)
    return f", and the change runs from {levels[low]} at {quoted(low)} to {levels[high]} at {quoted(high)}"


def sentence(view: View, task: Task, score: Score, main: Effect, shown: Sequence[Effect]) -> str:
    """One contrast: `shown` is `main` itself, or the same at levels of the other switches."""
    contrast, items = main.contrast, _extremes([Item(each, place_of(each.contrast)) for each in shown], "levels")
    where = where_of(task, shown[0] if len(shown) == 1 else main)
    items = [Item(shown[0])] if len(shown) == 1 and _is_in_where(shown[0].contrast) else items
    budgets = _budgets(shown[0] if len(shown) == 1 else main, score)
    return (
        f"{where},{_averaged(shown)} {_change([contrast])} {_clauses(items, _title(main, score))}"
        f"{_start(view, task, score, shown)}{_spread(shown)}{_everywhere(shown, score)} "
        f"({_conditions(view, shown)}{budgets})."
    )


def joint_sentence(view: View, task: Task, score: Score, effects: Sequence[Effect]) -> str:
    """Several levels of one switch against its reference."""
    first, items = effects[0], [Item(each, place_of(each.contrast) * each.contrast.is_of_component) for each in effects]
    unequal = {unit: None for each in on_each_task(effects) for unit in unequal_sides(each.contrast.weights)}
    return (
        f"{where_of(task, first)},{_averaged(effects)} {_clauses(items, _title(first, score), names_each=True)} "
        f"({_conditions(view, effects)}{f'; the sides take unequal {listed(unequal)}' if unequal else ''})."
    )


def survival_sentence(view: View, task: Task, found: Survival) -> str:
    shared, tuned, contrast = found.shared, found.tuned, found.tuned.contrast
    what = f"{_change([contrast])} {place_of(contrast)}".strip()
    limit = f", with both returns at the {tuned.limit}" if tuned.limit else ""
    return (
        f"On {task.title}, the effect of {what} {_WITH_TUNING[found.verdict]}: it changes the "
        f"{view.score_on(task).title} by {shared.estimate} at the shared setting, and by {tuned.estimate} tuned{limit} "
        f"({_conditions(view, [tuned])})."
    )
