"""The 2019 study: which variants really have its settings, and what its authors published."""

from functools import cache
from typing import NamedTuple

from sb3_ablation.grids.equivalence import canonical
from sb3_ablation.grids.loading import load_grid
from sb3_ablation.results.loading import Results
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.settings import TrialSettings

CITATION = (
    'Leon Lang, Igor Pejic, Simon Passenheim and Yoni Schirris, "Diving into the atari-game playing algorithm - Deep '
    'Q-Networks", 2019; raw results at github.com/YoniSchirris/rl-lab3, commit 5951073'
)
INTERVALS = (1, 50, 100, 200, 500)


class Arm(NamedTuple):
    replay: bool
    interval: int
    episodes: int = 100
    env: str = "CartPole-v1"
    frozen_once: bool = False

    def __str__(self) -> str:
        return f"replay={'on' if self.replay else 'off'}, C={self.interval}"


class Published(NamedTuple):
    """Each score is a mean and a standard deviation over runs."""

    runs: int
    final_return: tuple[float, float]
    peak_q: tuple[float, float] | None = None
    final_max_q: tuple[float, float] | None = None


PUBLISHED = {
    Arm(True, 1): Published(10, (224.8, 64.2), (22.5, 6.7), (5.31, 0.11)),
    Arm(True, 50): Published(10, (251.3, 61.8), (22.8, 8.2), (5.33, 0.10)),
    Arm(True, 100): Published(10, (270.7, 44.4), (18.6, 7.1), (5.29, 0.09)),
    Arm(True, 200): Published(10, (248.9, 71.6), (14.3, 4.5), (5.32, 0.10)),
    Arm(True, 500): Published(10, (210.2, 33.7), (12.8, 4.8), (5.31, 0.05)),
    Arm(False, 1): Published(10, (14.2, 14.8), (19.5, 5.4), (7.50, 1.72)),
    Arm(False, 50): Published(10, (46.2, 45.3), (14.6, 4.0), (5.87, 0.89)),
    Arm(False, 100): Published(10, (30.9, 30.7), (11.4, 1.4), (6.11, 0.65)),
    Arm(False, 200): Published(10, (21.4, 21.2), (10.8, 4.1), (6.11, 0.65)),
    Arm(False, 500): Published(10, (22.3, 19.1), (9.1, 2.6), (6.11, 1.02)),
    Arm(False, 50, 500): Published(10, (44.2, 43.6)),
    Arm(True, 1, 300): Published(5, (149.2, 62.9)),
    Arm(True, 200, 300): Published(5, (173.7, 56.5)),
}

# Where the authors' script departs from their text, other than by freezing the target only once.
UNMODELLED_DEPARTURES = (
    "With replay off, it still keeps 10,000 transitions, and learns from the oldest 64.",
    "It carries that memory over from one seed, and one value of C, to the next.",
    "It stores validation steps, and they count towards the fall of epsilon.",
    "It takes max-Q from the chosen actions of training batches, where the text says validation states.",
    "It treats the time limit as a terminal state, and skips the update at the end of each episode.",
)


@cache
def _protocols() -> dict[bool, TrialSettings]:
    return {variant.settings.agent.replay: variant.settings for variant in load_grid("default").variants}


def arm_of(variant: VariantRuns) -> Arm | None:
    """The study's arm that the variant is, if it differs from the protocol in nothing else that affects a curve."""
    if variant.entry.imported or variant.search or not variant.settings["episodes"]:
        return None
    given = TrialSettings.parse(variant.settings)
    agent, protocol = given.agent, _protocols()[given.agent.replay]
    interval = 1 if agent.bootstrap == "online" else agent.target_update_interval
    free = {"target_update_interval": interval, **agent.model_dump(include={"freeze_target_once", "engine", "device"})}
    parts = {
        "agent": protocol.agent.model_copy(update=free),
        "validation": protocol.validation.model_copy(
            update=given.validation.model_dump(include={"final_episodes", "states"})
        ),
    }
    expected = protocol.model_copy(update={"env": given.env, "episodes": given.episodes, **parts})
    if canonical(expected) != canonical(given):
        return None
    return Arm(agent.replay, interval, variant.settings["episodes"], given.env, agent.freeze_target_once)


def arms_in(results: Results) -> dict[Arm, VariantRuns]:
    arms: dict[Arm, VariantRuns] = {}
    for variant in results.variants:
        if variant.trials and (arm := arm_of(variant)) is not None:
            arms.setdefault(arm, variant)
    return arms
