"""The results beside Revisiting Rainbow: its claims and its final returns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from sb3_ablation.analysis.claims import Claim, Condition, judge
from sb3_ablation.analysis.credit import Credit, credits_of, estimate_of
from sb3_ablation.analysis.named_scores import FINAL_RETURN
from sb3_ablation.analysis.view import View
from sb3_ablation.grids.loading import load_grid
from sb3_ablation.grids.variants import COMPONENT
from sb3_ablation.report.claims import claim_tables, verdict_findings
from sb3_ablation.report.document import Bullets, Cell, Heading, Paragraph, Section, Table
from sb3_ablation.report.looks import Looks
from sb3_ablation.results.loading import Results
from sb3_ablation.results.runs import VariantRuns

CITATION = (
    'Johan Obando-Ceron and Pablo Samuel Castro, "Revisiting Rainbow", 2021, arXiv 2011.14826; settings at '
    "github.com/JohanSamir/revisiting_rainbow; claims and figures from Castro's post on the paper, which makes ten"
)
_C51 = "C51"
# Model-digitised from the post's figures of May 2021: DQN, DQN with C51, Rainbow, and Rainbow without C51.
PUBLISHED = {
    "CartPole-v1": (125, 195, 195, 200),
    "Acrobot-v1": (-105, -450, -100, -95),
    "MountainCar-v0": (-395, -510, -150, -130),
}
DEPARTURES = (
    "The paper's Rainbow has a learning rate 10 to 100 times smaller than its DQN's, and twice the updates. Here every "
    "variant has the DQN's, so that only the six tricks differ. So a claim can fail here and be true there.",
    "The paper's noisy layers keep their first random keys, so by their source the noise is never redrawn. Ours is.",
    "Our priority is the root of the absolute TD error, or of C51's loss, and its importance exponent rises from 0.5 "
    "to 1. The paper takes the root of the loss, and keeps 0.5.",
    "We score by validation, and our squared error is halved.",
    "The paper has 100 seeds, and LunarLander too. Its other claims need MinAtar or other sweeps.",
)


@cache
def _protocol() -> dict[str, dict[str, object]]:
    return {each.key: each.cells[0] for each in load_grid("rainbow").variants}


def _as_in_paper(variant: VariantRuns) -> VariantRuns:
    return replace(variant, cells={"": [_protocol()[variant.entry.key]]})


def _claims(
    across: Credit | None, each: Mapping[str, Credit]
) -> Iterator[tuple[int, str, str, list[tuple[str, np.ndarray | None]]]]:
    """The number that we give it, its text, its rule, and the differences that must all be above 0."""
    if across is not None:
        yield 1, "Rainbow beats DQN overall.", "Its normalised return is higher.", [("Rainbow less DQN", across.gain())]
        gains = [(f"the gain from {name}", across.added(name)) for name in across.components]
        yield 2, "Each component alone improves DQN, over the environments.", "Each normalised gain is above 0.", gains
    if hard := [each[env] for env in ("Acrobot-v1", "MountainCar-v0") if env in each]:
        losses = [
            (f"{one.where}, DQN less DQN with C51", one.difference(frozenset(), frozenset([_C51]))) for one in hard
        ]
        yield (
            3,
            "C51 alone hurts on Acrobot and MountainCar.",
            "It lowers the return, at the one rate tried here.",
            losses,
        )
    if across is not None:
        without = {name: across.whole - {name} for name in across.components}
        leads = [
            (f"Rainbow without {name}, less without C51", across.difference(rest, without[_C51]))
            for name, rest in without.items()
            if name != _C51
        ]
        text = "Removing C51 hurts Rainbow most. (The post's later figure shows that only on LunarLander.)"
        yield 4, text, "Removing any other component leaves a higher normalised return.", leads


def judge_claims(credits: list[Credit]) -> list[Claim]:
    across = credits[0] if credits[0].is_pooled and len(credits) > len(PUBLISHED) else None
    return [
        Claim(
            number,
            text,
            rule,
            *judge([Condition(name, values, low=0) for name, values in differences if values is not None]),
        )
        for number, text, rule, differences in _claims(across, {each.where: each for each in credits})
        if all(values is not None for _, values in differences)
    ]


def _rows(credit: Credit) -> Iterator[dict[str, Cell]]:
    agents = {
        "DQN": frozenset[str](),
        "DQN with C51": frozenset([_C51]),
        "Rainbow": credit.whole,
        "Rainbow without C51": credit.whole - {_C51},
    }
    for (agent, members), published in zip(agents.items(), PUBLISHED[credit.where], strict=True):
        yield {
            "Environment": credit.where,
            "Agent": agent,
            "Ours": estimate_of(credit.scores.get(members)),
            "Published": published,
        }


def credits_in(results: Results) -> list[Credit]:
    if not any(key.startswith(COMPONENT) for each in results.variants for cell in each.entry.cells for key in cell):
        return []
    chosen = [_as_in_paper(each) for each in results.variants if not each.search and each.entry.key in _protocol()]
    # In the paper's words, whatever the folder's style says.
    return (
        next(iter(credits_of(View(replace(results, variants=chosen, folders=[]), score=FINAL_RETURN))), [])
        if chosen
        else []
    )


def section_of(view: View, _looks: Looks) -> Section:
    if not (credits := credits_in(view.results)):
        return Section()
    claims = judge_claims(credits)
    rows = [row for each in credits if each.where in PUBLISHED for row in _rows(each)]
    caption = "Mean final returns, with 95% intervals. The published ones were read off a figure by a model."
    return Section(
        verdict_findings(claims, "the claims of Revisiting Rainbow"),
        [
            Heading("Revisiting Rainbow"),
            Paragraph(f"Source: {CITATION}."),
            *claim_tables(claims, "rainbow-", "The post's claims, in our words, with all else equal."),
            *([Table("rainbow-published", caption, rows)] if rows else []),
            Bullets(list(DEPARTURES)),
        ],
    )
