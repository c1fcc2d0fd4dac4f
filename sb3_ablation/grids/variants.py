"""A variant, its name, and the ids of its trials, which follow from its content."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any

from sb3_ablation import settings as settings_module
from sb3_ablation.grids.equivalence import fingerprint
from sb3_ablation.grids.named_code import own_names
from sb3_ablation.grids.search_space import Axis
from sb3_ablation.plain_data import show
from sb3_ablation.settings import TrialSettings
from sb3_ablation.switches import Algorithm, Label

# A component's key in a cell starts with this.
COMPONENT = "components."


def digest(content: Any) -> str:
    return hashlib.sha256(fingerprint(content).encode()).hexdigest()[:20]


@dataclass
class Variant:
    """One algorithm on one environment. It fills several cells of the grid if they are all that algorithm."""

    settings: TrialSettings
    task: str  # the environment's id, with its own settings if the id is listed twice
    analysis: dict[str, Any] = field(default_factory=dict)  # the environment's own
    names: list[str] = field(default_factory=list)
    cells: list[dict[str, Any]] = field(default_factory=list)
    # A tuned variant has the grid's shared setting, and a candidate for each setting that its search tries.
    over: dict[str, Axis] = field(default_factory=dict)
    candidates: list["Variant"] = field(default_factory=list)
    tuned: dict[str, Any] = field(default_factory=dict)  # a candidate's values

    @property
    def label(self) -> str:
        return self.names[0] + (f" (+{len(self.names) - 1} identical)" if len(self.names) > 1 else "")

    @cached_property
    def key(self) -> str:
        # Format 1 had no record of inputs, so its trials can count only where nothing is imported.
        imports = {"inputs": "recorded"} if own_names(self.settings) else {}
        return digest([settings_module.SEMANTICS_VERSION, self.settings.changes(), imports])

    def trial_id(self, seed: int) -> str:
        return digest([self.key, seed])


def short_name(key: str) -> str:
    if key.startswith(COMPONENT):
        return key.removeprefix(COMPONENT)
    name = re.sub(r"^(agent\.)?((policy|bootstrap|loss)_kwargs\.)?", "", key)
    return next((label.text for each, label in Algorithm.declared(Label) if each == name), name)


Labels = Mapping[str, str]  # the user's words for ours
NO_LABELS: Labels = MappingProxyType({})


def switch_name(key: str, labels: Labels) -> str:
    return labels.get(short_name(key), short_name(key))


def level_name(key: str, value: Any, labels: Labels = NO_LABELS) -> str:
    """A switch at one level. A component has its name at both."""
    if key.startswith(COMPONENT):
        return switch_name(key, labels)
    if key == "variant":
        return labels.get(value, value)
    return labels.get(f"{short_name(key)}={show(value)}", f"{switch_name(key, labels)}={show(value)}")


def _set_name(components: Mapping[str, Any], labels: Labels) -> str:
    having, lacking = (
        [level_name(key, is_on, labels) for key, is_on in components.items() if is_on == each] for each in (True, False)
    )
    if len(having) <= max(len(lacking), 1):
        return " + ".join(having) or labels.get("base", "base")
    return labels.get("all", "all") + f" but {' and '.join(lacking)}" * bool(lacking)


def levels_of(cell: Mapping[str, Any], labels: Labels = NO_LABELS) -> dict[str, str]:
    """The name of each switch's level. The components together count as one switch."""
    components = {key: value for key, value in cell.items() if key.startswith(COMPONENT)}
    others = {key: level_name(key, value, labels) for key, value in cell.items() if key not in components}
    return {COMPONENT: _set_name(components, labels), **others} if components else others


def name_of(cell: Mapping[str, Any], labels: Labels = NO_LABELS) -> str:
    return ", ".join(levels_of(cell, labels).values()) or "DQN"
