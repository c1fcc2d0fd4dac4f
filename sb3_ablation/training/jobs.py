"""What is sent to a worker, and what comes back. The parent never imports torch."""

import math
from dataclasses import dataclass, field

from sb3_ablation.inputs.digests import Inputs
from sb3_ablation.settings import TrialSettings
from sb3_ablation.training.mailboxes import Mailbox


@dataclass(frozen=True)
class Job:
    id: str  # the planned one; the stored trial's also has a digest of its inputs
    label: str
    seed: int
    settings: TrialSettings
    snapshots: bool = True
    release: tuple[int, int] = (0, 0)  # the versions of the settings' meaning and of the format
    run: str = ""  # a worker keeps the user's modules loaded within one run
    tries_env: bool = False  # a check also plays the environment, to see that it repeats
    mailbox: Mailbox = field(default_factory=Mailbox)
    checkpoint_seconds: float = math.inf


@dataclass
class Checked:
    path: str
    slowness: str = ""  # why it is far slower than it could be
    trace: str = ""  # a digest of what the environment gave
    returns: list[float] = field(default_factory=list)  # of random play
    rewards: list[float] = field(default_factory=list)  # the lowest and the highest
    inputs: Inputs = field(default_factory=dict)


@dataclass
class Trained:
    id: str
    data: bytes
    inputs: Inputs
    versions: dict[str, str]


@dataclass
class Failure:
    text: str
    is_bad_input: bool = False
    inputs: Inputs = field(default_factory=dict)


class NotResumed(Exception):
    """A checkpoint cannot be honoured."""
