"""The post's claims as tests."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from scipy.stats import rankdata

from sb3_ablation.analysis import scores
from sb3_ablation.analysis.claims import Claim, Condition, judge, paired
from sb3_ablation.envs.facts import FACTS
from sb3_ablation.results.format import Trial
from sb3_ablation.results.runs import VariantRuns
from sb3_ablation.studies.lang2019.protocol import INTERVALS, Arm

LEARNS, NO_DIFFERENCE, BOUND, EARLY_EPISODES = 100, 50, 5, 50
_LAGGED = INTERVALS[1:]


class _MissingArm(Exception):
    pass


class _Data:
    def __init__(self, arms: Mapping[Arm, VariantRuns]) -> None:
        self._arms = arms

    def table(self, arms: list[Arm], score: Callable[[Trial], float] = scores.final_return) -> np.ndarray:
        """A row per arm, and a column per seed that all of them have."""
        if any(arm not in self._arms for arm in arms):
            raise _MissingArm
        if not (table := paired([self._arms[arm] for arm in arms], score)).size:
            raise _MissingArm
        return table

    def of(self, arm: Arm, score: Callable[[Trial], float] = scores.final_return) -> np.ndarray:
        return self.table([arm], score)[0]

    def gain(self, arm: Arm, over: Arm) -> np.ndarray:
        return np.subtract(*self.table([arm, over]))


def _early_max_q(trial: Trial) -> np.ndarray:
    return scores.column(trial.validations, "max_q")[trial.validations["episode"] <= EARLY_EPISODES]


def _early_peak(trial: Trial) -> float:
    return float(_early_max_q(trial).max())


def _peak_episode(trial: Trial) -> float:
    return float(trial.validations["episode"][_early_max_q(trial).argmax()])


def _change_after_100(trial: Trial) -> float:
    returns = scores.column(trial.validations, "return")
    return scores.final_return(trial) - scores.mean(
        returns[trial.validations["episode"] <= 100][-scores.LAST_VALIDATIONS :]
    )


def _needs_both(data: _Data) -> Iterator[Condition]:
    yield Condition("final return with neither", data.of(Arm(False, 1)), high=LEARNS)
    both = data.table([Arm(True, interval) for interval in _LAGGED]).mean(axis=0)
    yield Condition("final return with both, over C=50 to 500", both, low=LEARNS)


def _replay_matters(data: _Data) -> Iterator[Condition]:
    yield Condition("gain from replay at C=1", data.gain(Arm(True, 1), Arm(False, 1)), low=NO_DIFFERENCE)


def _target_gains(replay: bool, low: float) -> Callable[[_Data], Iterator[Condition]]:
    return lambda data: (
        Condition(
            f"gain from C={interval} over C=1", data.gain(Arm(replay, interval), Arm(replay, 1)), low, NO_DIFFERENCE
        )
        for interval in _LAGGED
    )


def _falls_later(data: _Data) -> Iterator[Condition]:
    for arm in (Arm(True, 1, 300), Arm(True, 200, 300)):
        yield Condition(f"change from episode 100 to 300, {arm}", data.of(arm, _change_after_100), high=0)


def _never_learns(data: _Data) -> Iterator[Condition]:
    yield Condition("final return after 500 episodes, replay=off, C=50", data.of(Arm(False, 50, 500)), high=LEARNS)


def _max_q_ends(replay: bool, low: float, high: float) -> Callable[[_Data], Iterator[Condition]]:
    return lambda data: (
        Condition(f"final max-Q, {arm}", data.of(arm, lambda trial: scores.final(trial, "max_q")), low, high)
        for arm in (Arm(replay, interval) for interval in INTERVALS)
    )


def _all_diverge_early(data: _Data) -> Iterator[Condition]:
    arms = [Arm(replay, interval) for replay in (True, False) for interval in INTERVALS]
    yield from (Condition(f"early peak, {arm}", data.of(arm, _early_peak), low=BOUND) for arm in arms)
    yield from (Condition(f"episode of the peak, {arm}", data.of(arm, _peak_episode), 10, 30) for arm in arms)


def _lag_lowers_peak(data: _Data) -> Iterator[Condition]:
    order = np.arange(len(INTERVALS)) - (len(INTERVALS) - 1) / 2
    for replay in (True, False):
        ranks = rankdata(data.table([Arm(replay, interval) for interval in INTERVALS], _early_peak), axis=0)
        name = f"rank correlation of C and the early peak, replay={'on' if replay else 'off'}"
        yield Condition(name, order @ ranks / (order @ order), high=0)


def _solves_neither(data: _Data) -> Iterator[Condition]:
    for env in ("Acrobot-v1", "MountainCar-v0"):
        for arm in (Arm(replay, interval, env=env) for replay in (True, False) for interval in INTERVALS):
            yield Condition(f"final return on {env}, {arm}", data.of(arm), high=FACTS[env].solved)


# The claim, its rule in words, and its conditions.
_CLAIMS: list[tuple[str, str, Callable[[_Data], Iterator[Condition]]]] = [
    (
        "In 100 episodes, DQN learns with both tricks and fails with neither.",
        "Final return under 100 with neither, and over 100 with both, averaged over C=50 to 500.",
        _needs_both,
    ),
    ("Replay raises the return by a lot.", "At C=1, replay adds more than 50.", _replay_matters),
    (
        "A target network alone adds nothing to the return.",
        "No C adds 50 or more over C=1.",
        _target_gains(False, -math.inf),
    ),
    (
        "Given replay, the return is much the same for every C.",
        "Every C is within 50 of C=1.",
        _target_gains(True, -NO_DIFFERENCE),
    ),
    (
        "Given replay, training beyond 100 episodes lowers the return a little.",
        "The last five validations are lower at episode 300 than at 100.",
        _falls_later,
    ),
    (
        "Even 500 episodes are not enough to learn without replay.",
        "Final return under 100 at C=50.",
        _never_learns,
    ),
    (
        "Given replay, max-Q converges to 5.",
        "The last five max-Q are within 10% of 5, for every C.",
        _max_q_ends(True, 4.5, 5.5),
    ),
    (
        "With replay off, max-Q finishes in the range 5 to 8.",
        "The last five max-Q are between 5 and 8, for every C.",
        _max_q_ends(False, 5, 8),
    ),
    (
        "In all variants Q exceeds its bound within 50 episodes, and is highest around episode 20.",
        "Every variant's peak in those episodes is over 5, and comes between episodes 10 and 30.",
        _all_diverge_early,
    ),
    (
        "The early peak of Q shrinks as C grows.",
        "Within a seed, the peak's rank falls as C rises, with and without replay.",
        _lag_lowers_peak,
    ),
    (
        "Acrobot-v1 and MountainCar-v0 stay unsolved under these settings.",
        "Every variant's final return is under Gymnasium's reward threshold.",
        _solves_neither,
    ),
]


def judge_claims(arms: Mapping[Arm, VariantRuns]) -> list[Claim]:
    """The claims for which every arm is present."""
    claims = []
    for number, (text, rule, conditions) in enumerate(_CLAIMS, 1):
        try:
            claims.append(Claim(number, text, rule, *judge(list(conditions(_Data(arms))))))
        except _MissingArm:
            continue
    return claims
