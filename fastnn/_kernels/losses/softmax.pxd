"""Softmax, alone or fused with the cross-entropy and its derivative."""

from fastnn._kernels.product.matrix cimport Matrix, shifted
from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.maths cimport exp_of_negative, log
from fastnn._kernels.simd.vector cimport (
    LANES, SINGLE, across_lanes, at_least, bits, choose, first_lanes, keep, load, real, splat,
    store, vec,
)


cdef inline void softmax_group(
    real* logits, real* targets, index count, index step, bint one_row
) noexcept nogil:
    """Softmax over `count` vectors: those of one row, or one class each of LANES rows.

    With targets, the first vector becomes losses and the targets derivatives.
    """
    cdef vec top = load(logits), total = splat(0), mass = splat(0), loss = splat(0)
    cdef vec lowered, y, share
    cdef index i
    for i in range(1, count):
        top = at_least(load(logits + i * step), top)
    if one_row:
        top = across_lanes(top, True)
    for i in range(count):
        lowered = load(logits + i * step) - top
        share = exp_of_negative(lowered)
        store(logits + i * step, share)
        total += share
        if targets:
            y = load(targets + i * step)
            mass += y
            loss -= y * lowered
    if one_row:
        total = across_lanes(total, False)
    if not targets:
        share = splat(1) / total
        for i in range(count):
            store(logits + i * step, load(logits + i * step) * share)
        return
    loss += mass * log(total)
    share = (across_lanes(mass, False) if one_row else mass) / total
    for i in range(count):
        store(targets + i * step, load(logits + i * step) * share - load(targets + i * step))
    store(logits, loss)


cdef inline void softmax(Matrix logits, real* targets) noexcept nogil:
    cdef index row, at, last = (logits.cols - 1) // LANES * LANES
    cdef bits classes = first_lanes(logits.cols - last)
    if logits.col_step != 1:
        for row from 0 <= row < logits.rows by LANES:
            softmax_group(
                logits.data + row, shifted(targets, row), logits.cols, logits.col_step, False
            )
        return
    for row in range(logits.rows):
        at = row * logits.row_step
        # The padding becomes classes that never occur.
        store(
            logits.data + at + last,
            choose(classes, load(logits.data + at + last), splat(-1e38 if SINGLE else -1e308)),
        )
        if targets:
            store(targets + at + last, keep(classes, load(targets + at + last)))
        softmax_group(logits.data + at, shifted(targets, at), last // LANES + 1, LANES, True)
