"""Sums and scans over a matrix."""

from fastnn._kernels.product.matrix cimport Matrix, as_lines, element
from fastnn._kernels.product.moves cimport THIN, put
from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.vector cimport (
    LANES, advanced, bits, count_bits, first_lanes, from_bits, keep, less, load, load_first,
    nonzero_lanes, real, splat, sum_each, sum_lanes, to_bits, vec,
)

cdef enum:
    DENSITY_SAMPLES = 16


cdef inline double density(Matrix m) noexcept nogil:
    """An estimate of the share of non-zeros, from vectors strewn over the matrix."""
    m = as_lines(m)
    cdef index lanes = min(<index>LANES, m.cols), found = 0, i, row, col
    for i in range(DENSITY_SAMPLES):
        row = (2 * i + 1) * m.rows // (2 * DENSITY_SAMPLES)
        col = 7 * i % DENSITY_SAMPLES * (m.cols - lanes) // (DENSITY_SAMPLES - 1)
        found += count_bits(nonzero_lanes(load_first(element(m, row, col), lanes)))
    return found / <double>(DENSITY_SAMPLES * lanes)


cdef inline bint all_finite(Matrix m) noexcept nogil:
    """Whether a row-major or column-major matrix has no NaN or infinity."""
    cdef bits flaws = to_bits(splat(0))
    cdef vec x
    cdef index line, i, whole
    m = as_lines(m)
    if m.row_step == m.cols:
        m.rows, m.cols = 1, m.rows * m.cols
    whole = m.cols - m.cols % LANES
    for line in range(m.rows):
        for i from 0 <= i < whole by LANES:
            x = load(element(m, line, 0) + i)
            flaws |= to_bits(x - x)
        if whole < m.cols:
            x = load_first(element(m, line, 0) + whole, m.cols - whole)
            flaws |= to_bits(x - x)
    return sum_lanes(from_bits(flaws)) == 0


cdef inline vec sum_lines(const real* first, Matrix m, index count, int max_count) noexcept nogil:
    """The sums of `count` of a column-major matrix's columns, one in each lane."""
    cdef vec sums[LANES]
    cdef const real* line
    cdef index row, whole = (m.rows - 1) // LANES * LANES
    cdef int i
    line = first + whole
    for i in range(LANES):
        sums[i] = load_first(line, m.rows - whole) if i < max_count else splat(0)
        line += m.col_step if i + 1 < count else 0
    for row from 0 <= row < whole by LANES:
        line = first + row
        for i in range(max_count):
            sums[i] += load(line)
            line = advanced(line, m.col_step if i + 1 < count else 0)
    return sum_each(sums)


cdef inline void sum_rows(real* sums, Matrix m, bint add) noexcept nogil:
    """Sum the rows of a scratch matrix into one."""
    cdef vec even, odd
    cdef index row, col, count
    if m.col_step == 1:
        for col from 0 <= col < m.cols by LANES:
            even = load(element(m, m.rows - 1, col)) if m.rows % 2 else splat(0)
            odd = splat(0)
            for row in range(0, m.rows - 1, 2):
                even += load(element(m, row, col))
                odd += load(element(m, row + 1, col))
            put(sums + col, even + odd, min(<index>LANES, m.cols - col), add)
        return
    for col from 0 <= col < m.cols by LANES:
        count = min(<index>LANES, m.cols - col)
        if count <= THIN:
            put(sums + col, sum_lines(element(m, 0, col), m, count, THIN), count, add)
        else:
            put(sums + col, sum_lines(element(m, 0, col), m, count, LANES), count, add)


cdef inline bint all_within(Matrix m, double lowest, double highest) noexcept nogil:
    """Whether all of a scratch matrix is finite, and within these bounds."""
    cdef Matrix lines = as_lines(m)
    cdef bits outside = to_bits(splat(0))
    cdef index line, i
    cdef vec x
    for line in range(lines.rows):
        for i from 0 <= i < lines.cols by LANES:
            x = load(element(lines, line, 0) + i)
            outside |= first_lanes(min(<index>LANES, lines.cols - i)) & (
                less(x, splat(lowest)) | less(splat(highest), x)
            )
    return not nonzero_lanes(keep(outside, splat(1))) and all_finite(m)
