"""Read one run's folder of RL Zoo logs. Nothing in it is executed, imported or unpickled."""

import io
import json
import os
import re
import zipfile
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_ablation.errors import InputError
from sb3_ablation.parsing import Count, Model, as_list
from sb3_ablation.plain_data import as_json
from sb3_ablation.results.format import TRAINING_COLUMNS, as_records
from sb3_ablation.settings import AgentSettings
from sb3_ablation.yaml_files import read_mapping
from sb3_ablation.zoo_settings.translation import SB3_ARGUMENTS, translate

MAX_FILE_BYTES = 2**29  # of a log, and of an archive once unpacked
# They change what is logged or where it runs, and not what is learned.
_IRRELEVANT = ("callback", "monitor_kwargs", "verbose", "tensorboard_log", "stats_window_size")
# Wrappers that repeat each action, inside which the zoo's monitor counts frames: their argument, and its default.
_REPEATERS = {
    "AtariWrapper": ("frame_skip", 4),
    "AtariPreprocessing": ("frame_skip", 4),
    "MaxAndSkipEnv": ("skip", 4),
    "MaxAndSkipObservation": ("skip", 4),
    "FrameSkip": ("skip", 4),
    "ActionRepeat": ("amount", 1),
}
# In quotes, or in a line whose fields are separated otherwise.
_DECIMAL_COMMA = re.compile(r'^(?=[-"\d ])(?:(?=[^\n]*[;\t])[^\n]*?\d,\d|[^\n]*?"-?\d+,\d+")[^\n]*', re.MULTILINE)


@dataclass
class ZooRun:
    folder: Path
    settings: dict[str, Any]
    seed: int
    training: np.ndarray
    validations: np.ndarray
    notes: list[str] = field(default_factory=list)


class _Facts(Model):
    env: str
    steps: Count
    seed: int


class _Sizes(Model):
    buffer_size: Count = AgentSettings.model_fields["buffer_size"].default
    batch_size: Count = AgentSettings.model_fields["batch_size"].default


def find_runs(root: Path) -> list[Path]:
    """Folders that hold `<env>/args.yml` or a monitor file. Links are followed, to each folder once."""
    found, visited = set(), set()
    for name, folders, files in os.walk(root, followlinks=True):
        if (real := (folder := Path(name)).resolve()) in visited or folder.name == "__MACOSX":
            folders.clear()
            continue
        visited.add(real)
        folders.sort()
        if "args.yml" in files and folder != root:
            found.add(folder.parent)
        if any(file.endswith("monitor.csv") for file in files):
            found.add(folder)
    return sorted(found)


def open_archive(path: Path) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(path)
    if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
        archive.close()
        raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES // 2**20} MiB")
    return archive


def _read_settings(folder: Path) -> tuple[dict[str, Any], int]:
    found = sorted(folder.glob("*/args.yml"))
    if len(found) != 1:
        raise InputError("it needs exactly one <env>/args.yml, which names the algorithm and the seed")
    arguments = read_mapping(found[0], zoo_tags=True)
    if (algorithm := str(arguments.get("algo")).lower()) != "dqn":
        raise InputError(f"its algorithm is {algorithm}, not dqn")
    given, others = translate(read_mapping(found[0].with_name("config.yml"), zoo_tags=True))
    asked_steps = arguments.get("n_timesteps")
    steps = asked_steps if isinstance(asked_steps, int | float) and asked_steps > 0 else given.get("steps")
    facts = _Facts.parse({"env": arguments.get("env"), "steps": steps, "seed": arguments.get("seed")})
    # Through our own model, so that a default that is written out equals one that is left out.
    # SB3 also draws a batch from a smaller buffer, which a grid refuses.
    sizes = _Sizes.parse(
        {key: value for key, value in given["agent"].items() if key in _Sizes.model_fields}
    ).model_dump()
    rest = {key: value for key, value in given["agent"].items() if key not in sizes}
    agent = AgentSettings.parse(rest).model_dump(mode="json", include=SB3_ARGUMENTS - {"device"}) | sizes
    others = {key: value for key, value in others.items() if key not in _IRRELEVANT}
    others |= {key: arguments[key] for key in ("trained_agent", "eval_env_kwargs") if arguments.get(key)}
    env_kwargs = arguments["env_kwargs"] if isinstance(arguments.get("env_kwargs"), dict) else {}
    wrappers = others.pop("env_wrapper", [])
    # The zoo evaluates these games with the exploration of training, which soon has its final value.
    explores = re.search(r"NoFrameskip|ALE/|MiniGrid|BabyAI|AtariWrapper", f"{facts.env} {wrappers}")
    settings = {
        "env": facts.env,
        "env_kwargs": {**given.get("env_kwargs", {}), **env_kwargs},
        "wrappers": wrappers,
        "steps": facts.steps,
        "agent": agent | {f"zoo.{key}": value for key, value in others.items()},
        "validation": {"epsilon": agent["exploration_final_eps"] if explores else 0.0},
    }
    try:
        return json.loads(json.dumps(as_json(settings), default=str, allow_nan=False)), facts.seed
    except (ValueError, TypeError):
        raise InputError("its settings hold a value that is not a number or text") from None


