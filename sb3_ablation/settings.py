"""The settings of one trial. Grids, trial ids and the agent all use these models.

The defaults are frozen: an id hashes only what differs from them, so a changed default would give stored
results a new meaning. A new switch must default to the behaviour from before it existed.
"""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError, model_validator

from sb3_ablation.errors import InputError, suggestion
from sb3_ablation.plain_data import as_data, as_json

# Raise this when unchanged settings start to mean another experiment. Every trial then gets a new id.
SEMANTICS_VERSION = 1

VALIDATIONS_BY_DEFAULT = 20
WITHOUT_REPLAY = {"buffer_size": 1, "batch_size": 1, "train_freq": 1, "gradient_steps": 1}


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not on or off")
    return value


def _off_as_none(value: Any) -> Any:
    is_off = value is False or value == math.inf or (isinstance(value, str) and value.lower() in ("none", "off"))
    return None if is_off else value


def as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple | range) else [value]


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_boolean)]
Integer = Annotated[int, Field(le=10**15), BeforeValidator(_refuse_boolean)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[Integer, Field(ge=1)]
CountOrZero = Annotated[Integer, Field(ge=0)]
Seed = Annotated[CountOrZero, Field(lt=2**32)]
Data = Annotated[Any, BeforeValidator(as_data), PlainSerializer(as_json, when_used="json")]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, or raise an InputError of one line about the first fault."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(cls._explain(error.errors()[0])) from None

    @classmethod
    def _explain(cls, fault: Mapping[str, Any]) -> str:
        model: type[BaseModel] | None = cls
        annotation, path = None, []
        for key in fault["loc"]:
            if model is None:
                break
            path.append(str(key))
            if key not in model.model_fields:
                return f"{'.'.join(path)}: unknown key.{suggestion(key, model.model_fields)}"
            annotation = model.model_fields[key].annotation
            model = annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
        message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if model is not None and fault["type"] == "value_error":
            return message
        if path[-1:] == ["over"] and fault["type"] == "value_error":
            return f"{'.'.join(path)}.{message}"
        if fault["type"] == "missing":
            return f"{'.'.join(path)}: this key is required."
        if fault["type"] in ("model_type", "dict_type"):
            message = "should be a mapping of keys to values"
        hint = suggestion(fault["input"], get_args(annotation)) if fault["type"] == "literal_error" else ""
        if isinstance(fault["input"], str) and re.fullmatch(r"-?\d+,\d+", fault["input"]):
            hint = " Write a number with a decimal point, and with no comma."
        return f"{'.'.join(path)}: {message} (got {repr(fault['input'])[:60]}).{hint}"


class Switches(Model):
    """The arguments that AblationDQN adds to SB3's DQN. docs/agent.md describes each."""

    replay: bool = True
    bootstrap: Literal["target", "online", "double", "inverse_double", "mean"] = "target"
    freeze_target_once: bool = False
    loss: Literal["huber", "mse"] = "huber"
    optimizer: Literal["adam", "rmsprop", "sgd"] = "adam"
    sampling: Literal["uniform", "newest", "prioritized"] = "uniform"
    priority_alpha: Share = 0.6
    priority_beta: Share = 0.4
    exploration_steps: Count | None = None
    exploration_decay: Literal["linear", "exponential"] = "linear"
    exploration_delay_steps: CountOrZero = 0
    engine: Literal["auto", "gymnasium", "torch", "sb3"] = "auto"


class Algorithm(Switches):
    """The switches together with SB3's own numbers, which have SB3's defaults."""

    buffer_size: Count = 1_000_000
    learning_starts: CountOrZero = 100
    batch_size: Count = 32
    tau: Share = 1.0
    gamma: Share = 0.99
    gradient_steps: Annotated[Integer, Field(ge=-1)] = 1
    n_steps: Count = 1
    target_update_interval: Count = 10_000
    exploration_fraction: Annotated[Number, Field(ge=0)] = 0.1
    exploration_initial_eps: Share = 1.0
    exploration_final_eps: Share = 0.05
    max_grad_norm: Annotated[Positive | None, BeforeValidator(_off_as_none)] = 10.0

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if not self.replay and self.n_steps > 1:
            raise ValueError("n_steps: above 1 needs replay, since a buffer of one transition holds no longer return.")
        if not self.replay and self.sampling == "prioritized":
            raise ValueError("sampling: prioritized needs replay, since a buffer of one transition leaves no choice.")
        if self.exploration_delay_steps and self.exploration_steps is None:
            raise ValueError("exploration_delay_steps: needs exploration_steps as well.")
        if self.freeze_target_once and self.tau != 1:
            raise ValueError("freeze_target_once: the target is never refreshed, so tau must stay 1.")
        return self


class LinearRate(Model):
    """The arguments of SB3's LinearSchedule."""

    start: Positive
    end: Annotated[Number, Field(ge=0)] = 0.0
    end_fraction: Annotated[Share, Field(gt=0)] = 1.0


def _read_rate(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("lin_"):  # the RL Zoo's notation
        value = {"start": value.removeprefix("lin_")}
    return LinearRate.parse(value) if isinstance(value, Mapping) else value


def updates_per_target(interval_steps: int, rollout_steps: int, gradient_steps: int) -> float:
    """The mean number of updates between two refreshes. SB3 counts C in steps, and trains only between rollouts."""
    return max(interval_steps / rollout_steps, 1) * (gradient_steps if gradient_steps >= 0 else rollout_steps)


class AgentSettings(Algorithm):
    """AblationDQN's arguments as plain data."""

    policy: str = "MlpPolicy"
    policy_kwargs: dict[str, Data] = Field(default={})
    learning_rate: Annotated[Positive | LinearRate, BeforeValidator(_read_rate)] = 1e-4
    train_freq: Count | tuple[Count, Literal["step", "episode"]] = 4
    device: str = "cpu"

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, values: Any) -> Any:
        """Give each meaning one spelling, so that it has one id."""
        if not isinstance(values, Mapping):
            return values
        values = dict(values)
        frequency = values.get("train_freq")
        if isinstance(frequency, list | tuple) and list(frequency[1:]) == ["step"]:
            values["train_freq"] = frequency[0]
        keywords = values.get("policy_kwargs")
        if isinstance(keywords, Mapping) and keywords.get("net_arch") is not None:
            values["policy_kwargs"] = {**keywords, **_Widths.parse({"net_arch": keywords["net_arch"]}).model_dump()}
        return values

    @model_validator(mode="after")
    def _refuse_what_a_trial_cannot_mean(self) -> Self:
        if self.replay and self.buffer_size < self.batch_size:
            raise ValueError(
                f"buffer_size: {self.buffer_size} is smaller than batch_size {self.batch_size}. Raise it, or write "
                "replay: false to learn from one transition at a time."
            )
        if self.engine == "sb3":
            mapped = ("replay", "exploration_steps", "engine")
            changed = self.model_dump(include=set(Switches.model_fields), exclude_defaults=True)
            if refused := [name for name in changed if name not in mapped]:
                raise ValueError(f"{', '.join(refused)}: stock SB3 has no such switch. Remove it or engine: sb3.")
        return self

    def resolved(self) -> Self:
        """The settings that take effect: turning replay off overrides the buffer, the batch and the frequency."""
        return self if self.replay else self.model_copy(update=WITHOUT_REPLAY)

    @property
    def updates_per_rollout(self) -> int | None:
        if self.gradient_steps >= 0:
            return self.gradient_steps
        return self.train_freq if isinstance(self.train_freq, int) else None

    @property
    def target_lag_updates(self) -> float | None:
        """The mean number of updates that share one target network; None if episodes set the pace."""
        if self.bootstrap == "online":
            return 1
        if self.freeze_target_once:
            return self.target_update_interval
        if not isinstance(self.train_freq, int):
            return None
        return updates_per_target(self.target_update_interval, self.train_freq, self.gradient_steps)


class _Widths(Model):
    net_arch: Annotated[list[Count], BeforeValidator(as_list), Field(max_length=100)]


class ValidationSettings(Model):
    every: Count | None = None
    episodes: Annotated[Count, Field(le=10_000)] = 1
    epsilon: Share = 0.05
    final_episodes: Annotated[Count, Field(le=10_000)] = 10
    states: dict[str, Data] = Field(default={})


class TrialSettings(Model):
    """Everything but the seed that decides a trial's numbers."""

    env: str
    env_kwargs: dict[str, Data] = Field(default={})
    wrappers: Annotated[list[str | dict[str, dict[str, Data]]], BeforeValidator(as_list)] = Field(default=[])
    max_episode_steps: Count | None = None
    episodes: Count | None = None
    steps: Count | None = None
    agent: AgentSettings = Field(default_factory=AgentSettings)
    validation: ValidationSettings = Field(default_factory=ValidationSettings)

    @model_validator(mode="after")
    def _need_one_budget(self) -> Self:
        if (self.episodes is None) == (self.steps is None):
            raise ValueError("episodes, steps: give exactly one budget, such as episodes: 100 or steps: 50000.")
        return self

    def wrapper_calls(self) -> list[tuple[str, dict[str, Any]]]:
        entries: list[dict[str, Any]] = [{each: {}} if isinstance(each, str) else each for each in self.wrappers]
        return [call for entry in entries for call in entry.items()]

    def changes(self) -> dict[str, Any]:
        """The settings that differ from the frozen defaults."""
        return self.model_dump(mode="json", exclude_defaults=True)
