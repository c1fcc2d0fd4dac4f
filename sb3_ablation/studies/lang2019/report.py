"""The results beside the 2019 study: its claims, its numbers and its figures."""

import math
from collections.abc import Mapping

import numpy as np

from sb3_ablation.analysis import scores
from sb3_ablation.analysis.claims import FAILS, Claim
from sb3_ablation.analysis.curves import curve
from sb3_ablation.analysis.numbers import show_number
from sb3_ablation.analysis.tasks import Task, scores_of
from sb3_ablation.analysis.view import View
from sb3_ablation.report.claims import claim_tables, verdict_findings
from sb3_ablation.report.curve_figures import Chart, Panel, curve_pictures
from sb3_ablation.report.document import Block, Bullets, Cell, Heading, Paragraph, Section, Shown, Table
from sb3_ablation.report.looks import Looks
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.studies.lang2019.claims import BOUND, judge_claims
from sb3_ablation.studies.lang2019.early_peak import explain_early_peak
from sb3_ablation.studies.lang2019.protocol import CITATION, INTERVALS, PUBLISHED, UNMODELLED_DEPARTURES, Arm, arms_in

_WITH, _WITHOUT = ([Arm(replay, interval) for interval in INTERVALS] for replay in (True, False))
_FIGURES = [
    ("return", "with and without replay, and no target network", [Arm(True, 1), Arm(False, 1)]),
    ("return", "without replay", _WITHOUT),
    ("return", "with replay", _WITH),
    ("max_q", "without replay", _WITHOUT),
    ("max_q", "with replay", _WITH),
    ("return", "without replay, over 500 episodes", [Arm(False, 50, 500)]),
    ("return", "with replay, over 300 episodes", [Arm(True, 1, 300), Arm(True, 200, 300)]),
]
_ONCE = (
    "The authors' script fixes its target network only once: its first refresh assigns the online network and not a "
    "copy, so after C updates there is no target network."
)


def _claims(claims: list[Claim]) -> Section:
    findings = verdict_findings(claims, "the 2019 post's 11 claims")
    if any(each.verdict == FAILS for each in claims):
        findings.append(
            "These verdicts are on the protocol that the post describes. The authors' script departs from it, so a "
            "claim can fail here and still be true of their data."
        )
    caption = "The post's claims, in our words, tested on the protocol that it describes."
    return Section(findings, claim_tables(claims, "", caption))


def _mean_and_deviation(pair: tuple[float, float] | None) -> Shown:
    if pair is None:
        return Shown("n/a", {})
    return Shown("{} ({})".format(*map(show_number, pair)), {"": pair[0], "deviation": pair[1]})


def _published_row(arm: Arm, variant: VariantRuns) -> dict[str, Cell]:
    published = PUBLISHED[arm._replace(frozen_once=False)]
    row: dict[str, Cell] = {"Variant": variant.label, "n": len(variant.trials), "Their n": published.runs}
    for title, score, theirs in (
        ("final return", scores.final_return, published.final_return),
        ("peak Q", scores.peak_q, published.peak_q),
        ("final max-Q", lambda trial: scores.final(trial, "max_q"), published.final_max_q),
    ):
        values = scores_of(variant, score)
        with np.errstate(invalid="ignore"):
            row[f"Our {title}"] = _mean_and_deviation(
                (values.mean(), values.std(ddof=1) if len(values) > 1 else math.nan)
            )
        row[f"Published {title}"] = _mean_and_deviation(theirs)
    return row


def _frozen_once_finding(arms: Mapping[Arm, VariantRuns]) -> list[str]:
    lagged = [arm for arm in _WITH[1:] if arm._replace(frozen_once=True) in arms]
    if not lagged:
        return []
    ours = ", ".join(
        show_number(scores_of(arms[arm._replace(frozen_once=True)], scores.peak_q).mean()) for arm in lagged
    )
    theirs = ", ".join(f"{peak[0]:g}" for arm in lagged if (peak := PUBLISHED[arm].peak_q))
    return [
        "With replay and the target frozen only once, as in the authors' script, the mean peak Q at C = "
        f"{', '.join(str(arm.interval) for arm in lagged)} is {ours}. They published {theirs}."
    ]


