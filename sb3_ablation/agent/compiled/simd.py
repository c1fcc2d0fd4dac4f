"""Explicit float32 SIMD for numba.

LLVM's own vectoriser keeps no running sum in registers across a sparse loop, and it reorders sums only under
fast-math. These vectors fix the order of every sum, and LLVM splits them to fit the registers of any CPU.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.config import CPU_FEATURES
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
# Its registers hold four times as many values as AVX2's.
HAS_AVX512 = "+avx512f" in (get_host_cpu_features() if CPU_FEATURES is None else CPU_FEATURES)
_INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"float32x{width}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.width))


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(order)), order))


def _widen(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    """A vector as it is, or a scalar copied to every lane."""
    if isinstance(kind, VectorType):
        return value
    empty = ir.Constant(ir.VectorType(ir.FloatType(), width), ir.Undefined)
    first_lane = builder.insert_element(empty, context.cast(builder, value, kind, types.float32), _INT32(0))
    return _shuffle(builder, first_lane, empty, [0] * width)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    """The address of matrix[row, column], which are a call's first three arguments."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    row, column = (context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2))
    # Under NUMBA_BOUNDSCHECK=1, which the tests use, the last lane is checked as well as the first.
    for at in (builder.add(column, column.type(width - 1)), column):
        element = cgutils.get_item_pointer(
            context, builder, signature.args[0], matrix, [row, at], boundscheck=context.enable_boundscheck
        )
    return builder.bitcast(element, ir.VectorType(ir.FloatType(), width).as_pointer())


@intrinsic(prefer_literal=True)
def load(_: Any, matrix: Any, row: Any, column: Any, width: Any) -> Any:
    """matrix[row, column:column + width]; the width is a compile-time constant."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, width.literal_value), align=4)

    return VectorType(width.literal_value)(matrix, row, column, width), generate


@intrinsic
def element(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column] without the test for negative indices."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.load(_address(context, builder, signature, arguments, 1), align=4)
        return builder.extract_element(vector, _INT32(0))

    return types.float32(matrix, row, column), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments, vector.width), align=4)

    return types.void(matrix, row, column, vector), generate


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Any:
    vector = VectorType(width.literal_value)
    return vector(width), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


def _lanewise(emit: Callable[..., Any], *operands: Any, result: Any = None) -> Any:
    """The signature and the code of an operation on vectors, any of which may be a scalar."""
    vector = next(kind for kind in operands if isinstance(kind, VectorType))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_widen(context, builder, value, kind, vector.width) for value, kind in pairs))

    return (result or vector)(*operands), generate


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        kind = values[0].type
        signature = ir.FunctionType(kind, [kind] * len(values))
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f32")
        return builder.call(function, values)

    return emit


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    return _lanewise(_llvm("fmuladd"), left, right, addend)


@intrinsic
def square_root(_: Any, vector: Any) -> Any:
    return _lanewise(_llvm("sqrt"), vector)


@intrinsic
def magnitude(_: Any, vector: Any) -> Any:
    return _lanewise(_llvm("fabs"), vector)


@intrinsic
def rectify(_: Any, vector: Any) -> Any:
    """A ReLU that keeps NaN, as torch's does. In this form it is one instruction."""

    def emit(builder: Any, value: Any) -> Any:
        zero = ir.Constant(value.type, None)
        return builder.select(builder.fcmp_ordered("<", value, zero), zero, value)

    return _lanewise(emit, vector)


@intrinsic
def where_above(_: Any, gate: Any, limit: Any, vector: Any) -> Any:
    """Zero where gate <= limit, the vector elsewhere. A NaN gate lets it through, as in torch."""

    def emit(builder: Any, gate: Any, limit: Any, vector: Any) -> Any:
        return builder.select(builder.fcmp_unordered(">", gate, limit), vector, ir.Constant(vector.type, None))

    return _lanewise(emit, gate, limit, vector)


