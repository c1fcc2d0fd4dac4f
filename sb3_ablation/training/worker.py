"""The two things that a worker does with a job: check it, and train it."""

import gc
import pickle
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from sb3_ablation.envs import minatar_games
from sb3_ablation.errors import InputError
from sb3_ablation.grids.named_code import own_names
from sb3_ablation.inputs.bundles import Bundle
from sb3_ablation.inputs.digests import forget_installed, library_versions
from sb3_ablation.inputs.ledger import present_digest, stored_id
from sb3_ablation.inputs.own_code import OwnCode, forget_imports
from sb3_ablation.results.format import FORMAT_VERSION, encode_trial
from sb3_ablation.settings import SEMANTICS_VERSION
from sb3_ablation.training.jobs import Checked, Failure, Job, NotResumed, Trained

# torch's random generator is global, so two trials in the threads of one Dask worker would disturb each other.
_ONE_AT_A_TIME = threading.Lock()
_latest_run = [""]
# This process has `custom_policies` as it was when first asked.
_policy_digest = cache(present_digest)


@cache
def _trial_module() -> ModuleType:
    # The collector would walk torch's half a million objects again and again, while importing and while training.
    gc.disable()
    try:
        import torch

        from sb3_ablation.training import trial
    finally:
        gc.freeze()
        gc.enable()
    torch.set_num_threads(1)
    return trial


def warm_up() -> None:
    _trial_module()


def _files_named(value: Any) -> Iterator[Path]:
    """Those among a trial's arguments, which C code may read without Python's knowing."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _files_named(each)
    elif isinstance(value, str) and len(value) < 255 and "\0" not in value and Path(value).is_file():
        yield Path(value)


@contextmanager
def _prepared(job: Job, bundle: Bundle | None, code: OwnCode) -> Iterator[ModuleType]:
    if job.release != (SEMANTICS_VERSION, FORMAT_VERSION):
        raise InputError("scheduler: a worker has another release of sb3-ablation. Install the same one everywhere.")
    with _ONE_AT_A_TIME, ExitStack() as stack:
        trial, settings = _trial_module(), job.settings
        if job.run != _latest_run[0] or job.tries_env:
            _latest_run[0] = job.run
            forget_imports()
            forget_installed()
        minatar_games.register_for(settings.env)  # first, since what it imports reads files
        if code.names:
            trial.load_kernels()  # or their cache would be among the trial's files
            mirror = None if bundle is None else stack.enter_context(bundle.laid_out())
            calls = settings.calls()
            arguments = [settings.env_kwargs, settings.agent.policy_kwargs, *(each for _, each in calls)]
            stack.enter_context(
                code.running(list(_files_named(arguments)), partial(trial.private_randomness, 0), mirror)
            )
        yield trial
    if minatar_games.is_named(job.settings.env):  # its games have changed between versions
        code.inputs["package:minatar"] = present_digest("package:minatar")
    code.inputs |= {
        name: _policy_digest(name) for name in code.policy_inputs(settings.agent.policy, settings.agent.policy_kwargs)
    }


def check(job: Job, bundle: Bundle | None = None) -> Checked | Failure:
    code = OwnCode(own_names(job.settings))
    try:
        with _prepared(job, bundle, code) as trial:
            checked = trial.check(job, code.providers)
        if job.tries_env and code.names:  # once more, in case a module draws the task as it is imported
            with _prepared(job, bundle, OwnCode(code.names)) as trial:
                trial.try_env(job.settings, checked.trace)
        return replace(checked, inputs=code.inputs)
    except InputError as error:
        return Failure(str(error), True, code.inputs)
    except Exception as error:  # an environment or a policy that refuses its arguments
        cause = f"{type(error).__name__}: {error}".splitlines()[0].removesuffix(": ")
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(place.filename).name}, line {place.lineno}"
        return Failure(f"{job.label} on {job.settings.env} cannot be built. {cause} ({where})", True, code.inputs)


def train(job: Job, bundle: Bundle | None = None, may_resume: bool = True) -> Trained | Failure:
    code, started = OwnCode(own_names(job.settings)), time.monotonic()
    try:
        checkpoint = job.mailbox.load(job.id) if may_resume else None
        with _prepared(job, bundle, code) as trial:
            done, snapshots = trial.train(job, code, trial.read_checkpoint(checkpoint, job))
        if time.monotonic() - started > 1:  # or its buffer, which is in a cycle, could outlast the next one's filling
            gc.collect()
        done.id, done.inputs, done.versions = (
            stored_id(job.id, code.inputs),
            code.inputs,
            library_versions() | code.versions,
        )
        return Trained(done.id, encode_trial(done, snapshots if job.snapshots else {}), done.inputs, done.versions)
    except NotResumed:
        forget_imports()  # the user's modules have seen the replay
    except (Exception, SystemExit):
        return Failure(traceback.format_exc(), inputs=code.inputs)
    return train(job, bundle, may_resume=False)


def call_pickled(call: bytes, bundle: bytes) -> bytes:
    """For Dask. Both were pickled by the run that sends them."""
    function, job = pickle.loads(call)
    return pickle.dumps(function(job, pickle.loads(bundle)))
