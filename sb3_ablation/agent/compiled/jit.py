"""How the kernels are compiled."""

from typing import Any

from numba import njit

# A record of `records.py`, or a SIMD value of `simd.py`: types that exist only inside compiled code.
Record = Any
Vector = Any

# No fast-math flags: they would hide NaN, and would let one seed give different runs on different drivers.
_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel = njit(**_OPTIONS)
inlined = njit(forceinline=True, **_OPTIONS)
