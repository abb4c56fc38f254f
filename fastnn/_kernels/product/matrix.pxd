"""A strided view of reals. A line is a row of a row-major matrix, or a column of a column-major."""

from fastnn._kernels.simd.counting cimport Span, index, round_up
from fastnn._kernels.simd.vector cimport LANES, LINE, real

cdef struct Matrix:
    real* data
    index rows
    index cols
    index row_step  # in elements
    index col_step
    # Whole vectors may be read up to here. NULL marks scratch, whose lines are padded to whole
    # vectors that may be written too. Nothing depends on what the padding holds.
    const real* end


cdef inline Matrix transposed(Matrix m) noexcept nogil:
    return Matrix(m.data, m.cols, m.rows, m.col_step, m.row_step, m.end)


cdef inline real* element(Matrix m, index row, index col) noexcept nogil:
    return m.data + row * m.row_step + col * m.col_step


cdef inline real* shifted(real* optional, index offset) noexcept nogil:
    return optional + offset if optional else NULL


cdef inline Matrix row_range(Matrix m, index first, index count) noexcept nogil:
    return Matrix(
        element(m, first, 0), min(count, m.rows - first), m.cols, m.row_step, m.col_step, m.end
    )


cdef inline Matrix col_range(Matrix m, index first, index count) noexcept nogil:
    return transposed(row_range(transposed(m), first, count))


cdef inline Matrix as_lines(Matrix m) noexcept nogil:
    """The view of m, or of its transpose, that is row-major."""
    return m if m.col_step == 1 else transposed(m)


cdef inline Matrix dense_matrix(real* data, index rows, index cols) noexcept nogil:
    return Matrix(data, rows, cols, cols, 1, data + rows * cols)


cdef inline index padded_length(index length) noexcept nogil:
    """Whole vectors, and never a step that maps every line to the same few cache sets."""
    length = round_up(length, LANES)
    return length + LINE if length % (8 * LINE) == 0 else length


cdef inline Matrix scratch_matrix(
    real* data, index rows, index cols, bint row_major
) noexcept nogil:
    if row_major:
        return Matrix(data, rows, cols, padded_length(cols), 1, NULL)
    return Matrix(data, rows, cols, 1, padded_length(rows), NULL)


cdef inline Matrix submatrix(Matrix m, Span rows, Span cols) noexcept nogil:
    return col_range(row_range(m, rows.first, rows.count), cols.first, cols.count)


cdef inline index extent(Matrix scratch) noexcept nogil:
    """The elements that a scratch matrix covers, with its padding."""
    scratch = as_lines(scratch)
    return scratch.rows * scratch.row_step
