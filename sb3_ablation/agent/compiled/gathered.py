"""A dense matrix product whose left side is read through tables of offsets. It makes all three of a convolution's."""

from typing import Any

import numpy as np

from sb3_ablation.agent.compiled.jit import Record, kernel
from sb3_ablation.agent.compiled.products import WIDEST_STRIP
from sb3_ablation.agent.compiled.records import flat, indices, matrix
from sb3_ablation.agent.compiled.simd import LANES, element, load, multiply_add, store

# Six rows of sums and one line fit in the registers. The width changes the speed and not the result.
_WIDE = WIDEST_STRIP // 4


def _six_rows_at_a_time(width: int) -> Any:
    @kernel
    def strip(
        out: Record, out_rows: Record, at: int, left: Record, rows: Record, depth: Record, right: Record, column: int
    ) -> None:
        sums, factors, lines = flat(out), flat(left), matrix(right)
        targets, starts, offsets, last = indices(out_rows), indices(rows), indices(depth), rows.rows - 1
        for r0 in range(0, last + 1, 6):
            # Past the end, the last row is repeated.
            r1, r2, r3, r4, r5 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last), min(r0 + 4, last), min(r0 + 5, last)  # fmt: skip  # noqa: E501
            t0, t1, t2 = targets[r0] + at, targets[r1] + at, targets[r2] + at
            t3, t4, t5 = targets[r3] + at, targets[r4] + at, targets[r5] + at
            f0, f1, f2 = np.int64(starts[r0]), np.int64(starts[r1]), np.int64(starts[r2])
            f3, f4, f5 = np.int64(starts[r3]), np.int64(starts[r4]), np.int64(starts[r5])
            s0, s1, s2 = load(sums, 0, t0, width), load(sums, 0, t1, width), load(sums, 0, t2, width)
            s3, s4, s5 = load(sums, 0, t3, width), load(sums, 0, t4, width), load(sums, 0, t5, width)
            for k in range(len(offsets)):
                line, offset = load(lines, k, column, width), np.int64(offsets[k])
                s0 = multiply_add(element(factors, 0, f0 + offset), line, s0)
                s1 = multiply_add(element(factors, 0, f1 + offset), line, s1)
                s2 = multiply_add(element(factors, 0, f2 + offset), line, s2)
                s3 = multiply_add(element(factors, 0, f3 + offset), line, s3)
                s4 = multiply_add(element(factors, 0, f4 + offset), line, s4)
                s5 = multiply_add(element(factors, 0, f5 + offset), line, s5)
            store(sums, 0, t0, s0)
            store(sums, 0, t1, s1)
            store(sums, 0, t2, s2)
            store(sums, 0, t3, s3)
            store(sums, 0, t4, s4)
            store(sums, 0, t5, s5)

    return strip


_narrow_strip, _wide_strip = _six_rows_at_a_time(LANES), _six_rows_at_a_time(_WIDE)


@kernel
def add_gathered_product(
    out: Record,
    out_rows: Record,
    at: int,
    left: Record,
    rows: Record,
    depth: Record,
    right: Record,
    column: int,
    width: int,
) -> None:
    """out[out_rows[i] + at + c] += the sum over k of left[rows[i] + depth[k]] * right[k, column + c], for c < width."""
    whole = width - width % _WIDE
    for done in range(0, whole, _WIDE):
        _wide_strip(out, out_rows, at + done, left, rows, depth, right, column + done)
    for done in range(whole, width, LANES):
        _narrow_strip(out, out_rows, at + done, left, rows, depth, right, column + done)
