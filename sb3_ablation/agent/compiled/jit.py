"""How the kernels are compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba

# A record of `records.py`, or a SIMD value of `simd.py`: types that exist only inside compiled code.
Record = Any
Vector = Any

# No fast-math flags: they would hide NaN, and would let one seed give different runs on different drivers.
_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


@contextmanager
def configured(**settings: Any) -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for a user's own functions: the kernels' SIMD has no Python form."""
    config = vars(numba.config)
    before = {name: config[name] for name in ("DISABLE_JIT", *settings)}
    config.update(settings, DISABLE_JIT=0)
    try:
        yield
    finally:
        config.update(before)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    with configured():
        return numba.njit(function, **_OPTIONS | options)


def inlined(function: Callable[..., Any]) -> Any:
    return kernel(function, forceinline=True)
