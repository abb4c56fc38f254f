"""Copies or adds one matrix to another, in any two layouts."""

from libc.string cimport memset

from fastnn._kernels.product.matrix cimport Matrix, as_lines, element, extent, transposed
from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.vector cimport (
    LANES, LINE, advanced, in_register, load, load_first, not_inlined, prefetch, real, splat, store,
    store_first, touch, transpose, vec,
)

cdef enum:
    THIN = (LANES + 3) // 4  # lines, up to which a transpose takes fewer steps

ctypedef void (*Move)(Matrix target, Matrix source) noexcept nogil


cdef inline void put(real* target, vec v, index count, bint add) noexcept nogil:
    store_first(target, v + load_first(target, count) if add else v, count)


cdef inline void move_line(
    real* target, const real* source, index length, bint padded, bint add
) noexcept nogil:
    cdef index i, whole = length - length % LANES
    for i from 0 <= i < whole by LANES:
        put(target + i, load(source + i), LANES, add)
    if whole < length:
        put(
            target + whole, load_first(source + whole, length - whole),
            LANES if padded else length - whole, add,
        )


cdef inline void claim(real* run, index length) noexcept nogil:
    """Take a run's cache lines from the other cores that have read them, before writing it.

    Wide stores would wait for them a few at a time, and a prefetch leaves the others' copies.
    """
    cdef index i
    for i from 0 <= i < length by LINE:
        touch(run + i)


cdef inline void move_square(
    Matrix target, Matrix source, index row, index col, index rows, index cols,
    int max_rows, int max_cols, bint add,
) noexcept nogil:
    """Move up to LANES x LANES elements from a column-major source to a row-major target."""
    cdef vec square[LANES]
    cdef const real* reading = element(source, row, col)
    cdef real* writing = element(target, row, col)
    cdef index lanes = cols if target.end else LANES
    cdef int i
    for i in range(LANES):
        square[i] = splat(0)
        if i < max_cols:
            square[i] = in_register(load_first(reading, rows))
            prefetch(reading + LANES * source.col_step)  # too many for the processor to follow
            reading = advanced(reading, source.col_step if i + 1 < cols else 0)
    transpose(square, max_rows < LANES)
    for i in range(max_rows):
        if i < rows:
            put(writing, square[i], lanes, add)
            writing = advanced(writing, target.row_step)


cdef inline void move_square_at(
    Matrix target, Matrix source, index row, index col, bint add
) noexcept nogil:
    """Turn a whole or a thin square's size into constants."""
    cdef index rows = min(<index>LANES, target.rows - row)
    cdef index cols = min(<index>LANES, target.cols - col)
    if rows == LANES and cols == LANES:
        move_square(target, source, row, col, LANES, LANES, LANES, LANES, add)
    elif rows <= THIN and cols == LANES:
        move_square(target, source, row, col, rows, LANES, THIN, LANES, add)
    elif cols <= THIN and rows == LANES:
        move_square(target, source, row, col, LANES, cols, LANES, THIN, add)
    else:
        move_square(target, source, row, col, rows, cols, LANES, LANES, add)


cdef inline void move_squares(Matrix target, Matrix source, bint add) noexcept nogil:
    """Walk along the lines of whichever is not scratch, since it may lie in memory."""
    cdef bint along_target = target.end != NULL and source.end == NULL
    cdef index n_lines = target.rows if along_target else target.cols
    cdef index length = target.cols if along_target else target.rows
    cdef index line, i
    for line from 0 <= line < n_lines by LANES:
        for i from 0 <= i < length by LANES:
            move_square_at(
                target, source, line if along_target else i, i if along_target else line, add
            )


cdef inline void move_matrix(Matrix target, Matrix source, bint add) noexcept nogil:
    cdef index row, col
    if target.col_step != 1 or (target.cols == 1 and target.end):
        target, source = transposed(target), transposed(source)
    if target.col_step == 1 and (source.col_step == 1 or source.cols == 1):
        for row in range(target.rows):
            move_line(
                element(target, row, 0), element(source, row, 0), target.cols, not target.end, add
            )
    elif target.col_step == 1 and source.row_step == 1 and min(target.rows, target.cols) > 1:
        move_squares(target, source, add)
    else:
        if target.rows > target.cols:
            target, source = transposed(target), transposed(source)
        for row in range(target.rows):
            for col in range(target.cols):
                if add:
                    element(target, row, col)[0] += element(source, row, col)[0]
                else:
                    element(target, row, col)[0] = element(source, row, col)[0]


cdef inline void copy_elements(Matrix target, Matrix source) noexcept nogil:
    move_matrix(target, source, False)


cdef inline void add_elements(Matrix target, Matrix source) noexcept nogil:
    move_matrix(target, source, True)


cdef inline void copy_matrix(Matrix target, Matrix source) noexcept nogil:
    (<Move>not_inlined(<void*>copy_elements))(target, source)


cdef inline void add_matrix(Matrix target, Matrix source) noexcept nogil:
    (<Move>not_inlined(<void*>add_elements))(target, source)


cdef inline void clear_scratch(Matrix m) noexcept nogil:
    m = as_lines(m)
    memset(m.data, 0, m.rows * m.row_step * sizeof(real))


cdef inline void scale_and_shift(Matrix scratch, double scale, double shift) noexcept nogil:
    cdef index i
    for i from 0 <= i < extent(scratch) by LANES:
        store(scratch.data + i, load(scratch.data + i) * splat(scale) + splat(shift))