def _read_monitor(path: Path) -> pd.DataFrame:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path.name} is larger than {MAX_FILE_BYTES // 2**20} MiB")
    try:
        text = path.read_text("utf-8-sig")
        if comma := _DECIMAL_COMMA.search(text):
            raise ValueError(f"{comma[0].strip()[:30]} seems to have a decimal comma: use a point")
        text = text.replace(";", ",").replace("\t", ",")  # as a spreadsheet saves it
        rows = [line for line in text.splitlines() if line.strip(" ,")]
        rows = rows[1:] if rows and rows[0].lstrip('" ').startswith("#") else rows
        if rows and (longer := next((row for row in rows if row.rstrip(" ,").count(",") > rows[0].count(",")), None)):
            raise ValueError(f"{longer[:30]} has too many commas: is one a decimal comma?")
        # With the header read as a row, a line with more fields is an error and not silently cut.
        frame = pd.read_csv(io.StringIO("\n".join(rows)), skipinitialspace=True, header=None, dtype=str)
        names = [str(name).strip().lower() for name in frame.iloc[0]]
        if any(names.count(name) != 1 for name in "rlt"):
            raise ValueError(f"its header is {rows[0]!r}")
        frame = frame[1:].set_axis(names, axis=1)[["r", "l", "t"]]
        if not text.endswith("\n") and frame[-1:]["t"].isna().any():  # a run that was killed in mid-line
            frame = frame[:-1]
        frame = frame.astype(float)
    except ValueError as error:
        raise InputError(
            f"{path.name} is not UTF-8 text with the comma-separated numbers r,l,t ({str(error).strip()[:90]})"
        ) from None
    wrong = ~(
        (frame["l"] >= 1)
        & (frame["l"] < 2**40)
        & (frame["l"] % 1 == 0)
        & frame["r"].notna()
        & (frame["t"].diff().fillna(0) >= 0)
    )
    if wrong.any():
        raise InputError(
            f"{path.name}, episode {wrong.to_numpy().argmax() + 1}: a value is missing or out of order, or the length "
            "is no count"
        )
    return frame


def _frames_per_step(wrappers: Any) -> int:
    frames = 1
    for wrapper in as_list(wrappers):
        for name, arguments in (wrapper if isinstance(wrapper, dict) else {str(wrapper): None}).items():
            key, default = _REPEATERS.get(re.split(r"[.:]", str(name))[-1], ("", 1))
            repeats = arguments.get(key, default) if isinstance(arguments, dict) else default
            frames *= repeats if isinstance(repeats, int) and 0 < repeats < 1000 else 1
    return frames


def _first_lines(path: Path) -> list[bytes]:
    with path.open("rb") as file:
        return file.read(4096).splitlines()[:12]


def _monitor_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """The run's own, and the others. The zoo numbers one for each environment copy, so any beside those is a backup."""
    paths = sorted(path for path in folder.glob("*monitor.csv") if not path.name.startswith("."))
    own = list(takewhile(paths.__contains__, (folder / f"{number}.monitor.csv" for number in count())))
    # Two environment copies never log the same times.
    starts = [_first_lines(path) for path in own]
    own = [path for index, path in enumerate(own) if starts[index] not in starts[:index] or len(starts[index]) < 12]
    own = own or [path for path in paths if path.name == "monitor.csv"]
    if not own and len(paths) > 1:
        raise InputError(f"its monitor files are not named 0.monitor.csv and so on, so {paths[1].name} may be a backup")
    return own or paths, [path for path in paths if path not in (own or paths)]


def _read_training(paths: list[Path], n_envs: int, frames_per_step: int) -> np.ndarray:
    """Environment copies step together, so an episode ends at n_envs times its own copy's step count."""
    frames = [frame.assign(l=np.ceil(frame["l"] / frames_per_step)) for frame in map(_read_monitor, paths)]
    if not frames:
        return np.empty(0, TRAINING_COLUMNS)
    copies = max(n_envs, len(frames))
    episodes = pd.concat(frame.assign(step=frame["l"].cumsum() * copies) for frame in frames).sort_values(
        "step", kind="stable"
    )
    return np.rec.fromarrays([episodes[name].to_numpy() for name in ("step", "r", "l")], dtype=TRAINING_COLUMNS).view(
        np.ndarray
    )


def _read_evaluations(path: Path, training: np.ndarray, frames_per_step: int) -> np.ndarray:
    open_archive(path).close()
    with np.load(path, allow_pickle=False) as log:
        columns = zip(
            log["timesteps"].tolist(), log["results"].mean(axis=1), log["ep_lengths"].mean(axis=1), strict=True
        )
        return as_records(
            [
                {
                    "episode": np.searchsorted(training["step"], step, "right"),
                    "step": step,
                    "return": earned,
                    "length": length / frames_per_step,
                }
                for step, earned, length in columns
            ]
        )


def read_run(folder: Path) -> ZooRun:
    """Raises an InputError that says why, if the folder is no usable DQN run."""
    settings, seed = _read_settings(folder)
    n_envs = settings["agent"].get("zoo.n_envs")
    (monitors, backups), frames_per_step = _monitor_files(folder), _frames_per_step(settings["wrappers"])
    training = _read_training(monitors, n_envs if isinstance(n_envs, int) and n_envs < 2**20 else 1, frames_per_step)
    run = ZooRun(folder, settings, seed, training, as_records([]))
    run.notes += [f"{path.name} is taken for a backup, and left out" for path in backups]
    try:
        run.validations = _read_evaluations(folder / "evaluations.npz", training, frames_per_step)
    except FileNotFoundError:
        run.notes.append("has no evaluations.npz, so no validation curve")
    except (OSError, ValueError, KeyError, TypeError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        run.notes.append(f"evaluations.npz cannot be read ({error}), so no validation curve")
    if not len(training):
        if not len(run.validations):
            raise InputError("it has neither training episodes nor evaluations")
        run.notes.append("has no monitor file or no finished episode, so no training curve")
    return run
