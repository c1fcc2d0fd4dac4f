"""Compile the kernels once per machine, and keep them in the user's cache folder.

numba's own cache misses an edit to a function in another file, does not lock against other processes, and raises or
crashes on a damaged file. So each version of the source gets a folder, with a lock and a checksum.
"""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
from filelock import FileLock
from llvmlite import binding
from platformdirs import user_cache_path

from sb3_ablation.agent.compiled.entries import PASS_SIGNATURES, SIGNATURES
from sb3_ablation.agent.compiled.jit import configured


def _digest(files: Iterable[Path], *context: object) -> str:
    digest = hashlib.sha256(repr(context).encode())
    for file in sorted(files):
        digest.update(file.name.encode() + file.read_bytes())
    return digest.hexdigest()[:24]


def cache_folder(source: Path = Path(__file__).parent) -> Path:
    root = os.environ.get("SB3_ABLATION_CACHE") or user_cache_path("sb3-ablation")
    cpu = (binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    options = [os.environ.get(f"NUMBA_{name}") for name in ("CPU_NAME", "CPU_FEATURES", "BOUNDSCHECK")]
    # numba also keys on where and when the file was installed, and would recompile silently on a mismatch.
    install = (str(source), (source / "entries.py").stat().st_mtime)
    return Path(root) / _digest(source.rglob("*.py"), numba.__version__, sys.version, cpu, options, install)


def _address(dispatcher: Any) -> int:
    [compiled] = dispatcher.overloads.values()
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _compile(folder: Path | None) -> SimpleNamespace:
    with configured(CACHE_DIR=str(folder)):
        jit = partial(numba.njit, cache=folder is not None, error_model="numpy", no_cfunc_wrapper=True)
        # `compile` returns the function itself, which saves a look-up by argument types on every call.
        compiled = {each.__name__: jit(each, nogil=nogil).compile(types) for each, (types, nogil) in SIGNATURES.items()}
        passes = {each: jit(each, no_cpython_wrapper=True) for each in PASS_SIGNATURES}
        for each, dispatcher in passes.items():
            dispatcher.compile(PASS_SIGNATURES[each])
    return SimpleNamespace(**compiled, passes=passes, addresses={each: _address(one) for each, one in passes.items()})


@cache
def load_kernels() -> SimpleNamespace:
    """The functions of `entries`, compiled; and in `addresses`, where each pass of each kind of layer is."""
    folder = cache_folder()
    checksum = folder / "checksum"

    def intact() -> bool:
        return checksum.is_file() and checksum.read_bytes() == _digest(folder.rglob("*.nb?")).encode()

    try:
        if not intact():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not intact():  # another process may have compiled while this one waited
                    print("Compiling the DQN kernels. It happens once and takes under a minute.", file=sys.stderr)
                    shutil.rmtree(folder, ignore_errors=True)
                    folder.mkdir(exist_ok=True)
                    kernels = _compile(folder)
                    checksum.write_bytes(_digest(folder.rglob("*.nb?")).encode())
                    return kernels
        return _compile(folder)
    except OSError as error:
        print(f"Compiling without a cache ({error}). Set SB3_ABLATION_CACHE to a writable folder.", file=sys.stderr)
        return _compile(None)
