"""The settings of one trial. Their defaults are frozen, as those in `switches.py` are."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sb3_ablation.errors import suggestion
from sb3_ablation.parsing import Count, Data, Model, Number, Positive, Share, as_list
from sb3_ablation.plain_data import importable
from sb3_ablation.switches import WITHOUT_REPLAY, Algorithm, OnStockSB3, Switches

# Raise this when unchanged settings start to mean another experiment. Every trial then gets a new id.
SEMANTICS_VERSION = 1

VALIDATIONS_BY_DEFAULT = 20
PROBES = ("dormant", "rank", "grad_norm", "churn", "action_gap")
EDGE_MASS = "edge_mass"  # a probe that every categorical network gets
# The columns that every validation has.
METRICS = (
    "episode",
    "step",
    "updates",
    "return",
    "length",
    "start_q",
    "discounted_return",
    "max_q",
    "min_q",
    "min_acted_q",
)
# A list of `module:Class`, or of `module:Class: {arguments}`.
Calls = Annotated[list[str | dict[str, dict[str, Data] | None]], BeforeValidator(lambda given: as_list(given or []))]


def validation_interval(every: int | None, budget: float) -> int:
    return every or math.ceil(budget / VALIDATIONS_BY_DEFAULT)


def is_extra(column: str) -> bool:
    """Whether it holds a probe or a logged value. NaN there means that nothing was measured."""
    return column not in METRICS and not column.startswith("q_")


def calls_in(entries: Calls) -> list[tuple[str, dict[str, Any]]]:
    mappings: list[dict[str, Any]] = [{each: {}} if isinstance(each, str) else each for each in entries]
    return [(name, arguments or {}) for each in mappings for name, arguments in each.items()]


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
    replay_buffer_class: str | None = None
    replay_buffer_kwargs: dict[str, Data] = Field(default={})

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, values: Any) -> Any:
        """Give each meaning one spelling, so that it has one id."""
        if not isinstance(values, Mapping):
            return values
        values = {name: importable(name, value) if callable(value) else value for name, value in values.items()}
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
            mapped = dict(self.declared(OnStockSB3))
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


def column_of(probe: Any) -> str:
    return probe.replace(":", ".").rpartition(".")[2] if isinstance(probe, str) else getattr(probe, "__name__", "probe")


def _check_probes(probes: list[Any]) -> list[Any]:
    for probe in probes:
        if not callable(probe) and not (isinstance(probe, str) and (probe in PROBES or ":" in probe or "." in probe)):
            raise ValueError(
                f"{probe} is not one of {', '.join(PROBES)}, or module:function.{suggestion(probe, PROBES)}"
            )
    taken = (*METRICS, "env", "variant", "seed", "q_error", "training", EDGE_MASS)
    for name, count in Counter([*taken, *map(column_of, probes)]).items():
        if count > 1 or (name.startswith("q_") and name not in taken):
            raise ValueError(f"the column {name} would be taken for another. Rename the function")
    return probes


class ValidationSettings(Model):
    every: Count | None = None
    episodes: Annotated[Count, Field(le=10_000)] = 1
    epsilon: Share = 0.05
    final_episodes: Annotated[Count, Field(le=10_000)] = 10
    states: dict[str, Data] = Field(default={})
    probes: Annotated[list[Any], BeforeValidator(lambda given: as_list(given or [])), AfterValidator(_check_probes)] = (
        Field(default=[])
    )


class TrialSettings(Model):
    """Everything but the seed that decides a trial's numbers."""

    env: str
    env_kwargs: dict[str, Data] = Field(default={})
    wrappers: Calls = Field(default=[])
    callbacks: Calls = Field(default=[])
    agent_class: Annotated[Calls, Field(max_length=1)] = Field(default=[])
    max_episode_steps: Count | None = None
    episodes: Count | None = None
    steps: Count | None = None
    agent: AgentSettings = Field(default_factory=AgentSettings)
    validation: ValidationSettings = Field(default_factory=ValidationSettings)

    @model_validator(mode="after")
    def _need_one_budget(self) -> Self:
        if (self.episodes is None) == (self.steps is None):
            raise ValueError("episodes, steps: give exactly one budget, such as episodes: 100 or steps: 50000.")
        if self.agent_class and self.agent.engine == "sb3":
            raise ValueError("agent_class: engine: sb3 runs unmodified SB3. Remove one of them.")
        if functions := list(filter(callable, self.validation.probes)):
            raise ValueError(f"validation.probes: write it as {importable('validation.probes', functions[0])}.")
        return self

    def calls(self) -> list[tuple[str, dict[str, Any]]]:
        """Each class that is named with its arguments: the wrappers, the callbacks and the agent's."""
        return calls_in([*self.wrappers, *self.callbacks, *self.agent_class])

    def changes(self) -> dict[str, Any]:
        """The settings that differ from the frozen defaults."""
        return self.model_dump(mode="json", exclude_defaults=True)
