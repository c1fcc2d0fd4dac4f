"""Which effects are told, and in what order. The first few are the report's first screen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from sb3_ablation.analysis.bootstrap import estimate
from sb3_ablation.analysis.contrasts import AT_LEVEL, MAIN, PAIR
from sb3_ablation.analysis.effects import Effect, gaps_between
from sb3_ablation.analysis.inference import share
from sb3_ablation.analysis.named_scores import PEAK_Q
from sb3_ablation.analysis.numbers import LEVEL, measured
from sb3_ablation.analysis.pooling import PooledEffect, on_each_task
from sb3_ablation.analysis.scores import any_non_finite
from sb3_ablation.analysis.survival import APPEARS, REVERSES, SHRINKS, VANISHES
from sb3_ablation.analysis.tasks import Scale, Task, scores_of
from sb3_ablation.analysis.view import View
from sb3_ablation.grids.variants import COMPONENT
from sb3_ablation.report.conditions import conditions_of
from sb3_ablation.report.document import in_rows, listed
from sb3_ablation.report.sentences import MOST_LISTED, joint_sentence, quoted, sentence, survival_sentence, told_of

MOST_LEADING = 5
# Beyond so many contrasts, only the largest get sentences. The tables have them all.
_MOST_TOLD = 24


@dataclass
class Finding:
    text: str
    score: str
    effects: list[Effect] = field(default_factory=list)  # those whose numbers it gives


@dataclass
class _Topic:
    """A contrast over all the environments that have it, or on one."""

    task: Task
    main: Effect
    at_levels: list[Effect]
    size: float  # the largest at any level, on the normalised scale
    sureness: int  # 2 if it matters, and 1 if it does so only on some of the environments
    is_split: bool = False


def _members(task: Task, effect: Effect) -> dict[Task, Effect]:
    return effect.members if isinstance(effect, PooledEffect) else {task: effect}


def _size(effect: Effect, scale: Scale) -> float:
    size = abs(effect.estimate.value)
    return size if isinstance(effect, PooledEffect) else size / 100 if effect.on_ranks else scale.share(size)


def _topics(view: View, name: str) -> list[_Topic]:
    topics = []
    for group in view.groups:
        pooled = view.pooled(group) if name == view.score_name else []  # Q has no common scale
        scales = {task: view.scale(task, name) for task in group}
        covered = {id(each) for each in on_each_task(pooled) if each.contrast.kind != AT_LEVEL}
        families: list[tuple[Task, Sequence[Effect]]] = [
            (task, [each for each in view.effects_on(task, name) if id(each) not in covered]) for task in group
        ]
        for task, family in [(group[0], pooled), *families]:
            by_main: dict[str, list[Effect]] = {}
            for each in (each for each in family if each.contrast.kind == AT_LEVEL and each.n):
                by_main.setdefault(each.name.removesuffix(f" at {each.contrast.level}"), []).append(each)
            for main in (each for each in family if each.contrast.kind in (MAIN, PAIR) and each.n):
                levels = by_main.get(main.name, [])
                shown = [main, *levels]
                sizes = [_size(each, scales[task]) for each in [each for each in shown if each.matters] or shown]
                somewhere = any(each.matters for each in on_each_task(shown))
                sureness = 2 * any(each.matters for each in shown) or int(somewhere)
                topics.append(_Topic(task, main, levels, float(np.nan_to_num(sizes).max()), sureness))
    # The whole design comes before its parts, and the user's arms before the switches that they are crossed with.
    ranks = {COMPONENT: 0, "variant": 1}
    return sorted(topics, key=lambda each: (ranks.get(each.main.contrast.switch, 2), -each.sureness, -each.size))


def _depends_on_level(view: View, topic: _Topic, name: str) -> bool:
    """An average over the other switches would then mislead."""
    if not topic.at_levels or topic.main.is_negligible:
        return False
    if topic.main.contrast.is_of_component or any(each.on_ranks for each in topic.at_levels):
        return True
    members = _members(topic.task, topic.main)
    p_values = [
        gaps_between(list(each.contrast.levels.values()), view.by_seed([task], name))[1]
        for task, each in members.items()
        if len(each.contrast.levels) > 1
    ]
    return any(not each * len(p_values) >= 1 - LEVEL for each in p_values)  # NaN, from few seeds, rules nothing out


def _told(view: View, topic: _Topic, name: str) -> Iterator[Finding]:
    main, score = topic.main, view.score_on(topic.task, name)
    shown = [*[main] * main.contrast.is_shapley_share, *topic.at_levels] if topic.is_split else [main]
    # With two levels, each has room for its environments in a sentence of its own.
    is_apart = isinstance(main, PooledEffect) and len(shown) == 2 and not main.contrast.is_of_component
    parts = [[each] for each in sorted(shown, key=lambda each: -abs(each.estimate.value))] if is_apart else [shown]
    for part in parts:
        yield Finding(sentence(view, topic.task, score, main, part), name, told_of(part))


def _on_score(view: View, name: str) -> tuple[list[Finding], list[Finding]]:
    """Against the reference; and between other arms, starting with the best and its nearest rival."""
    topics = _topics(view, name)
    mains, pairs = ([each for each in topics if each.main.contrast.kind == kind][:_MOST_TOLD] for kind in (MAIN, PAIR))
    for topic in (*mains, *pairs):
        topic.is_split = _depends_on_level(view, topic, name)
    quiet: dict[object, list[_Topic]] = {}
    for topic in mains if len(mains) > 2 else ():
        if not topic.sureness and not topic.is_split:
            contrast = topic.main.contrast
            quiet.setdefault(
                (contrast.switch, contrast.theirs, contrast.level, *_members(topic.task, topic.main)), []
            ).append(topic)
    joint = {id(part[0]): part for each in quiet.values() for part in in_rows(each, MOST_LISTED) if len(part) > 1}
    within_joint = {id(each) for part in joint.values() for each in part}
    findings: list[Finding] = []
    for topic in mains:
        if part := joint.get(id(topic)):
            effects = [each.main for each in part]
            findings.append(
                Finding(joint_sentence(view, topic.task, view.score_on(topic.task, name), effects), name, effects)
            )
        elif id(topic) not in within_joint:
            findings += _told(view, topic, name)
    arms = [each.main for each in mains if each.main.contrast.switch == "variant"]
    best = max(arms, key=lambda each: each.estimate.value).contrast.ours if arms else ""
    pairs.sort(key=lambda each: (best not in (each.main.contrast.ours, each.main.contrast.theirs), each.size))
    return findings, [finding for topic in pairs for finding in _told(view, topic, name)]


def _on_tuning(view: View) -> list[Finding]:
    """The effect that tuning changes most, if it surely changes any."""
    changed = [
        (abs(view.scale(task).share(each.change.estimate.value)), task, each)
        for task, found in view.survivals.items()
        for each in found
        if each.verdict in (APPEARS, REVERSES, SHRINKS, VANISHES)
        and each.tuned.contrast.kind != PAIR
        and not each.tuned.contrast.levels
    ]
    changed.sort(key=lambda each: -each[0])
    return [
        Finding(survival_sentence(view, task, each), view.score_name, [each.tuned]) for _, task, each in changed[:1]
    ]


def _on_scores(view: View) -> Iterator[Finding]:
    """For the variants that no contrast has."""
    for task in view.tasks:
        score, compared = (
            view.score_on(task),
            {each for one in view.effects_on(task) if one.n for each in one.contrast.weights},
        )
        for variant in task.variants:
            if variant not in compared and len(values := measured(scores_of(variant, score.of))):
                yield Finding(
                    f"On {task.title}, the {score.title} of {quoted(variant.label)} is {estimate([values])}, as an "
                    f"interquartile mean ({conditions_of(view, [variant], [len(values)])}).",
                    score.name,
                )


def _on_overflow(view: View) -> Iterator[Finding]:
    for task in view.tasks:
        shares = {each: share(measured(scores_of(each, any_non_finite)) > 0) for each in task.variants}
        if shares := {variant: each for variant, each in shares.items() if each.hits}:
            runs = listed(f"{each} runs of {quoted(variant.label)}" for variant, each in shares.items())
            conditions = conditions_of(view, shares, [each.total for each in shares.values()])
            yield Finding(f"On {task.title}, Q becomes infinite or NaN in {runs} ({conditions}).", PEAK_Q)


def findings_of(view: View) -> tuple[list[Finding], list[Finding]]:
    """Those of the first screen, and the others."""
    mains, pairs = _on_score(view, view.score_name)
    has_q = view.score_name != PEAK_Q and all(view.margin(task, PEAK_Q) for task in view.tasks)
    on_q = [each for each in _on_score(view, PEAK_Q)[0] if any(one.matters for one in each.effects)] if has_q else []
    on_tuning = _on_tuning(view)
    sure = sum(1 for _ in takewhile(lambda finding: any(each.matters for each in finding.effects), mains))
    ordered = [*mains[:sure], *_on_overflow(view), *mains[sure:], *_on_scores(view), *pairs[:1], *on_tuning, *on_q[:1]]
    return ordered[:MOST_LEADING], [*ordered[MOST_LEADING:], *pairs[1:], *on_q[1:]]
