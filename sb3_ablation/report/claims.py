"""The verdicts on a publication's claims."""

import math

from sb3_ablation.analysis.claims import FAILS, HOLDS, INCONCLUSIVE, Claim, Condition
from sb3_ablation.report.document import Block, Cell, Shown, Table, listed

_PLURALS = {HOLDS: "hold", FAILS: "do not hold", INCONCLUSIVE: "are inconclusive"}


def _range(condition: Condition) -> Shown:
    low, high = condition.low, condition.high
    text = f"under {high:g}" if math.isinf(low) else f"over {low:g}" if math.isinf(high) else f"{low:g} to {high:g}"
    return Shown(text, {"low": float(low), "high": float(high)})


def _deciding(claim: Claim) -> str:
    """The first of the conditions that have the claim's verdict. The table of conditions has them all."""
    alike = [each for each in claim.evidence if each.verdict == claim.verdict]
    share = f"Of its {len(claim.evidence)} conditions, {len(alike)} {_PLURALS[claim.verdict]}, such as " * (
        len(alike) > 1
    )
    return f"{share}{alike[0].condition.name}: {alike[0].estimate}"


def verdict_findings(claims: list[Claim], whose: str) -> list[str]:
    if not claims:
        return []
    numbers = {verdict: [str(each.number) for each in claims if each.verdict == verdict] for verdict in _PLURALS}
    tally = [
        f"Claim {found[0]} {'is ' * (verdict == INCONCLUSIVE)}{verdict}."
        if len(found) == 1
        else f"Claims {listed(found)} {_PLURALS[verdict]}."
        for verdict, found in numbers.items()
        if found
    ]
    findings = [f"These runs test {len(claims)} of {whose}. {' '.join(tally)}"]
    findings += [
        f"Claim {each.number} does not hold: {each.text} ({_deciding(each)})"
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
            "Deciding numbers": _deciding(each),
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
