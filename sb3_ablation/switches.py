"""Each of the agent's settings, declared once: its default, its label, when it is idle and what it refuses.

The defaults are frozen: an id hashes only what differs from them, so a changed default would give stored
results a new meaning. A new switch must default to the behaviour from before it existed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sb3_ablation.errors import suggestion
from sb3_ablation.parsing import Count, CountOrZero, Integer, Model, Number, Positive, Share, off_as_none

WITHOUT_REPLAY = {"buffer_size": 1, "batch_size": 1, "train_freq": 1, "gradient_steps": 1}
BOOTSTRAPS = ("target", "online", "double", "inverse_double", "mean", "mellowmax", "expected_sarsa", "munchausen")
LOSSES = ("huber", "mse")


@dataclass(frozen=True)
class Label:
    """Its name in a variant's label."""

    text: str


@dataclass(frozen=True)
class Idle:
    """When it cannot affect training, so that variants which differ only in it run once; and what to tell the user."""

    when: Callable[[Any], object]
    why: str


@dataclass(frozen=True)
class Refuses:
    """The settings with which it has no meaning."""

    when: Callable[[Any], object]
    why: str


class OnStockSB3:
    """A grid with `engine: sb3` can map it onto unmodified SB3."""


def _rule(names: tuple[str, ...]) -> AfterValidator:
    def check(rule: Any) -> Any:
        if callable(rule) or (isinstance(rule, str) and (rule in names or ":" in rule or "." in rule)):
            return rule
        raise ValueError(f"should be one of {', '.join(names)}, or module:function.{suggestion(rule, names)}")

    return AfterValidator(check)


_NO_TARGET = Idle(lambda a: a.bootstrap == "online", "bootstrap: online has no target network. Use bootstrap: target.")
_NO_PRIORITIES = Idle(lambda a: a.sampling != "prioritized", "It acts only with sampling: prioritized. Set that.")


class Switches(Model):
    """The arguments that AblationDQN adds to SB3's DQN. docs/agent.md describes each."""

    replay: Annotated[bool, OnStockSB3()] = True
    bootstrap: Annotated[Any, _rule(BOOTSTRAPS)] = "target"
    bootstrap_kwargs: Annotated[
        dict[str, Any],
        Refuses(
            lambda a: a.bootstrap_kwargs and a.bootstrap in BOOTSTRAPS[:5],
            "this bootstrap takes none. Put them in the variant whose rule does.",
        ),
        Refuses(
            lambda a: (
                a.bootstrap == "munchausen"
                and not (isinstance(tau := a.bootstrap_kwargs.get("tau", 1), Real) and float(tau) > 0)
            ),
            "munchausen's tau must be above 0.",
        ),
    ] = Field(default={})
    freeze_target_once: Annotated[
        bool,
        _NO_TARGET,
        Refuses(lambda a: a.freeze_target_once and a.tau != 1, "the target is never refreshed, so tau must stay 1."),
    ] = False
    loss: Annotated[Any, _rule(LOSSES)] = "huber"
    loss_kwargs: Annotated[
        dict[str, Any],
        Refuses(
            lambda a: a.loss_kwargs and a.loss in LOSSES,
            "this loss takes none. Put them in the variant whose loss does.",
        ),
    ] = Field(default={})
    optimizer: Literal["adam", "adamw", "rmsprop", "sgd"] = "adam"
    sampling: Annotated[
        Literal["uniform", "newest", "prioritized"],
        Refuses(
            lambda a: a.sampling == "prioritized" and not a.replay,
            "prioritized needs replay, since a buffer of one transition leaves no choice.",
        ),
    ] = "uniform"
    priority_alpha: Annotated[Share, _NO_PRIORITIES] = 0.6
    priority_beta: Annotated[Share, _NO_PRIORITIES] = 0.4
    exploration_steps: Annotated[Count | None, OnStockSB3()] = None
    exploration_decay: Literal["linear", "exponential"] = "linear"
    exploration_delay_steps: Annotated[
        CountOrZero,
        Refuses(
            lambda a: a.exploration_delay_steps and a.exploration_steps is None, "needs exploration_steps as well."
        ),
    ] = 0
    engine: Annotated[Literal["auto", "gymnasium", "torch", "sb3"], OnStockSB3()] = "auto"

    @classmethod
    @cache
    def declared(cls, kind: type) -> list[tuple[str, Any]]:
        """Each setting's name with each of its declarations of one kind."""
        return [
            (name, each)
            for name, field in cls.model_fields.items()
            for each in field.metadata
            if isinstance(each, kind)
        ]


class Algorithm(Switches):
    """The switches together with SB3's own numbers, which have SB3's defaults."""

    buffer_size: Count = 1_000_000
    learning_starts: CountOrZero = 100
    batch_size: Count = 32
    tau: Annotated[Share, _NO_TARGET] = 1.0
    gamma: Share = 0.99
    gradient_steps: Annotated[Integer, Field(ge=-1)] = 1
    n_steps: Annotated[
        Count,
        Refuses(
            lambda a: a.n_steps > 1 and not a.replay,
            "above 1 needs replay, since a buffer of one transition holds no longer return.",
        ),
    ] = 1
    target_update_interval: Annotated[Count, Label("C"), _NO_TARGET] = 10_000
    exploration_fraction: Annotated[
        Number,
        Field(ge=0),
        Idle(lambda a: a.exploration_steps is not None, "exploration_steps overrides it. Sweep that instead."),
    ] = 0.1
    exploration_initial_eps: Share = 1.0
    exploration_final_eps: Share = 0.05
    max_grad_norm: Annotated[Positive | None, BeforeValidator(off_as_none)] = 10.0

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        for name, refusal in self.declared(Refuses):
            if refusal.when(self):
                raise ValueError(f"{name}: {refusal.why}")
        return self

    def idle_settings(self) -> dict[str, str]:
        """Those that cannot affect training, and why."""
        return {name: idle.why for name, idle in self.declared(Idle) if idle.when(self)}
