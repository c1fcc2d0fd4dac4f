"""Read one run's folder of RL Zoo logs. Nothing in it is executed, imported or unpickled."""

import io
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_ablation.errors import InputError
from sb3_ablation.results.format import TRAINING_COLUMNS, as_records
from sb3_ablation.settings import AgentSettings, Count, Model
from sb3_ablation.yaml_files import read_mapping
from sb3_ablation.zoo.hyperparameters import SB3_ARGUMENTS, translate

MAX_FILE_BYTES = 2**29  # of a log, and of an archive once unpacked
# They change what is logged or where it runs, and not what is learned.
_IRRELEVANT = ("callback", "monitor_kwargs", "verbose", "tensorboard_log", "stats_window_size")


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


def find_runs(root: Path) -> list[Path]:
    """Folders that hold `<env>/args.yml` or a monitor file."""
    marks = [path.parent.parent for path in root.rglob("*/args.yml")] + [
        path.parent for path in root.rglob("*monitor.csv")
    ]
    return sorted({folder for folder in marks if "__MACOSX" not in folder.parts})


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
    agent = AgentSettings.parse(given["agent"]).model_dump(mode="json", include=SB3_ARGUMENTS - {"device"})
    others = {key: value for key, value in others.items() if key not in _IRRELEVANT}
    others |= {key: arguments[key] for key in ("trained_agent", "eval_env_kwargs") if arguments.get(key)}
    env_kwargs = arguments["env_kwargs"] if isinstance(arguments.get("env_kwargs"), dict) else {}
    settings = {
        "env": facts.env,
        "env_kwargs": {**given.get("env_kwargs", {}), **env_kwargs},
        "wrappers": others.pop("env_wrapper", []),
        "steps": facts.steps,
        "agent": agent | {f"zoo.{key}": value for key, value in others.items()},
        "validation": {"epsilon": 0.0},
    }
    try:
        return json.loads(json.dumps(settings, default=str, allow_nan=False)), facts.seed
    except (ValueError, TypeError):
        raise InputError("its settings hold a value that is not a finite number or text") from None


def _read_monitor(path: Path) -> pd.DataFrame:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path.name} is larger than {MAX_FILE_BYTES // 2**20} MiB")
    try:
        text = path.read_text("utf-8-sig").replace(";", ",").replace("\t", ",")  # as a spreadsheet saves it
        rows = [line for line in text.splitlines() if line.strip(" ,")]
        rows = rows[1:] if rows and rows[0].lstrip('" ').startswith("#") else rows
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
            f"{path.name} is not UTF-8 text with the comma-separated numbers r,l,t ({str(error).strip()[:80]})"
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


def _read_training(folder: Path, n_envs: int) -> np.ndarray:
    """Environment copies step together, so an episode ends at n_envs times its own copy's step count."""
    frames = [_read_monitor(path) for path in sorted(folder.glob("*monitor.csv")) if not path.name.startswith(".")]
    if not frames:
        return np.empty(0, TRAINING_COLUMNS)
    copies = max(n_envs, len(frames))
    episodes = pd.concat(frame.assign(step=frame["l"].cumsum() * copies) for frame in frames).sort_values(
        "step", kind="stable"
    )
    return np.rec.fromarrays([episodes[name].to_numpy() for name in ("step", "r", "l")], dtype=TRAINING_COLUMNS).view(
        np.ndarray
    )


def _read_evaluations(path: Path, training: np.ndarray) -> np.ndarray:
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
                    "length": length,
                }
                for step, earned, length in columns
            ]
        )


def read_run(folder: Path) -> ZooRun:
    """Raises an InputError that says why, if the folder is no usable DQN run."""
    settings, seed = _read_settings(folder)
    n_envs = settings["agent"].get("zoo.n_envs")
    training = _read_training(folder, n_envs if isinstance(n_envs, int) and n_envs < 2**20 else 1)
    run = ZooRun(folder, settings, seed, training, as_records([]))
    try:
        run.validations = _read_evaluations(folder / "evaluations.npz", training)
    except FileNotFoundError:
        run.notes.append("has no evaluations.npz, so no validation curve")
    except (OSError, ValueError, KeyError, TypeError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        run.notes.append(f"evaluations.npz cannot be read ({error}), so no validation curve")
    if not len(training):
        if not len(run.validations):
            raise InputError("it has neither training episodes nor evaluations")
        run.notes.append("has no monitor file or no finished episode, so no training curve")
    return run
