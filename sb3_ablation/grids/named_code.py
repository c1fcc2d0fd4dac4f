"""The code that a trial's settings name."""

from collections.abc import Iterator, Mapping
from typing import Any

from sb3_ablation.settings import TrialSettings

# The RL Zoo writes nn.Tanh and th.optim.RMSprop.
_TORCH_PREFIXES = {"nn": "torch.nn", "th": "torch", "torch": "torch"}


def names_a_class(key: object, value: Any) -> bool:
    """Whether an entry of policy_kwargs is the name of something to import."""
    return str(key).endswith(("_class", "_fn")) and isinstance(value, str)


def full_name(name: str) -> str:
    first, dot, rest = name.partition(".")
    if ":" in name or (dot and first not in _TORCH_PREFIXES):
        return name
    return f"{_TORCH_PREFIXES[first]}.{rest}" if dot else f"torch.nn.{name}"


def _names_in(keywords: Mapping[str, Any]) -> Iterator[str]:
    for key, value in keywords.items():
        if isinstance(value, Mapping):
            yield from _names_in(value)
        elif names_a_class(key, value):
            yield full_name(value)


def own_names(settings: TrialSettings) -> tuple[str, ...]:
    """What the trial imports, other than torch's classes, Gymnasium's environments and the policies that we ship."""
    module, colon, _ = settings.env.rpartition(":")
    agent, calls = settings.agent, settings.calls()
    names = [module + colon, *(name for name, _ in calls), agent.policy, agent.bootstrap, agent.loss]
    names += [agent.replay_buffer_class or "", *settings.validation.probes]
    names += _names_in(settings.agent.policy_kwargs)
    return tuple(name for name in names if (":" in name or "." in name) and not name.startswith(("torch.", "torch:")))
