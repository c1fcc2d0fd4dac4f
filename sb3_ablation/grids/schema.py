"""What a grid file may say, and how one layer of settings overrides another."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from sb3_ablation.errors import InputError, suggestion
from sb3_ablation.grids.search_space import Tuning
from sb3_ablation.parsing import Count, Model, Number, Seed, as_list
from sb3_ablation.plain_data import Key
from sb3_ablation.settings import AgentSettings, TrialSettings

MAX_TRIALS = 200_000
MAX_VARIANTS = 10_000
_BUDGETS = ("episodes", "steps")


class AnalysisSettings(Model):
    """How results are read. None of it changes a trial."""

    score: str | None = None
    threshold: Number | None = None
    margin: Annotated[Number, Field(gt=0)] | None = None
    q_margin: Annotated[Number, Field(ge=0)] | None = None
    reward_range: tuple[Number, Number] | None = None
    score_range: tuple[Number, Number] | None = None
    training_episodes: Count | None = None

    @model_validator(mode="after")
    def _ranges_rise(self) -> Self:
        if self.reward_range and self.reward_range[0] > self.reward_range[1]:
            raise ValueError("analysis.reward_range: write the lower end first.")
        if self.score_range and self.score_range[0] >= self.score_range[1]:
            raise ValueError("analysis.score_range: write the lower end first, and make the ends differ.")
        return self


def _empty_as_mapping(value: Any) -> Any:
    return {} if value is None else value


def _check_name(name: Any) -> str:
    if not re.fullmatch(r"\w([\w .+-]{0,98}[\w+-])?", str(name)):
        raise ValueError("names the results folder, so it takes letters, digits, spaces and . + - _")
    return str(name)


class EnvEntry(Model):
    """An environment, with the settings that it has of its own."""

    id: str
    analysis: AnalysisSettings = Field(default_factory=AnalysisSettings)
    settings: dict[str, Any] = Field(default={})

    @classmethod
    def read(cls, entry: Any) -> Self:
        if not isinstance(entry, Mapping):
            return cls.model_validate({"id": entry})
        settings = {key: value for key, value in entry.items() if key not in ("id", "analysis")}
        if "id" not in entry or "env" in settings:
            raise ValueError("an entry with settings needs an id, as in {id: CartPole-v1, steps: 5000}")
        if isinstance(entry.get("analysis"), Mapping) and "score" in entry["analysis"]:
            raise ValueError("analysis.score holds for every environment, so it belongs at the top of the grid")
        return cls.parse({"id": entry["id"], "analysis": entry.get("analysis") or {}, "settings": as_layer(settings)})


class GridSettings(Model):
    """The keys of a grid that are not one trial's settings."""

    name: Annotated[str, BeforeValidator(_check_name)] = "grid"
    description: Annotated[str, BeforeValidator(lambda text: "" if text is None else str(text))] = ""
    env: Annotated[
        list[Annotated[EnvEntry, BeforeValidator(EnvEntry.read)]], BeforeValidator(as_list), Field(min_length=1)
    ]
    seeds: Count | Annotated[list[Seed], Field(min_length=1)] = 10
    agent_from: str | None = None
    sweep: dict[str, Annotated[list[Any], BeforeValidator(as_list)]] = Field(default={})
    variants: dict[str, Annotated[dict[str, Any], BeforeValidator(_empty_as_mapping)]] = Field(default={})
    components: Annotated[
        dict[str, Annotated[dict[str, Any], BeforeValidator(_empty_as_mapping)]], Field(max_length=100)
    ] = Field(default={})
    design: Annotated[
        list[Literal["add-one", "remove-one", "factorial"]], BeforeValidator(as_list), Field(min_length=1)
    ] = Field(default=["add-one", "remove-one"])
    tune: Annotated[Tuning, BeforeValidator(lambda given: given or {})] = Field(default_factory=Tuning)
    snapshots: bool = True
    analysis: AnalysisSettings = Field(default_factory=AnalysisSettings)


GRID_KEYS = ("extends", "overrides", *GridSettings.model_fields)


def path_of(key: str, top_keys: tuple[str, ...] = ()) -> list[str]:
    """Where a key such as `gamma`, `steps` or `validation.every` sits in a trial's settings."""
    path = [Key(part, int(part)) if re.fullmatch(r"-?[0-9]{1,18}", part) else part for part in key.split(".")]
    if path[0] in TrialSettings.model_fields or path[0] in top_keys:
        return path
    if path[0] in AgentSettings.model_fields:
        return ["agent", *path]
    known = [*TrialSettings.model_fields, *AgentSettings.model_fields, *top_keys]
    meant = {"c": "target_update_interval", "net_arch": "policy_kwargs.net_arch"}.get(key.lower())
    hint = f" Did you mean {meant}?" if meant else suggestion(path[0], known)
    raise InputError(f"{key}: unknown key.{hint}")


def nested(path: list[str], value: Any) -> Any:
    return {path[0]: nested(path[1:], value)} if path else value


def merge(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in layer.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge(base[key], value) if both else value
    return merged


def as_layer(flat: Mapping[str, Any]) -> dict[str, Any]:
    layer: dict[str, Any] = {}
    for key, value in flat.items():
        layer = merge(layer, nested(path_of(key), value))
    return layer


def override(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `layer` over `base`, less whatever in `base` would now mean something else or hide the new value."""
    base = dict(base)

    def forget(section: str, key: str) -> None:
        if isinstance(base.get(section), Mapping):
            base[section] = {name: value for name, value in base[section].items() if name != key}

    for unit, other in (_BUDGETS, _BUDGETS[::-1]):
        zoo_steps = other == "steps" and base.get("agent_from") and base.get(unit) is None
        if layer.get(unit) is not None and (base.pop(other, None) is not None or zoo_steps):
            forget("validation", "every")
    if isinstance(layer.get("agent"), Mapping) and "exploration_fraction" in layer["agent"]:
        forget("agent", "exploration_steps")
    if isinstance(layer.get("tune"), Mapping) and "over" in layer["tune"]:
        forget("tune", "over")
    replaced = [key for key in ("sweep", "variants", "components") if key in layer] + ["tune"] * (
        layer.get("tune") == {}
    )
    replaced += ["design"] * (layer.get("components") == {})
    if "env" in layer and as_list(layer["env"]) != as_list(base.get("env")):
        replaced.append("analysis")
    if layer.get("agent_from"):
        replaced += ["agent", *_BUDGETS]
        if "episodes" in base:
            forget("validation", "every")
    return merge({key: value for key, value in base.items() if key not in replaced}, layer)
