"""The results beside MinAtar's paper, and what tuning does for the agent without replay."""

import math
from collections.abc import Mapping

import numpy as np

from sb3_ablation.analysis.claims import HOLDS, INCONCLUSIVE, Claim, Condition, judge, paired
from sb3_ablation.analysis.inference import location, ratio
from sb3_ablation.analysis.numbers import show_number
from sb3_ablation.analysis.tasks import scores_of
from sb3_ablation.analysis.view import View
from sb3_ablation.grids.variants import name_of
from sb3_ablation.report.claims import claim_tables, verdict_findings
from sb3_ablation.report.document import Block, Cell, Heading, Paragraph, Section, Table
from sb3_ablation.report.looks import Looks
from sb3_ablation.results.loading import Results
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.studies.young2019 import protocol
from sb3_ablation.studies.young2019.protocol import DQN, NO_REPLAY, NO_TARGET, Arm, arm_of, published, score

Arms = Mapping[Arm, VariantRuns]
_MARGIN = 0.2  # of the published DQN's score
_NOTES = (
    f"The paper has {protocol.FRAMES:,} frames and {protocol.SEEDS} seeds. Its values were read off its figure by a "
    "model, so they give only a rough size. The claims are what that figure shows, in our words. Its Seaquest is from "
    "before a fix to the oxygen bar in 2022. The paper has no agent with neither trick. Our episodes end after 10,000 "
    "frames, and the paper's have no limit."
)


def _costs(arms: Arms, agent: str) -> dict[Arm, np.ndarray]:
    """What each seed loses without a trick, by the whole DQN's arm, at the lengths that the paper can speak for."""
    wholes = (each for each in arms if each.agent == DQN and each._replace(agent=agent) in arms and published(each))
    tables = {each: paired([arms[each], arms[each._replace(agent=agent)]], score) for each in wholes}
    return {each: table[0] - table[1] for each, table in tables.items() if table.size}


def judge_claims(arms: Arms) -> list[Claim]:
    replay = [
        Condition(f"{arm.game}, DQN less no replay", cost, low=0) for arm, cost in _costs(arms, NO_REPLAY).items()
    ]
    target = [
        Condition(f"{arm.game}, DQN less no target network", cost, -(margin := _MARGIN * (published(arm) or 0)), margin)
        for arm, cost in _costs(arms, NO_TARGET).items()
    ]
    claims = [
        ("Replay matters in every game.", "DQN scores more than the agent without replay.", replay),
        (
            "The target network hardly matters.",
            f"Removing it changes the score by under {_MARGIN:.0%} of the published DQN's.",
            target,
        ),
    ]
    return [Claim(number, text, rule, *judge(each)) for number, (text, rule, each) in enumerate(claims, 1) if each]


def _gap_row(arm: Arm, tuned: VariantRuns, whole: VariantRuns) -> dict[str, Cell] | None:
    assert tuned.search is not None
    if not (table := paired([whole, tuned.search.shared, tuned], score)).size:
        return None
    return {
        "Game": arm.game,
        "Frames": arm.frames,
        "n": table.shape[1],
        "Chosen": name_of(tuned.entry.tuned),
        **dict(zip(("DQN", "No replay", "No replay, tuned"), map(location, table), strict=True)),
        "Gap left": location(table[0] - table[2]),
        "Gap closed, %": ratio(100 * (table[2] - table[1]), table[0] - table[1]),
    }


def _gap_section(results: Results, arms: Arms) -> Section:
    searched = {arm: each for each in results.variants if each.search and (arm := arm_of(each.search.shared))}
    wholes = {arm: arms.get(arm._replace(agent=DQN)) for arm in searched if arm.agent == NO_REPLAY}
    rows = [row for arm, whole in wholes.items() if whole and (row := _gap_row(arm, searched[arm], whole))]
    caption = (
        "Mean training returns of the agent without replay, at the paper's setting and at the one that its search "
        "chose on other seeds. DQN keeps the paper's. The share of the gap has Fieller's 95% interval, paired by seed."
    )
    findings = [
        f"On {each['Game']}, tuning the agent without replay ({each['Chosen']}) closes "
        + ("none" if each["No replay"] == each["No replay, tuned"] else f"{each['Gap closed, %']} percent")
        + f" of its gap to DQN in training return, and leaves {each['Gap left']}, at {each['Frames']:,} frames."
        for each in rows
    ]
    return Section(findings, [Table("minatar-gap", caption, rows)] if rows else [])


def _score_row(arm: Arm, variant: VariantRuns) -> dict[str, Cell]:
    return {
        "Game": arm.game,
        "Agent": arm.agent,
        "Frames": arm.frames,
        "n": len(variant.trials),
        "Ours": location(scores_of(variant, score)),
        "Published": math.nan if (value := published(arm)) is None else value,
    }


def _score_findings(arms: Arms) -> list[str]:
    means: dict[tuple[int, str], list[str]] = {}
    for arm, variant in arms.items():
        means.setdefault((arm.frames, arm.agent), []).append(
            f"{show_number(scores_of(variant, score).mean())} on {arm.game}"
        )
    return [
        f"{agent}, at the paper's settings, has a mean training return after {frames:,} frames of {', '.join(each)}."
        for (frames, agent), each in means.items()
    ]


def _partial_findings(claims: list[Claim]) -> list[str]:
    return [
        f"Claim {claim.number} is not settled for all games, but holds on {', '.join(games)}. It is: {claim.text}"
        for claim in claims
        if claim.verdict == INCONCLUSIVE
        and (games := [each.condition.name.partition(",")[0] for each in claim.evidence if each.verdict == HOLDS])
    ]


def arms_in(results: Results) -> dict[Arm, VariantRuns]:
    return {arm: each for each in results.variants if not each.search and (arm := arm_of(each))}


def section_of(view: View, _looks: Looks) -> Section:
    if not (arms := arms_in(results := view.results)):
        return Section()
    claims, gap = judge_claims(arms), _gap_section(results, arms)
    caption = f"The mean return of the last {protocol.EPISODES} training episodes, with its 95% t interval over seeds."
    blocks: list[Block] = [
        Heading("MinAtar's ablation"),
        Paragraph(f"Source: {protocol.CITATION}. {_NOTES}"),
        Table("minatar-scores", caption, [_score_row(*each) for each in arms.items()]),
        *gap.blocks,
        *claim_tables(claims, "minatar-", "What the paper's figure shows, tested by training return."),
    ]
    findings = [*gap.findings, *_score_findings(arms), *verdict_findings(claims, "the 2 claims of MinAtar's figure")]
    return Section([*findings, *_partial_findings(claims)], blocks)
