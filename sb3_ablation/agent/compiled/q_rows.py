"""One state's Q-values, as an array whose max and argmax have no branches. numba's own cost a tenth of an update."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload_method, register_model
from numba.np.arrayobj import populate_array

from sb3_ablation.agent.compiled.jit import inlined


class _RowType(types.Array):
    def __init__(self) -> None:
        super().__init__(types.float32, 1, "C", name="QRow")

    @property
    def key(self) -> Any:
        return self.name


register_model(_RowType)(models.ArrayModel)


@intrinsic
def row_of(_: Any, values: Any, row: Any, count: Any) -> Any:
    """values[row, :count], without the work of a general slice."""
    kind = _RowType()

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole, part = (
            context.make_array(values)(context, builder, arguments[0]),
            context.make_array(kind)(context, builder),
        )
        start = cgutils.get_item_pointer(context, builder, values, whole, [arguments[1], cgutils.intp_t(0)])
        populate_array(part, start, [arguments[2]], [whole.itemsize], whole.itemsize, meminfo=None)
        return part._getvalue()

    return kind(values, types.intp, types.intp), generate


@inlined
def best_action(q: np.ndarray) -> int:
    """As torch.argmax: the first of equal values wins, and NaN beats any number."""
    best, best_value = 0, q[0]
    for action in range(1, len(q)):
        value = q[np.uint64(action)]
        better = (not value <= best_value) & (best_value == best_value)
        best, best_value = (action if better else best), (value if better else best_value)
    return best


@overload_method(_RowType, "argmax", jit_options={"forceinline": True})
def _argmax(q):  # type: ignore[no-untyped-def]  # numba wants both signatures to be alike
    return lambda q: best_action(q)


@overload_method(_RowType, "max", jit_options={"forceinline": True})
def _max(q):  # type: ignore[no-untyped-def]
    return lambda q: q[np.uint64(best_action(q))]
