"""Carry a trial's files to a worker on another machine."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sb3_ablation.envs.names import look_in_current_folder
from sb3_ablation.inputs.digests import Inputs, digest_of
from sb3_ablation.inputs.ledger import Ledger
from sb3_ablation.inputs.places import is_own, locate_module

MAX_BYTES = 256 * 2**20

_mirrors: dict[str, tempfile.TemporaryDirectory[str]] = {}


def paths_of(name: str) -> Iterator[Path]:
    kind, _, rest = name.partition(":")
    if kind == "module":
        module, _, path = rest.partition(":")
        yield found if (found := locate_module(module)) is not None and is_own(found) else Path(path)
    elif kind == "folder":
        folder, _, suffix = rest.rpartition("*")
        yield from Path(folder).glob(f"*{suffix}")
    elif kind in ("file", "exists"):
        yield Path(rest)


@dataclass
class Bundle:
    """The files have absolute paths. One that is too large to send has no content, and the worker must have it."""

    folder: str = field(default_factory=os.getcwd)
    search_path: list[str] = field(default_factory=list)
    files: dict[str, bytes | None] = field(default_factory=dict)
    inputs: Inputs = field(default_factory=dict)

    def add(self, names: Iterable[str], ledger: Ledger) -> bool:
        """Returns whether there was anything new to send."""
        look_in_current_folder()
        self.search_path = [str(folder) for each in sys.path if is_own(folder := Path(each).absolute())]
        count, room = len(self.files), MAX_BYTES - sum(len(data or b"") for data in self.files.values())
        for name in names:
            self.inputs[name] = ledger.present[name]
            for path in paths_of(name):
                if (key := str(path.absolute())) not in self.files and path.is_file():
                    self.files[key] = path.read_bytes() if path.stat().st_size <= room else None
                    room -= len(self.files[key] or b"")
        return len(self.files) > count

    def _unpack(self) -> Path:
        key = digest_of([self.folder, sorted(self.inputs.items())])
        if key not in _mirrors:
            _mirrors[key] = tempfile.TemporaryDirectory(prefix="sb3-ablation-")
            for name, data in self.files.items():
                (path := _inside(Path(_mirrors[key].name), name)).parent.mkdir(parents=True, exist_ok=True)
                if data is None:
                    path.symlink_to(name)
                else:
                    path.write_bytes(data)
        return Path(_mirrors[key].name).resolve()

    @contextmanager
    def laid_out(self) -> Iterator[Path | None]:
        """Work in the sender's folder if this worker has it unchanged, or else in a mirror, whose root it gives."""
        search_path, is_shared = list(sys.path), False
        try:
            if Path(self.folder).is_dir():
                sys.path += self.search_path
                with chdir(self.folder):
                    if is_shared := not Ledger().changed(self.inputs):
                        yield None
            if not is_shared:
                mirror = self._unpack()
                sys.path[:] = [
                    *(each for each in search_path if not is_own(Path(each).absolute())),
                    *(str(_inside(mirror, each)) for each in self.search_path),
                ]
                _inside(mirror, self.folder).mkdir(parents=True, exist_ok=True)
                with chdir(_inside(mirror, self.folder)):
                    yield mirror
        finally:
            sys.path[:] = search_path


def _inside(mirror: Path, absolute: str) -> Path:
    return mirror.joinpath(*Path(absolute).parts[1:])
