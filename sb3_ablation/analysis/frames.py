"""A view as tidy DataFrames."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from sb3_ablation.analysis.curves import curve
from sb3_ablation.analysis.effects import Effect
from sb3_ablation.analysis.named_scores import built_in_scores, probe_scores
from sb3_ablation.analysis.pooling import PooledEffect
from sb3_ablation.analysis.style import refuse_unknown
from sb3_ablation.analysis.tasks import Task
from sb3_ablation.analysis.view import View
from sb3_ablation.errors import InputError
from sb3_ablation.grids.variants import COMPONENT, level_name
from sb3_ablation.plain_data import show
from sb3_ablation.results.runs import VariantRuns

POOLED = "pooled"
_EFFECT_COLUMNS = (
    "env", "score", "contrast", "kind", "ours", "theirs", "at", "n", "paired", "unit", "estimate", "low", "high",
    "p_value", "margin", "verdict", "between_envs", "between_envs_p_value",
)  # fmt: skip


def _setting_columns(view: View, variant: VariantRuns) -> dict[str, Any]:
    cell = variant.cell
    settings = variant.flat_settings() | {
        key.removeprefix(COMPONENT): cell[key] for key in cell if key.startswith(COMPONENT)
    }
    arm = level_name("variant", cell["variant"], view.naming.labels) if "variant" in cell else variant.label
    plain = {key: show(value) if isinstance(value, list | dict) else value for key, value in settings.items()}
    return {"arm": arm, "tuned": variant.search is not None, **{key: plain[key] for key in plain if key != "env"}}


def scores_frame(view: View) -> pd.DataFrame:
    probes = probe_scores(trial for each in view.results.variants for trial in each.trials)
    rows, names = [], dict[str, None]()
    for task in view.tasks:
        scores = built_in_scores(task.variants[0].settings, task.analysis.model_dump()) | probes
        scores = {name: view.score_on(task, name) for name in [*scores, view.score_name]}
        names |= dict.fromkeys(scores)
        for variant in task.variants:
            settings = _setting_columns(view, variant)
            rows += [
                {
                    **settings,
                    **{f"{unit}_taken": count for unit, count in trial.totals.items()},
                    **{name: score.of(trial) for name, score in scores.items()},
                    **{"env": task.title, "variant": variant.label, "seed": trial.seed},
                }
                for trial in variant.trials
            ]
    frame = pd.DataFrame(rows)
    first = ["env", "variant", "seed", *names, "episodes_taken", "steps_taken", "updates_taken"]
    return frame.reindex(columns=list(dict.fromkeys([*first, *frame.columns])))


def effects_frame(effects: Iterable[tuple[Task | None, Effect]], score: str) -> pd.DataFrame:
    """No task stands for an effect that is pooled."""

    def row(task: Task | None, effect: Effect) -> tuple[Any, ...]:
        contrast = effect.contrast
        return (
            POOLED if task is None else task.title,
            score,
            *(contrast.name, contrast.kind, contrast.ours, contrast.theirs, contrast.level),
            *(effect.n, effect.paired),
            "normalised" if task is None else "percentile rank" if effect.on_ranks else "score",
            *effect.estimate[:3],
            *(effect.p_value, effect.margin or math.nan, effect.verdict),
            *((effect.sameness, effect.differs_p_value) if isinstance(effect, PooledEffect) else ("", math.nan)),
        )

    return pd.DataFrame([row(*each) for each in effects], columns=_EFFECT_COLUMNS)


def all_effects(view: View, name: str) -> list[tuple[Task | None, Effect]]:
    return [
        *((None, each) for group in view.groups for each in view.pooled(group, name)),
        *((task, each) for task in view.tasks for each in view.effects_on(task, name)),
    ]


def curves_frame(view: View, metric: str, against: str) -> pd.DataFrame:
    if against not in ("step", "episode"):
        raise InputError(f"against: should be 'step' or 'episode' (got {against!r}).")
    kinds = {trial.validations.dtype for each in view.results.variants for trial in each.trials}
    refuse_unknown("metric", [metric], {"training", "q_error", *(name for kind in kinds for name in kind.names or ())})
    rows = [
        (task.title, variant.label, *point)
        for task in view.tasks
        for variant in task.variants
        if (found := curve(variant, metric, against, window=task.training_episodes))
        for point in zip(found.x, found.y, found.low, found.high, strict=True)
    ]
    return pd.DataFrame(rows, columns=["env", "variant", against, "iqm", "low", "high"])
