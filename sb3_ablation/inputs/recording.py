"""Record the files that a trial reads, by an audit hook. Imports are reads too, since their bytecode is withheld."""

import linecache
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from stat import S_ISDIR
from types import FrameType
from typing import Any

from sb3_ablation.inputs.digests import KINDS, MISSING, Inputs, file_digest
from sb3_ablation.inputs.places import is_own, locate_module, own_file_of

_READS = {"sqlite3.connect": 0, "ctypes.dlopen": 0, "import": 1}  # where the path is among an event's arguments
_WRITES = {"os.rename": 1, "os.remove": 0}
_LISTINGS = ("os.listdir", "os.scandir")
_EVENTS = frozenset({"open", "subprocess.Popen", *_READS, *_WRITES, *_LISTINGS})
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_CREAT

_active: list["Recorder"] = []


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and _active:
        _active[-1].hear(lambda: _active[-1].on_event(event, arguments))


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _is_asked_by_user(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names:
        frame = frame.f_back
    return frame is not None and _is_users(frame)


def _is_users(frame: FrameType) -> bool:
    return _is_own_source(frame.f_globals.get("__file__"))


@cache
def _is_own_source(file: str | None) -> bool:
    return file is not None and is_own(Path(file).absolute())


def _is_library_starting(frame: FrameType | None) -> bool:
    while frame is not None and not _is_users(frame):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            return True
        frame = frame.f_back
    return False


class Recorder:
    """`mirror` is a folder that stands for the root of another machine's files, whose names are then used."""

    def __init__(self, mirror: Path | None = None) -> None:
        self._mirror, self._folder, self._search_path = mirror, Path.cwd(), list(sys.path)
        self._deaf = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
        self.files: dict[Path, str] = {}
        self.probed: dict[Path, str] = {}
        self.listed: set[Path] = set()
        self.unfound_modules: set[str] = set()
        self.written: set[Path] = set()  # they are the trial's output, even if it reads them back
        self._updatable: set[Path] = set()  # opened for both reading and writing

    def copy_from(self, other: "Recorder") -> None:
        self.files, self.probed = dict(other.files), dict(other.probed)
        self.listed, self.unfound_modules = set(other.listed), set(other.unfound_modules)
        self.written, self._updatable = set(other.written), set(other._updatable)

    def size(self) -> int:
        return len(self.files) + len(self.probed) + len(self.listed) + len(self.unfound_modules)

    def hear(self, note: Callable[[], None]) -> None:
        """Threads from before the trial are not heard, and neither is the recorder's own reading."""
        if (thread := threading.get_ident()) not in self._deaf:
            self._deaf.add(thread)
            try:
                note()
            finally:
                self._deaf.discard(thread)

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen":  # the files that its command names
            words = arguments[1] if isinstance(arguments[1], list | tuple) else [arguments[1]]
            paths = (_absolute(part) for word in words for part in (word, *os.fsdecode(word).split()))
            for path in filter(os.path.isfile, filter(is_own, paths)):
                self.note_file(path)
                self._updatable.add(path)
            return
        given = arguments[_READS.get(event) or _WRITES.get(event, 0)]
        given = "." if given is None and event in _LISTINGS else given
        if not isinstance(given, str | bytes | os.PathLike) or not is_own(path := _absolute(given)):
            return
        if _is_library_starting(sys._getframe()):  # such as matplotlib reading its settings
            return
        if event in _WRITES or (event == "open" and arguments[2] & _WRITING):
            self.written.add(path)
        elif event in _LISTINGS:
            caller = sys._getframe(4)  # above the hook's own frames
            if _is_asked_by_user(caller) and not caller.f_code.co_filename.startswith("<frozen importlib"):
                self.listed.add(path)
        elif str(path) in sys.path:  # Python tries its entries as zip files
            return
        elif "__pycache__" not in path.parts:
            self.note_file(path)
            if event == "sqlite3.connect" or (event == "open" and arguments[2] & os.O_RDWR):
                self._updatable.add(path)
        elif path.suffix == ".pyc":  # Python's bytecode would also miss an edit that kept the file's size and second
            raise FileNotFoundError(path)

    def note_file(self, path: Path) -> None:
        if path not in self.files:
            self.files[path] = file_digest(path)

    def _note_probe(self, given: Any, digest: str) -> None:
        if not isinstance(given, str | bytes | os.PathLike) or not is_own(path := _absolute(given)):
            return
        if path.suffix != ".py" and str(path) not in sys.path:  # Python looks at those for itself
            self.probed.setdefault(path, digest)

    def find_spec(self, name: str, *_: Any) -> None:
        """As the last of Python's finders, it hears of a module that the user's code tried and did not find."""
        if _is_asked_by_user(sys._getframe(1)):
            self.hear(lambda: self.unfound_modules.add(name))

    @contextmanager
    def listening(self) -> Iterator[None]:
        real_stat = os.stat

        def stat(path: Any, **options: Any) -> os.stat_result:
            """No audit event tells that a program looked for a file."""
            found = None
            try:
                return (found := real_stat(path, **options))
            finally:
                if (found is None or not S_ISDIR(found.st_mode)) and _is_asked_by_user(sys._getframe(1)):
                    self.hear(lambda: self._note_probe(path, MISSING if found is None else "present"))
                    if found is not None and sys._getframe(1).f_code.co_name == "getsize":
                        self.hear(lambda: self.on_event("open", (path, "r", os.O_RDONLY)))

        _install_hook()
        linecache.clearcache()  # or a file that an earlier trial read through it would not be opened again
        _active.append(self)
        sys.meta_path.append(self)
        os.stat, writes_bytecode, sys.dont_write_bytecode = stat, sys.dont_write_bytecode, True
        try:
            yield
        finally:
            os.stat, sys.dont_write_bytecode = real_stat, writes_bytecode
            sys.meta_path.remove(self)
            _active.pop()

    def _name(self, path: Path) -> str:
        if path.is_relative_to(self._folder):
            return path.relative_to(self._folder).as_posix()
        if self._mirror is not None and path.is_relative_to(self._mirror):
            return Path(path.anchor, path.relative_to(self._mirror)).as_posix()
        return path.as_posix()

    def inputs(self, modules: dict[str, Any]) -> Inputs:
        """`modules` are the user's, as the trial left them."""
        names = {own_file_of(module): name for name, module in modules.items()}
        inputs = {f"module:{name}:": MISSING for name in self.unfound_modules - modules.keys()}
        written = self.written | {path for path in self._updatable if file_digest(path) != self.files[path]}
        read = {path: digest for path, digest in self.files.items() if path not in written}
        for path, digest in read.items():
            is_found_by_name = path in names and locate_module(names[path], self._search_path) in (path, None)
            inputs[f"{f'module:{names[path]}' if is_found_by_name else 'file'}:{self._name(path)}"] = digest
        probed = self.probed.keys() - written - read.keys()
        inputs |= {f"exists:{self._name(path)}": self.probed[path] for path in probed}
        for folder in self.listed:
            # Only the kinds of file that were read count, since results and reports may be written beside them.
            suffixes = {path.suffix for path in read if path.parent == folder and path not in names}
            is_searched = folder == self._folder or str(folder) in sys.path
            if not is_searched and all(each in read for each in folder.glob("*") if each.is_file()):
                suffixes = set()  # it may read any file there
            for suffix in suffixes or [""] * (not is_searched and folder not in {path.parent for path in written}):
                inputs[f"folder:{self._name(folder)}/*{suffix}"] = KINDS["folder"](f"{folder}/*{suffix}")
        return inputs


def _absolute(path: Any) -> Path:
    return Path(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100  # `resolve` would follow links
