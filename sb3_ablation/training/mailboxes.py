"""Where a worker leaves a running trial's progress and its checkpoint."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sb3_ablation.results.store import Store


class Mailbox:
    """This one keeps nothing."""

    def load(self, trial_id: str) -> bytes | None:
        return None

    def save(self, trial_id: str, checkpoint: bytes) -> None:
        pass

    def report(self, trial_id: str, share_done: float) -> None:
        pass


@dataclass
class FolderMailbox(Mailbox):
    """In the results folder. A full disk costs a trial only its checkpoints."""

    folder: Path

    def _path(self, trial_id: str, suffix: str = ".json.gz") -> Path:
        return self.folder / "checkpoints" / f"{trial_id}{suffix}"

    def _write(self, path: Path, data: bytes) -> None:
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            Store(self.folder).write(path, data)

    def load(self, trial_id: str) -> bytes | None:
        with suppress(OSError):
            return self._path(trial_id).read_bytes()
        return None

    def save(self, trial_id: str, checkpoint: bytes) -> None:
        self._write(self._path(trial_id), checkpoint)

    def report(self, trial_id: str, share_done: float) -> None:
        self._write(self._path(trial_id, ".progress"), b"%f" % share_done)

    def share_done(self, trial_id: str) -> float:
        with suppress(OSError, ValueError):
            return float(self._path(trial_id, ".progress").read_bytes())
        return 0.0

    def clear(self, trial_id: str) -> None:
        for path in (self._path(trial_id), self._path(trial_id, ".progress")):
            path.unlink(missing_ok=True)


@dataclass
class SchedulerMailbox(Mailbox):
    """In a Dask scheduler's metadata, from which the run copies checkpoints to its folder, and a retry reads them."""

    run: str

    def key(self, *parts: str) -> list[str]:
        return ["sb3-ablation", self.run, *parts]

    def load(self, trial_id: str) -> bytes | None:
        from distributed import get_client

        return get_client().get_metadata(self.key("checkpoints", trial_id), None)

    def save(self, trial_id: str, checkpoint: bytes) -> None:
        from distributed import get_client

        get_client().set_metadata(self.key("checkpoints", trial_id), checkpoint)
        get_client().set_metadata(self.key("news", "saved", trial_id), hash(checkpoint))

    def report(self, trial_id: str, share_done: float) -> None:
        from distributed import get_client

        get_client().set_metadata(self.key("news", "done", trial_id), share_done)
