"""The verdicts on a publication's claims."""

import math

from sb3_ablation.analysis.claims import FAILS, HOLDS, INCONCLUSIVE, Claim, Condition
from sb3_ablation.report.document import Block, Cell, Table, listed

_PLURALS = {HOLDS: "hold", FAILS: "do not hold", INCONCLUSIVE: "are inconclusive"}


def _range(condition: Condition) -> str:
    if math.isinf(condition.low):
        return f"under {condition.high:g}"
    return f"over {condition.low:g}" if math.isinf(condition.high) else f"{condition.low:g} to {condition.high:g}"


def _deciding(claim: Claim, most: int) -> str:
    return listed(
        [f"{each.condition.name}: {each.estimate}" for each in claim.evidence if each.verdict == claim.verdict], most
    )


def verdict_findings(claims: list[Claim], whose: str) -> list[str]:
    if not claims:
        return []
    numbers = {verdict: [str(each.number) for each in claims if each.verdict == verdict] for verdict in _PLURALS}
    tally = [
        f"Claim {found[0]} {'is ' * (verdict == INCONCLUSIVE)}{verdict}."
        if len(found) == 1
        else f"Claims {', '.join(found)} {_PLURALS[verdict]}."
        for verdict, found in numbers.items()
        if found
    ]
    findings = [f"These runs test {len(claims)} of {whose}, which are listed below. {' '.join(tally)}"]
    findings += [
        f"Does not hold, claim {each.number}: {each.text} We measure {_deciding(each, 1)}."
        for each in claims
        if each.verdict == FAILS
    ]
    return findings


def claim_tables(claims: list[Claim], prefix: str, caption: str) -> list[Block]:
    if not claims:
        return []
    verdicts: list[dict[str, Cell]] = [
        {
            "No.": each.number,
            "Claim": each.text,
            "Verdict": each.verdict,
            "Rule": each.rule,
            "Deciding numbers": _deciding(each, 2),
        }
        for each in claims
    ]
    evidence: list[dict[str, Cell]] = [
        {
            "No.": claim.number,
            "Condition": each.condition.name,
            "n": len(each.condition.values),
            "Mean": each.estimate,
            "Required": _range(each.condition),
            "Outcome": each.verdict,
        }
        for claim in claims
        for each in claim.evidence
    ]
    rule = (
        "A claim holds if every one of its intervals lies inside the required range, and does not hold if one lies "
        "wholly outside. Intervals are t intervals over seeds, at 95% for each claim as a whole (Bonferroni). If a "
        "run is non-finite, the median and its order-statistic interval are used."
    )
    return [Table(f"{prefix}claims", caption, verdicts), Table(f"{prefix}claim-conditions", rule, evidence)]
