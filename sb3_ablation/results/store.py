"""A results folder. Every write is atomic and every name follows from content, so it needs no lock."""

import time
import uuid
from contextlib import suppress
from pathlib import Path

from sb3_ablation.errors import InputError
from sb3_ablation.results.format import Damaged, Manifest, Trial, encode_manifest, read_manifest, read_trial

MANIFEST = "grid.json"
# A partial file this old was left by a killed process, and is not being written by a living one.
_ABANDONED_SECONDS = 3600


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._trials, self._failures, self._partial = folder / "trials", folder / "failures", folder / ".partial"

    def trial_path(self, trial_id: str) -> Path:
        return self._trials / f"{trial_id}.npz"

    def trial_ids(self) -> set[str]:
        return {path.stem for path in self._trials.glob("*.npz") if not path.name.startswith(".")}

    def failures(self) -> dict[str, str]:
        """The traceback of each failed trial, by id."""
        return {path.stem: path.read_text("utf-8", "replace") for path in self._failures.glob("*.txt")}

    def read(self, trial_id: str) -> Trial:
        return read_trial(self.trial_path(trial_id))

    def is_done(self, trial_id: str, with_snapshots: bool) -> bool:
        path = self.trial_path(trial_id)
        try:
            return path.exists() and (read_trial(path, check_snapshots=True).has_snapshots or not with_snapshots)
        except Damaged:
            return False

    def manifest(self) -> Manifest:
        if not (self.folder / MANIFEST).is_file():
            raise InputError(f"{self.folder}: holds no results. Make some with `sb3-ablation run --grid quick`.")
        try:
            return read_manifest(self.folder / MANIFEST)
        except Damaged as error:
            raise InputError(str(error)) from None

    def refuse_newer_format(self) -> None:
        with suppress(Damaged, OSError):
            read_manifest(self.folder / MANIFEST)

    def begin(self, manifest: Manifest) -> None:
        """Make `manifest` the folder's latest grid. The trials of earlier grids stay."""
        self.refuse_newer_format()
        try:
            for folder in (self._trials, self._failures, self._partial):
                folder.mkdir(parents=True, exist_ok=True)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(f"{self.folder}: cannot hold results ({error.strerror}). Choose another --out.") from None
        for path in self._partial.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        self._write(self.folder / MANIFEST, encode_manifest(manifest))

    def save(self, trial_id: str, data: bytes) -> None:
        self._write(self.trial_path(trial_id), data)
        (self._failures / f"{trial_id}.txt").unlink(missing_ok=True)

    def save_failure(self, trial_id: str, traceback: str) -> None:
        self._write(self._failures / f"{trial_id}.txt", traceback.encode(errors="replace"))

    def _write(self, path: Path, data: bytes) -> None:
        partial = self._partial / uuid.uuid4().hex
        try:
            partial.write_bytes(data)
            partial.replace(path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
