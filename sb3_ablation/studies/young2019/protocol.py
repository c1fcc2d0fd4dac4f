"""MinAtar's ablation: which variants really have its settings, and what its authors published."""

from functools import cache, partial
from typing import Any, NamedTuple

from sb3_ablation.analysis.scores import training_return_at
from sb3_ablation.grids.equivalence import canonical
from sb3_ablation.grids.loading import load_grid
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.settings import TrialSettings

CITATION = (
    'Kenny Young and Tian Tian, "MinAtar: An Atari-inspired Testbed for More Efficient Reinforcement Learning '
    'Experiments", version 1, arXiv 1903.03176; settings and figure at github.com/kenjyoung/MinAtar'
)
FRAMES, SEEDS, EPISODES = 5_000_000, 30, 100
DQN, NO_TARGET, NO_REPLAY, NEITHER = AGENTS = (
    "DQN",
    "DQN without a target network",
    "DQN without replay",
    "DQN with neither",
)
score = partial(training_return_at, episodes=EPISODES)

# Model-digitised from the repository's figure of March 2019, at each of these frames. None is unreadable.
PUBLISHED_AT = (1_000_000, 4_900_000)
PUBLISHED: dict[str, dict[str, tuple[float | None, float]]] = {
    "Asterix": {DQN: (13.4, 12.3), NO_TARGET: (13.3, 11.9), NO_REPLAY: (4.1, 4.1)},
    "Breakout": {DQN: (8.2, 9.3), NO_TARGET: (7.9, 9.2), NO_REPLAY: (4.7, 4.0)},
    "Freeway": {DQN: (43.4, 49.7), NO_TARGET: (43.8, 52.8), NO_REPLAY: (0.6, 13.0)},
    "Seaquest": {DQN: (3.7, 16.0), NO_TARGET: (4.1, 14.8), NO_REPLAY: (None, 0.4)},
    "SpaceInvaders": {DQN: (30.4, 44.9), NO_TARGET: (28.5, 44.5), NO_REPLAY: (12.5, 12.9)},
}
_GAMES = {f"MinAtar/{game}-v0": game for game in PUBLISHED}


class Arm(NamedTuple):
    game: str
    agent: str
    frames: int


def _form(settings: TrialSettings) -> dict[str, Any]:
    """Without what cannot change a training return."""
    form = {key: value for key, value in canonical(settings).items() if key not in ("env", "steps", "validation")}
    return form | {"agent": form["agent"] | {"engine": None, "device": None}}


@cache
def _protocols() -> list[dict[str, Any]]:
    # On an environment that is always there, so that a report needs no MinAtar.
    return [_form(each.settings) for each in load_grid("minatar", {"env": "CartPole-v1"}).variants]


def arm_of(variant: VariantRuns) -> Arm | None:
    if variant.entry.imported or variant.settings["env"] not in _GAMES or not variant.trials:
        return None
    if (form := _form(TrialSettings.parse(variant.settings))) not in _protocols():
        return None
    return Arm(_GAMES[variant.settings["env"]], AGENTS[_protocols().index(form)], variant.settings["steps"])


def published(arm: Arm) -> float | None:
    """At the arm's length, if the figure was read near it."""
    values = zip(PUBLISHED_AT, PUBLISHED[arm.game].get(arm.agent, (None, None)), strict=True)
    return next((value for frames, value in values if abs(arm.frames / frames - 1) < 0.05), None)
