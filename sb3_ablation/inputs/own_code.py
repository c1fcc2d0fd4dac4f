"""Run a trial with the user's modules imported for it alone, so that all it depends on is seen."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from sb3_ablation.envs.making import import_registering, registering_again
from sb3_ablation.envs.names import POLICIES_FOLDER, look_in_current_folder
from sb3_ablation.inputs.digests import KINDS, Inputs, distribution_of
from sb3_ablation.inputs.patches import Patch, noting_patches
from sb3_ablation.inputs.places import LIBRARIES, own_file_of
from sb3_ablation.inputs.policies import TRIED_ARGUMENTS, WHOLE_PACKAGE
from sb3_ablation.inputs.recording import Recorder


class _Imported(NamedTuple):
    modules: dict[str, Any]
    search_path: list[str]
    recorder: Recorder
    patches: list[Patch]


_libraries: set[str] = {"__main__", "__mp_main__"}  # the loaded modules that are known not to be the user's
_kept: dict[tuple[str, ...], _Imported] = {}


def _own_modules() -> dict[str, Any]:
    new = {name: sys.modules[name] for name in sys.modules.keys() - _libraries}
    _libraries.update(name for name, module in new.items() if own_file_of(module) is None)
    return {name: module for name, module in new.items() if name not in _libraries}


@contextmanager
def apart_from_loaded_modules() -> Iterator[None]:
    """Inside, none of the user's modules is loaded yet. Afterwards the process has those that it had."""
    hidden, search_path = _own_modules(), list(sys.path)
    for name in hidden:
        del sys.modules[name]
    try:
        yield
    finally:
        for name in _own_modules():
            del sys.modules[name]
        sys.modules.update(hidden)
        sys.path[:] = search_path


def forget_imports() -> None:
    _kept.clear()


def _top(module: str) -> str:
    return module.partition(".")[0]


def _is_third_party(package: str) -> bool:
    return (
        package not in {*LIBRARIES, *sys.stdlib_module_names, POLICIES_FOLDER.name, "__main__"}
        and package.isidentifier()
    )


def _is_installed(module: str) -> bool:
    top = _top(module)
    return _is_third_party(top) and top in sys.modules and own_file_of(sys.modules[top]) is None


class OwnCode:
    """`names` are what the trial's settings import. After `running`, `inputs` and `versions` are the trial's."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names
        self.providers: set[str] = set()  # the modules whose classes make up the environment and the policy
        self.inputs: Inputs = {}
        self.versions: dict[str, str] = {}
        self.earlier_inputs: Inputs = {}  # of the part of the trial that a checkpoint spares
        self._recorder: Recorder | None = None

    def modules(self) -> dict[str, Any]:
        return dict(sorted(_own_modules().items())) if self.names else {}

    def inputs_so_far(self) -> Inputs:
        return self.earlier_inputs | ({} if self._recorder is None else self._recorder.inputs(_own_modules()))

    @contextmanager
    def running(
        self, files: Iterable[Path], importing: Callable[[], AbstractContextManager[None]], mirror: Path | None
    ) -> Iterator[None]:
        """`files` count as read, whoever reads them. The modules are imported inside `importing()`."""
        look_in_current_folder()
        self._recorder = recorder = Recorder(mirror)
        with apart_from_loaded_modules():
            imported = _kept.pop(self.names, None)
            patches = [] if imported is None else imported.patches
            try:
                with recorder.listening(), registering_again():
                    imported = self._import(imported, recorder, importing, patches)
                    yield
                # A module that has read something since may keep it, and the next trial's read would go unseen.
                if recorder.size() == imported.recorder.size():
                    _kept[self.names] = imported
            finally:
                for patch in patches:
                    patch.set(patch.before)
                for path in files:
                    recorder.note_file(path.absolute())
                self._sum_up(_own_modules())

    def _import(
        self, kept: _Imported | None, recorder: Recorder, importing: Callable[[], Any], patches: list[Patch]
    ) -> _Imported:
        if kept is not None:
            sys.modules.update(kept.modules)
            sys.path[:] = kept.search_path
            recorder.copy_from(kept.recorder)
            for patch in patches:
                patch.set(patch.after)
            return kept
        with noting_patches(patches, _is_installed), importing():
            for name in self.names:
                import_registering(name)
        record = Recorder()
        record.copy_from(recorder)
        return _Imported(_own_modules(), list(sys.path), record, patches)

    def policy_inputs(self, policy: str, arguments: Collection[str]) -> list[str]:
        """What the trial takes from `custom_policies`."""
        if not any(POLICIES_FOLDER.name in module.split(".") for module in self.providers):
            return []
        return [
            f"policy:{policy if policy.isidentifier() and TRIED_ARGUMENTS.issuperset(arguments) else WHOLE_PACKAGE}"
        ]

    def _sum_up(self, modules: dict[str, Any]) -> None:
        named = {_top(name.replace(":", ".")) for name in self.names}
        providers = set(filter(_is_third_party, named | set(map(_top, self.providers))))
        self.inputs = self.inputs_so_far()
        for package in providers:
            if package not in modules or distribution_of(package):
                self.inputs[f"package:{package}"] = KINDS["package"](package)
        values = (value for module in modules.values() for value in vars(module).values())
        homes = (
            value.__name__ if isinstance(value, ModuleType) else vars(type(value)).get("__module__") for value in values
        )
        used = {_top(home) for home in homes if isinstance(home, str)} - providers - modules.keys()
        self.versions = dict(filter(None, map(distribution_of, sorted(filter(_is_third_party, used)))))
