"""The micro-kernel for operands that are both contiguous along the depth: a grid of dot products.

It wastes no lanes on a narrow result, and needs no transpose of B.
"""

from fastnn._kernels.product.contract cimport Product, apply_finish
from fastnn._kernels.product.matrix cimport element
from fastnn._kernels.product.tile cimport FROM_COLUMN_BIAS, FROM_ROW_BIAS, FROM_ZERO, STORE
from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.vector cimport (
    LANES, REGISTERS, advanced, in_register, load_first, prefetch, put_few, real, splat, store,
    store_first, sum_each, vec,
)

cdef enum:
    DOT_HEIGHT = 4
    DOT_WIDTH = REGISTERS // 8
    DOT_SIZE = DOT_HEIGHT * DOT_WIDTH  # a multiple of LANES


cdef inline void dot_step(
    vec* acc, const Product* p, const real* a, const real* b, index lanes, int height, int width
) noexcept nogil:
    cdef vec b_col[DOT_WIDTH]
    cdef vec x
    cdef int i, j
    for j in range(width):
        b_col[j] = in_register(load_first(b + j * p.b.col_step, lanes))
    for i in range(height):
        x = in_register(load_first(a + i * p.a.row_step, lanes))
        for j in range(width):
            acc[i * DOT_WIDTH + j] += x * b_col[j]


cdef inline void dot_tile(
    const Product* p, index row, index col, int height, int width
) noexcept nogil:
    cdef vec acc[DOT_SIZE]
    cdef real sums[DOT_SIZE]
    cdef const real* a = element(p.a, row, 0)
    cdef const real* b = element(p.b, 0, col)
    cdef real* c = element(p.c, row, col)
    cdef index c_row_step = p.c.row_step, left = p.a.cols
    cdef bint add = p.start != FROM_ZERO
    # b may be the user's rows, still in memory. Each tile fetches one of the next columns.
    cdef index ahead = (2 * DOT_WIDTH + row // DOT_HEIGHT % DOT_WIDTH) * p.b.col_step
    cdef int i, j
    for i in range(DOT_HEIGHT):
        for j in range(DOT_WIDTH):
            acc[i * DOT_WIDTH + j] = splat(0)
    while left >= LANES:
        prefetch(b + ahead)
        dot_step(acc, p, a, b, LANES, height, width)
        a, b, left = advanced(a, LANES), advanced(b, LANES), left - LANES
    if left:
        dot_step(acc, p, a, b, left, height, width)
    for i in range(DOT_SIZE // LANES):
        if i * LANES < height * DOT_WIDTH:
            store(sums + i * LANES, sum_each(acc + i * LANES))
    for i in range(height):
        put_few(c + i * c_row_step, sums + i * DOT_WIDTH, width, add)


cdef inline void dot_columns(const Product* p, index col, int width) noexcept nogil:
    cdef index row, rest = p.c.rows % DOT_HEIGHT, whole = p.c.rows - rest
    for row from 0 <= row < whole by DOT_HEIGHT:
        dot_tile(p, row, col, DOT_HEIGHT, width)
    if rest == 1:
        dot_tile(p, whole, col, 1, width)
    elif rest == 2:
        dot_tile(p, whole, col, 2, width)
    elif rest:
        dot_tile(p, whole, col, 3, width)


cdef inline void write_biases(const Product* p) noexcept nogil:
    cdef index row, col, lanes
    cdef vec bias
    for row in range(p.c.rows):
        for col from 0 <= col < p.c.cols by LANES:
            lanes = min(<index>LANES, p.c.cols - col)
            if p.start == FROM_ROW_BIAS:
                bias = splat(p.bias[row])
            else:
                bias = load_first(p.bias + col, lanes)
            store_first(element(p.c, row, col), bias, lanes if p.c.end else LANES)


cdef inline void multiply_by_dots(const Product* p) noexcept nogil:
    """The rows of c and of a are contiguous, and so are the columns of b."""
    cdef index col, rest = p.c.cols % DOT_WIDTH, whole = p.c.cols - rest
    if p.start == FROM_ROW_BIAS or p.start == FROM_COLUMN_BIAS:
        write_biases(p)
    for col from 0 <= col < whole by DOT_WIDTH:
        dot_columns(p, col, DOT_WIDTH)
    if rest == 1:
        dot_columns(p, whole, 1)
    elif rest == 2:
        dot_columns(p, whole, 2)
    elif rest:
        dot_columns(p, whole, DOT_WIDTH - 1)
    if p.finish != STORE:
        apply_finish(p.c, p.c, p.finish, p.gate)