@intrinsic
def choose_above(_: Any, gate: Any, limit: Any, above: Any, otherwise: Any) -> Any:
    """`above` where gate > limit, and `otherwise` elsewhere, also where either is NaN."""

    def emit(builder: Any, gate: Any, limit: Any, above: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", gate, limit), above, otherwise)

    return _lanewise(emit, gate, limit, above, otherwise)


@intrinsic
def power_of_two(_: Any, vector: Any) -> Any:
    """2 to the power of the whole number that each lane's lowest bits hold."""

    def emit(builder: Any, value: Any) -> Any:
        whole = ir.VectorType(_INT32, vector.width)
        biased = builder.add(builder.bitcast(value, whole), whole([127] * vector.width))
        return builder.bitcast(builder.shl(biased, whole([23] * vector.width)), value.type)

    return _lanewise(emit, vector)


def _across_lanes(combine: Callable[..., Any], vector: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            value = combine(builder, *(_shuffle(builder, value, value, range(at, at + half)) for at in (0, half)))
        return builder.extract_element(value, _INT32(0))

    return _lanewise(emit, vector, result=types.float32)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return _across_lanes(lambda builder, low, high: builder.fadd(low, high), vector)


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    return _across_lanes(lambda builder, *pair: builder.select(builder.fcmp_ordered(">", *pair), *pair), vector)


@intrinsic
def folded_product(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """The addend, plus the product of each of its widths of two longer vectors in turn."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *factors, summed = arguments
        for at in range(0, left.width, addend.width):
            parts = (_shuffle(builder, each, each, range(at, at + addend.width)) for each in factors)
            summed = _llvm("fmuladd")(builder, *parts, summed)
        return summed

    return addend(left, right, addend), generate


@intrinsic
def totals_of_tile(_: Any, matrix: Any, row: Any) -> Any:
    """Lane i is the `total` of matrix[row + i, :LANES], at a third of the cost."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        call, intp = types.void(matrix, types.intp, types.intp), cgutils.intp_t
        places = ([arguments[0], builder.add(arguments[1], intp(i)), intp(0)] for i in range(LANES))
        lines = [builder.load(_address(context, builder, call, each, LANES), align=4) for each in places]
        while (half := len(lines) // 2) > 0:
            low = [i // half * 2 * half + i % half for i in range(LANES)]
            halves = low, [i + half for i in low]
            pairs = zip(lines[::2], lines[1::2], strict=True)
            lines = [builder.fadd(*(_shuffle(builder, *pair, order) for order in halves)) for pair in pairs]
        return lines[0]

    return VectorType(LANES)(matrix, types.intp), generate


@intrinsic
def nonzero_bits(_: Any, vector: Any) -> Any:
    """An integer with one bit a lane, set where the lane is not zero."""

    def emit(builder: Any, value: Any) -> Any:
        flags = builder.fcmp_unordered("!=", value, ir.Constant(value.type, None))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.width)), ir.IntType(64))

    return _lanewise(emit, vector, result=types.int64)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(values[0], cgutils.true_bit)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), _INT32(0), _INT32(2), _INT32(1)])

    return types.void(types.intp), generate


@intrinsic
def transpose_tile(_: Any, source: Any, row: Any, column: Any, destination: Any) -> Any:
    """Write the square tile at source[row, column], transposed, to destination[column, row]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def line(matrix: int, first: int, second: int, offset: int) -> Any:
            shifted = builder.add(arguments[first], arguments[first].type(offset))
            call = types.void(signature.args[matrix], types.intp, types.intp)
            return _address(context, builder, call, [arguments[matrix], shifted, arguments[second]], LANES)

        lines = [builder.load(line(0, 1, 2, offset), align=4) for offset in range(LANES)]
        half = LANES // 2
        interleavings = [[start + i // 2 + LANES * (i % 2) for i in range(LANES)] for start in (0, half)]
        for _ in range(LANES.bit_length() - 1):
            lines = [
                _shuffle(builder, lines[i], lines[i + half], order) for i in range(half) for order in interleavings
            ]
        for offset, value in enumerate(lines):
            builder.store(value, line(3, 2, 1, offset), align=4)

    return types.void(source, types.intp, types.intp, destination), generate


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _lanewise(lambda builder, *values: getattr(builder, instruction)(*values), left, right)

    # Not inline="always": numba would then run a pass that deletes writes to views of records as dead code.
    @overload(symbol, jit_options={"forceinline": True})
    def _on_vectors(left, right):  # type: ignore[no-untyped-def]  # numba wants both signatures to be alike
        if isinstance(left, VectorType) or isinstance(right, VectorType):
            return lambda left, right: apply(left, right)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
