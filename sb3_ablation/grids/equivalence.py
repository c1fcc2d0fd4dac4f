"""The rule by which two variants are the same algorithm. docs/grids.md states it in words."""

import json
from typing import Any

from sb3_ablation.settings import TrialSettings

_DEFAULT_WIDTHS = {"MlpPolicy": [64, 64], "StudyPolicy": [128]}


def canonical(settings: TrialSettings) -> dict[str, Any]:
    """The settings with each choice that cannot affect training removed or given one spelling."""
    given, form = settings.agent, settings.model_dump(mode="json")
    agent = form["agent"]
    if settings.callbacks or settings.agent_class or given.replay_buffer_class:  # they may read or change anything
        return form
    del agent["replay"]  # it acts only through the buffer, batch and frequency, which are already resolved

    if given.sampling == "newest" and given.batch_size == 1 and given.n_steps == 1:
        agent["buffer_size"] = 1
    if agent["buffer_size"] == 1 and given.sampling != "prioritized":
        agent["sampling"] = "uniform"
    agent["gradient_steps"] = given.updates_per_rollout if given.updates_per_rollout is not None else -1

    # SB3 counts C in steps and trains only between rollouts. With C no longer than a rollout, every
    # round of updates starts from a fresh copy; and if that round is one update, the copy is the online network.
    rollout_steps = given.train_freq if isinstance(given.train_freq, int) else 1
    if given.tau == 1 and not given.freeze_target_once and given.target_update_interval <= rollout_steps:
        agent["target_update_interval"] = 1
        doubles = () if given.policy_kwargs.get("noisy") else ("double", "inverse_double")  # two draws of noise differ
        if given.updates_per_rollout == 1 and given.bootstrap in ("target", *doubles):
            agent["bootstrap"] = "online"
    for name in given.model_copy(update={"bootstrap": agent["bootstrap"]}).idle_settings():
        del agent[name]

    if given.policy in _DEFAULT_WIDTHS:
        agent["policy"] = "MlpPolicy"
        agent["policy_kwargs"].setdefault("net_arch", _DEFAULT_WIDTHS[given.policy])
    return form


def fingerprint(form: Any) -> str:
    return json.dumps(form, sort_keys=True)
