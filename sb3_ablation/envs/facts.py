"""What is known of the standard environments, and whether a stated scale of returns can be theirs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Facts(NamedTuple):
    floor: float  # the return of an agent that fails at once, or never reaches the goal
    solved: float  # Gymnasium's reward threshold
    best: float  # no agent does better
    rewards: tuple[float, float] | None


FACTS = {
    "CartPole-v0": Facts(0, 195, 200, (1, 1)),
    "CartPole-v1": Facts(0, 475, 500, (1, 1)),
    "Acrobot-v1": Facts(-500, -100, 0, (-1, 0)),
    "MountainCar-v0": Facts(-200, -110, 0, (-1, -1)),
    "LunarLander-v3": Facts(-200, 200, 400, None),  # roughly a random policy's floor; its shaping has no stated bound
    "FrozenLake-v1": Facts(0, 0.7, 1, (0, 1)),
    "FrozenLake8x8-v1": Facts(0, 0.85, 1, (0, 1)),
    "Taxi-v4": Facts(-200, 8, 20, (-10, 20)),
}


def facts_of(settings: Mapping[str, Any]) -> Facts | None:
    """None for an altered environment, whose rewards may be anything."""
    return None if settings.get("env_kwargs") or settings.get("wrappers") else FACTS.get(settings["env"])


def is_standard(settings: Mapping[str, Any]) -> bool:
    """Whether its returns are on the scale that others publish."""
    return facts_of(settings) is not None and not settings.get("max_episode_steps")


def misfits(
    scale: Mapping[str, Any], settings: Mapping[str, Any], returns: Sequence[float] = (), rewards: Sequence[float] = ()
) -> dict[str, str]:
    """The keys of an `analysis` block that cannot be meant for this environment, and why.

    `returns` and `rewards` are any that it was seen to give.
    """
    found, facts = {}, facts_of(settings)
    rewards = [*rewards, *((facts and facts.rewards) or ())]
    if (stated := scale.get("reward_range")) and rewards and not stated[0] <= min(rewards) <= max(rewards) <= stated[1]:
        found["reward_range"] = f"its rewards run from {min(rewards):g} to {max(rewards):g}"
    if (stated := scale.get("score_range")) and len(returns):
        # A poor agent can fall far below the return that counts as failing, and no agent far above the best.
        width = stated[1] - stated[0]
        if max(returns) > stated[1] + width or max(returns) < stated[0] - 10 * width:
            found["score_range"] = f"it gave returns from {min(returns):g} to {max(returns):g}"
    if facts is not None and is_standard(settings):
        low, high, best, _ = facts
        why = f"its returns run from about {low:g} to {high:g}"
        if stated and 4 * (min(stated[1], high) - max(stated[0], low)) < max(stated[1], high) - min(stated[0], low):
            found["score_range"] = why
        if scale.get("threshold") is not None and not low < scale["threshold"] <= best:
            found["threshold"] = why
        if (scale.get("margin") or 0) >= high - low:
            found["margin"] = why
    elif facts is not None and facts.rewards is not None:  # another time limit leaves the sign of a return
        has_gains, has_costs = facts.rewards[1] > 0, facts.rewards[0] < 0
        why = f"its returns are never {'negative' if has_gains else 'positive'}"
        if stated and ((stated[0] >= 0 and not has_gains) or (stated[1] <= 0 and not has_costs)):
            found["score_range"] = why
        threshold = scale.get("threshold")
        if threshold is not None and not (has_gains if threshold > 0 else has_costs):
            found["threshold"] = why
    return found
