"""Let a long trial survive a kill.

A checkpoint holds every action so far, and what was learned. To resume, the trial runs again with those actions and no
updates, which rebuilds the environments and the buffer. A fingerprint of everything must then match the stored one.
"""

import gzip
import json
import math
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3 import DQN

from sb3_ablation.agent.callbacks import NEVER, PausingCallback
from sb3_ablation.agent.classic_control import recognise
from sb3_ablation.agent.compiled.layout import JOURNAL_LENGTH
from sb3_ablation.agent.dqn import AblationDQN
from sb3_ablation.agent.known_code import NotCompilable
from sb3_ablation.agent.validation import ValidationCallback
from sb3_ablation.agent.wrapper_state import pack, unpack
from sb3_ablation.inputs.digests import digest_of, library_versions
from sb3_ablation.inputs.ledger import Ledger
from sb3_ablation.inputs.own_code import OwnCode
from sb3_ablation.training import progress
from sb3_ablation.training.fingerprints import fingerprint
from sb3_ablation.training.jobs import Job

_REPORT_SECONDS, _FIRST_STRIDE = 1.0, 256
_MOST_OVERHEAD = 0.02  # a large state is stored less often


@cache
def _release() -> str:
    sources = (each.read_bytes() for each in sorted(Path(__file__).parents[1].rglob("*.py")))
    return digest_of([*sources, library_versions()])


def read_checkpoint(data: bytes | None, job: Job) -> dict[str, Any] | None:
    """None unless it is whole, and is of this trial, these inputs and this code."""
    with suppress(OSError, EOFError, zlib.error, ValueError, LookupError, TypeError):
        saved = json.loads(gzip.decompress(data or b"?"))
        if saved["of"] == [job.id, _release()] and not Ledger().changed(saved["inputs"]):
            return saved
    return None


class Heartbeat(PausingCallback):
    """Tells how far a trial is, about once a second. It comes last among the callbacks."""

    only_reads = follows_replay = True
    model: DQN

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self._stride = self._due = _FIRST_STRIDE
        self._paused_at = self._reported_at = time.monotonic()

    def next_pause(self) -> tuple[int, int]:
        return self._due, NEVER

    def on_pause(self, step: int) -> None:
        if step >= self._due:
            elapsed, self._paused_at = time.monotonic() - self._paused_at, time.monotonic()
            growth = min(_REPORT_SECONDS / 2 / (elapsed + 1e-9), 8)
            self._stride = min(math.ceil(self._stride * growth), JOURNAL_LENGTH)
            self._due = step + self._stride
            if step < self.model.learning_starts < self._due:  # steps are about to become far slower
                self._stride, self._due = _FIRST_STRIDE, self.model.learning_starts + _FIRST_STRIDE
            if self._paused_at - self._reported_at >= _REPORT_SECONDS:
                episodes, steps = self._job.settings.episodes, self._job.settings.steps
                self._job.mailbox.report(
                    self._job.id, step / steps if steps else self.model._episode_num / (episodes or 1)
                )
                self._reported_at = self._paused_at


class Checkpoints(PausingCallback):
    """`callbacks` are the trial's others. While `is_replaying`, an error means only that `saved` cannot be honoured."""

    only_reads = follows_replay = True
    model: AblationDQN

    def __init__(
        self,
        job: Job,
        code: OwnCode,
        validation: ValidationCallback,
        callbacks: Sequence[Any],
        saved: dict[str, Any] | None,
    ) -> None:
        super().__init__()
        self._job, self._code, self._validation, self._callbacks, self._saved = job, code, validation, callbacks, saved
        self._actions: list[np.ndarray] = []
        self._noted, self._due, self._next_save = 0, 0, time.monotonic() + job.checkpoint_seconds
        self.is_replaying = saved is not None
        if saved is not None:
            self._actions, validation.tape.script = [unpack(saved["actions"])], iter(unpack(saved["played"]))
            code.earlier_inputs = saved["inputs"]

    def _on_training_start(self) -> None:
        assert self.model._learner is not None
        self._learner = self.model._learner
        self._learner.agent["replays"] = self.is_replaying

    def next_pause(self) -> tuple[int, int]:
        return self._due, NEVER

    def on_pause(self, step: int) -> None:
        journal = self._learner.journal
        if self.is_replaying:
            ahead = self._actions[0][step:][:JOURNAL_LENGTH]
            journal[np.arange(step, step + len(ahead)) % JOURNAL_LENGTH] = ahead
            self._noted, self._due = step, step + max(len(ahead), 1)  # after the last, the others say when they are due
            if not len(ahead):
                self._resume()
        elif (is_time := time.monotonic() >= self._next_save) or step >= self._due:
            taken = journal[np.arange(self._noted, step) % JOURNAL_LENGTH]
            self._actions.append(taken.astype(np.min_scalar_type(self._learner.n_actions)))
            self._noted, self._due = step, step + JOURNAL_LENGTH
            if is_time and step and not self._learner.clock["stopping"]:  # a resumed trial would not stop
                self._save()

    def _fingerprint(self) -> str:
        model, modules, optimizer = self.model, self._code.modules(), self.model.policy.optimizer
        things = [model, optimizer.param_groups, self._learner.torch_reason, *self._callbacks, *modules.values()]
        things.append([optimizer.state.get(each) for each in model.policy.parameters()])
        try:
            recognise(self._validation.env)  # each of its episodes starts from a seed alone
        except NotCompilable:
            things.append(self._validation.env)
        only_env_can_change = not (self._job.settings.callbacks or self._job.settings.agent_class)
        return fingerprint(things, modules, [self._learner, self._validation, optimizer], only_env_can_change)

    def _encoded(self) -> bytes:
        saved = {
            "fingerprint": self._fingerprint(),
            "of": [self._job.id, _release()],
            "inputs": self._code.inputs_so_far(),
            "actions": pack(np.concatenate(self._actions)),
            "played": pack(np.array(self._validation.tape.actions)),
            "clock": {name: float(self._learner.clock[name]) for name in ("loss", "gradient_norm")},
            "progress": progress.capture(self.model, self._validation, self._callbacks),
        }
        return gzip.compress(json.dumps(saved).encode(), 1)

    def _save(self) -> None:
        """State that cannot be kept, for whatever reason, ends the checkpoints and not the trial."""
        started, seconds, self._next_save = time.monotonic(), self._job.checkpoint_seconds, math.inf
        if self._learner.can_be_released():
            with self._learner.released(), suppress(Exception):
                self._job.mailbox.save(self._job.id, self._encoded())
                self._next_save = time.monotonic() + (
                    seconds and max(seconds, (time.monotonic() - started) / _MOST_OVERHEAD)
                )

    def _resume(self) -> None:
        assert self._saved is not None
        with self._learner.released():
            progress.restore(self.model, self._validation, self._callbacks, self._saved["progress"])
            if self._fingerprint() != self._saved["fingerprint"]:
                raise ValueError("The trial is not where its checkpoint was.")
            for name, value in self._saved["clock"].items():
                self._learner.clock[name] = value
            self._learner.agent["replays"] = self.is_replaying = False
        self._saved = self._validation.tape.script = None
        self._next_save = time.monotonic() + self._job.checkpoint_seconds
