"""A results folder. Every write is atomic and every name follows from content, so it needs no lock."""

import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from sb3_ablation.errors import InputError
from sb3_ablation.results.format import Damaged, Manifest, Trial, encode_manifest, read_manifest, read_trial

MANIFEST = "grid.json"
# The folder with what repeats the run: this grid, and the user's modules.
RECIPE, GRID_FILE = "recipe", "grid.yaml"
# A partial file this old was left by a killed process, and is not being written by a living one.
_ABANDONED_SECONDS = 3600


def planned_id_of(trial_id: str) -> str:
    return trial_id.partition("-")[0]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._trials, self._failures, self._partial = folder / "trials", folder / "failures", folder / ".partial"
        self._latest_ending = ""  # another run that shares the folder is likely to have the same inputs

    def trial_path(self, trial_id: str) -> Path:
        return self._trials / f"{trial_id}.npz"

    @cached_property
    def stored_ids(self) -> dict[str, list[str]]:
        """By planned id, the newest first. One plan has several trials if its inputs have changed."""
        ids: dict[str, list[str]] = {}
        for path in self._trials.glob("*.npz"):
            if not path.name.startswith("."):
                ids.setdefault(planned_id_of(path.stem), []).append(path.stem)
        for several in (each for each in ids.values() if len(each) > 1):
            several.sort(key=lambda each: -self.trial_path(each).stat().st_mtime_ns)
        return ids

    def failed_ids(self) -> set[str]:
        return {path.stem for path in self._failures.glob("*.txt")}

    def failures(self) -> dict[str, str]:
        """The traceback of each failed trial, by id."""
        return {path.stem: path.read_text("utf-8", "replace") for path in self._failures.glob("*.txt")}

    def read(self, trial_id: str) -> Trial:
        return read_trial(self.trial_path(trial_id))

    def trials_of(self, planned_id: str) -> Iterator[Trial]:
        """Those that are whole."""
        for trial_id in dict.fromkeys(
            [*self.stored_ids.get(planned_id, ()), planned_id, planned_id + self._latest_ending]
        ):
            with suppress(Damaged):
                yield self.read(trial_id)

    def manifest(self) -> Manifest:
        if not (self.folder / MANIFEST).is_file():
            raise InputError(f"{self.folder}: holds no results. Make some with `sb3-ablation run --grid quick`.")
        try:
            return read_manifest(self.folder / MANIFEST)
        except Damaged as error:
            raise InputError(str(error)) from None

    def refuse_to_hide(self, command: str | None = None) -> None:
        """Refuse a folder with a newer format, or with results that this run or import `command` could not restore."""
        with suppress(Damaged, OSError):
            earlier = read_manifest(self.folder / MANIFEST)
            if earlier.command != command if command else any(each.imported for each in earlier.variants):
                raise InputError(
                    f"{self.folder}: holds other results, which this would hide. Choose another --out, and report both."
                )

    def begin(self, manifest: Manifest) -> None:
        """Make `manifest` the folder's latest grid. The trials of earlier grids stay."""
        try:
            for folder in (self._trials, self._failures, self._partial):
                folder.mkdir(parents=True, exist_ok=True)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(f"{self.folder}: cannot hold results ({error.strerror}). Choose another --out.") from None
        for path in self._partial.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        self.write(self.folder / MANIFEST, encode_manifest(manifest))

    def save(self, trial_id: str, data: bytes) -> None:
        self.write(self.trial_path(trial_id), data)
        planned_id = planned_id_of(trial_id)
        self._latest_ending = trial_id.removeprefix(planned_id)
        if self._latest_ending:
            self.stored_ids.setdefault(planned_id, []).insert(0, trial_id)
        (self._failures / f"{planned_id}.txt").unlink(missing_ok=True)

    def save_failure(self, trial_id: str, traceback: str) -> None:
        self.write(self._failures / f"{trial_id}.txt", traceback.encode(errors="replace"))

    def write(self, path: Path, data: bytes) -> None:
        partial = self._partial / uuid.uuid4().hex
        try:
            partial.write_bytes(data)
            partial.replace(path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
