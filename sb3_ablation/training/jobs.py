"""What is sent to a worker, and the two things that a worker does with it. The parent never imports torch."""

import gc
import importlib
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import cache_from_source, decode_source
from pathlib import Path
from types import ModuleType

from sb3_ablation.errors import InputError
from sb3_ablation.settings import SEMANTICS_VERSION, TrialSettings


@dataclass(frozen=True)
class Job:
    id: str
    label: str
    seed: int
    settings: TrialSettings
    sources: dict[str, str]
    snapshots: bool
    semantics: int


@dataclass(frozen=True)
class Failure:
    text: str
    is_bad_input: bool = False


# torch's random generator is global, so two trials in the threads of one Dask worker would disturb each other.
_ONE_AT_A_TIME = threading.Lock()
_loaded_sources: dict[str, str] = {}
_shipped_folders: list[tempfile.TemporaryDirectory[str]] = []


def _file_with(path: str, text: str) -> Path | None:
    """The file that an import would find, if it has this text."""
    file = next((file for folder in sys.path if (file := Path(folder, path)).is_file()), None)
    return file if file is not None and decode_source(file.read_bytes()) == text else None


def _use_sources(sources: dict[str, str]) -> None:
    """Make imports give exactly the text that the trial's id stands for.

    A worker on another machine lacks the files, and a file may have been edited since the run began.
    """
    if sources.items() <= _loaded_sources.items():
        return
    found = [_file_with(path, text) for path, text in sources.items()]
    for unchanged in filter(None, found):
        with suppress(OSError):  # Python's bytecode would miss an edit that kept the file's size and second
            Path(cache_from_source(str(unchanged))).unlink()
    if None in found:
        _shipped_folders.append(tempfile.TemporaryDirectory(prefix="sb3-ablation-"))
        for path, text in sources.items():
            file = Path(_shipped_folders[-1].name, path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, "utf-8")
        sys.path.insert(0, _shipped_folders[-1].name)
    if any(_loaded_sources.get(path, text) != text for path, text in sources.items()):
        for path in _loaded_sources:
            sys.modules.pop(path.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
        _loaded_sources.clear()
    importlib.invalidate_caches()
    _loaded_sources.update(sources)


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


@contextmanager
def _prepared(job: Job) -> Iterator[ModuleType]:
    if job.semantics != SEMANTICS_VERSION:
        raise InputError("scheduler: a worker has another release of sb3-ablation. Install the same one everywhere.")
    with _ONE_AT_A_TIME:
        _use_sources(job.sources)
        yield _trial_module()


def check(job: Job) -> str | Failure:
    try:
        with _prepared(job) as trial:
            return trial.check(job)
    except InputError as error:
        return Failure(str(error), is_bad_input=True)
    except Exception as error:  # an environment or a policy that refuses its arguments
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        return Failure(f"{job.label} on {job.settings.env} cannot be built. {cause}", is_bad_input=True)


def train(job: Job) -> bytes | Failure:
    try:
        with _prepared(job) as trial:
            return trial.train(job)
    except (Exception, SystemExit):
        return Failure(traceback.format_exc())
