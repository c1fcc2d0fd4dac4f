"""Refuse an axis whose levels are all one algorithm, and say why they are."""

from sb3_ablation.errors import InputError
from sb3_ablation.grids.equivalence import fingerprint
from sb3_ablation.grids.variants import COMPONENT, Variant
from sb3_ablation.settings import TrialSettings


def refuse_collapsed_axes(variants: list[Variant]) -> None:
    for axis in variants[0].cells[0]:
        contexts: dict[str, set[int]] = {}
        levels = set()
        for index, variant in enumerate(variants):
            for cell in variant.cells:
                levels.add(fingerprint(cell[axis]))
                contexts.setdefault(fingerprint([variant.task, {**cell, axis: None}]), set()).add(index)
        is_swept = len(contexts) < sum(len(variant.cells) for variant in variants)
        if is_swept and all(len(members) == 1 for members in contexts.values()):
            if axis.startswith(COMPONENT):
                raise InputError(f"{axis}: changes nothing. {_why_same(axis, variants[0].settings)}")
            where = "variants" if axis == "variant" else f"sweep.{axis}"
            raise InputError(
                f"{where}: all {len(levels)} are the same algorithm. {_why_same(axis, variants[0].settings)}"
            )


def _why_same(axis: str, settings: TrialSettings) -> str:
    agent, name = settings.agent, axis.removeprefix("agent.")
    if why := agent.idle_settings().get(name):
        return why
    if name == "target_update_interval":
        return (
            f"C counts steps and training happens every {agent.train_freq} steps, so any C up to that refreshes the "
            "target before each round of updates. Use larger values, a smaller train_freq, or bootstrap: online."
        )
    if name == "bootstrap":
        return "The target is refreshed before every update, so it is the online network. Raise target_update_interval."
    if not agent.replay:
        return "replay: false fixes the buffer, the batch, the sampling and the frequency. Turn replay on."
    return "They resolve to the same training; --dry-run on one of them shows its settings. Change one or remove it."
