"""The post's open question: is Q's early peak maximisation bias, or a poor representation?"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_ablation.analysis.inference import location
from sb3_ablation.analysis.numbers import LEVEL, Estimate
from sb3_ablation.analysis.scores import overshoot
from sb3_ablation.analysis.tasks import Task
from sb3_ablation.grids.equivalence import canonical
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.settings import TrialSettings
from sb3_ablation.studies.lang2019.protocol import arm_of

_CONTROLS: dict[str, dict[str, Any]] = {
    "no max": {"bootstrap": "mean", "target_update_interval": 1},
    "LayerNorm": {"policy": "LayerNormPolicy", "policy_kwargs": {"net_arch": [128]}},
}


@dataclass
class Remedy:
    overshoot: Estimate
    remaining_share: float  # of the plain overshoot
    lowers: bool  # the paired difference is below zero
    leaves_some: bool  # the overshoot is still past the margin


@dataclass
class EarlyPeak:
    overshoot: Estimate
    remedies: dict[str, Remedy]


def explain_early_peak(task: Task) -> EarlyPeak | None:
    """Needs the study's agent with replay and no target network, and the same with each control."""
    plain = next((each for each in task.variants if (arm := arm_of(each)) and arm[:2] == (True, 1)), None)
    if plain is None or (feasible := task.q_range(plain)) is None:
        return None
    settings = TrialSettings.parse(plain.settings)
    forms = [(canonical(TrialSettings.parse(each.settings)), each) for each in task.variants if not each.entry.imported]

    def sizes(variant: VariantRuns) -> dict[int, float]:
        return {trial.seed: overshoot(trial, *feasible).size for trial in variant.trials}

    before, remedies, level = sizes(plain), {}, 1 - (1 - LEVEL) / len(_CONTROLS)
    size = location(np.array(list(before.values())))
    for name, change in _CONTROLS.items():
        wanted = canonical(settings.model_copy(update={"agent": settings.agent.model_copy(update=change)}))
        after = next((sizes(each) for form, each in forms if form == wanted), {})
        if not (seeds := sorted(before.keys() & after.keys())) or not size.value > 0:
            return None
        left = location(np.array(list(after.values())))
        drops = np.array([0 if after[seed] == before[seed] else after[seed] - before[seed] for seed in seeds])
        remedies[name] = Remedy(
            left, left.value / size.value, location(drops, level).high < 0, left.low > feasible.margin
        )
    return EarlyPeak(size, remedies)