def _figures(arms: Mapping[Arm, VariantRuns], looks: Looks) -> list[Block]:
    pictures: list[Block] = []
    for frozen_once in (False, True):
        for number, (name, subject, wanted) in enumerate(_FIGURES, 1):
            variants = [arms.get(arm._replace(frozen_once=frozen_once)) for arm in wanted]
            if None in variants:
                continue
            titles = {"iqm": "IQM, 95% interval", "mean": "Mean, two standard errors"}
            panels = [
                Panel(
                    "Training episodes",
                    {each.label: curve(each, name, "episode", centre) for each in variants if each},
                    title,
                )
                for centre, title in titles.items()
            ]
            y_label = "Max-Q" if name == "max_q" else "Validation return"
            caption = f"The post's figure {number}: {y_label} {subject}" + (
                ", with the target frozen only once." if frozen_once else "."
            )
            bounds = {label: [BOUND] for label in panels[0].curves if name == "max_q"}
            chart = Chart(
                f"study-figure-{number}" + "-frozen-once" * frozen_once,
                caption,
                y_label,
                panels,
                bounds,
                can_explode=name == "max_q",
            )
            pictures += curve_pictures(chart, looks)
    return pictures


def findings_on_divergence(task: Task) -> list[str]:
    if (peak := explain_early_peak(task)) is None:
        return []
    no_max, norm = peak.remedies["no max"], peak.remedies["LayerNorm"]
    answers = {
        (True, True): "So both play a part",
        (True, False): "So the max plays a part, and the evidence on the representation is inconclusive",
        (False, True): "So the representation plays a part, and the evidence on the max is inconclusive",
        (False, False): "So the evidence on both is inconclusive",
    }
    return [
        f"Maximisation bias or representation? With no target network, Q overshoots by a mean of {peak.overshoot}. A "
        f"target with no max leaves {no_max.overshoot}, or {no_max.remaining_share:.0%} of it. LayerNorm, which keeps "
        f"the max, leaves {norm.overshoot}, or {norm.remaining_share:.0%}. {answers[no_max.lowers, norm.lowers]}"
        + (", and the max cannot be the whole cause." if no_max.leaves_some else ".")
        + " The target with no max values the random policy, so its Q answers another question."
    ]


def section_of(view: View, looks: Looks) -> Section:
    arms = arms_in(results := view.results)
    section = _claims(judge_claims(arms))
    # Beside other environments, CartPole's own section has the same curves.
    figures = _figures(arms, looks) if len({each.env for each in results.variants}) == 1 else []
    if not section.blocks and not figures:  # a stray variant with the study's settings is no reproduction
        return section
    rows = [
        _published_row(arm, variant) for arm, variant in arms.items() if arm._replace(frozen_once=False) in PUBLISHED
    ]
    if any(arm.frozen_once for arm in arms):
        difference = (
            f"{_ONCE} Variants with freeze_target_once model that, and get no verdicts. They do not model its other "
            "departures:"
        )
    else:
        difference = (
            f"Published numbers can differ from ours because the script departs from the post's text. {_ONCE} The "
            "grid named released models that. Its other departures:"
        )
    section.findings += _frozen_once_finding(arms)
    section.blocks = [
        Heading("The 2019 study"),
        Paragraph(f"Source: {CITATION}."),
        *section.blocks[:1],
        *figures,
        *(
            [Table("published", "Means, with standard deviations over runs, beside the authors'.", rows)]
            if rows
            else []
        ),
        Paragraph(difference),
        Bullets(list(UNMODELLED_DEPARTURES)),
        *section.blocks[1:],
    ]
    return section
