"""Copies operands into the order, and the type, in which a micro-kernel reads them."""

from fastnn._kernels.product.contract cimport PACKED_COLS, Product
from fastnn._kernels.product.matrix cimport (
    Matrix, col_range, element, padded_length, submatrix, transposed,
)
from fastnn._kernels.product.moves cimport copy_matrix
from fastnn._kernels.product.skipping cimport SKIPPING_WIDTH
from fastnn._kernels.simd.counting cimport Span, ceil_div, index, round_up
from fastnn._kernels.simd.vector cimport (
    LANES, load, load_up_to, pair_lanes, pair_neighbours, prefetch, real, store, vec,
)

cdef enum:
    ROWS_AHEAD = 6  # to prefetch
    STAGED_PAIRS = 128  # of a piece that is rounded before it is transposed
    STAGED_DEPTH = 2 * STAGED_PAIRS


cdef inline Matrix pair_columns(real* target, index line_step, Matrix m) noexcept nogil:
    """Round to bfloat16, and pair the columns 0 and 1, 2 and 3, and so on. An odd one pairs with 0.

    The result is scratch (m.rows, half the columns) in m's layout, with this step between lines.
    """
    cdef index row, col, n_pairs = ceil_div(m.cols, 2)
    cdef vec first, second
    if m.col_step == 1:
        for row in range(m.rows):
            for col from 0 <= col < m.cols by 2 * LANES:
                first = load_up_to(element(m, row, col), m.cols - col)
                second = load_up_to(element(m, row, col + LANES), m.cols - col - LANES)
                prefetch(element(m, row + 2, col))
                prefetch(element(m, row + 2, col + LANES))
                store(target + row * line_step + col // 2, pair_neighbours(first, second))
        return Matrix(target, m.rows, n_pairs, line_step, 1, NULL)
    for col in range(0, m.cols, 2):
        for row from 0 <= row < m.rows by LANES:
            first = load_up_to(element(m, row, col), m.rows - row)
            second = load_up_to(element(m, row, col + 1), m.rows - row if col + 1 < m.cols else 0)
            prefetch(element(m, row, col + ROWS_AHEAD))
            prefetch(element(m, row, col + ROWS_AHEAD + 1))
            store(target + col // 2 * line_step + row, pair_lanes(first, second))
    return Matrix(target, m.rows, n_pairs, 1, line_step, NULL)


cdef inline Matrix round_a(real* target, Matrix a) noexcept nogil:
    """a as scratch (rows, pairs along the depth)."""
    cdef index line_length = ceil_div(a.cols, 2) if a.col_step == 1 else a.rows
    return pair_columns(target, padded_length(line_length), a)


cdef inline void round_b(real* target, index row_step, Matrix b) noexcept nogil:
    """Lay b out as row-major (pairs along the depth, cols), with this step between rows."""
    cdef real staged[LANES * STAGED_PAIRS]
    cdef Matrix whole = Matrix(target, ceil_div(b.rows, 2), b.cols, row_step, 1, NULL)
    cdef Matrix piece
    cdef index row, col
    if b.row_step != 1:
        pair_columns(target, row_step, transposed(b))
        return
    for col from 0 <= col < b.cols by LANES:
        for row from 0 <= row < b.rows by STAGED_DEPTH:
            piece = submatrix(b, Span(row, STAGED_DEPTH), Span(col, LANES))
            piece = transposed(pair_columns(staged, STAGED_PAIRS, transposed(piece)))
            copy_matrix(submatrix(whole, Span(row // 2, piece.rows), Span(col, LANES)), piece)


cdef inline void pack_panels(real* target, Matrix b, index panel_cols) noexcept nogil:
    """Lay b out as panels (depth, panel_cols), each contiguous."""
    cdef index row, col, lane, whole = 0
    cdef real* panel_row
    cdef Matrix panel
    if b.col_step == 1:
        whole = b.cols - b.cols % panel_cols
        for row in range(b.rows):  # so that memory is read in order
            for col from 0 <= col < whole by panel_cols:
                panel_row = target + col * b.rows + row * panel_cols
                for lane from 0 <= lane < SKIPPING_WIDTH * LANES by LANES:
                    if lane < panel_cols:
                        store(panel_row + lane, load(element(b, row, col + lane)))
                        prefetch(element(b, row + ROWS_AHEAD, col + lane))
    for col from whole <= col < b.cols by panel_cols:
        panel = col_range(b, col, panel_cols)
        copy_matrix(Matrix(target + col * b.rows, b.rows, panel.cols, panel_cols, 1, NULL), panel)


cdef inline index packed_row_step(index cols) noexcept nogil:
    return min(round_up(cols, LANES), <index>PACKED_COLS)


cdef inline index packed_block_step(index depth, index cols, bint bfloat16) noexcept nogil:
    return packed_row_step(cols) * (ceil_div(depth, 2) if bfloat16 else depth)


cdef inline void pack_in_advance(real* target, Matrix b, index block, bint bfloat16) noexcept nogil:
    """Pack one block of PACKED_COLS columns, over the whole depth, for use in many products."""
    cdef Matrix part = col_range(b, block * PACKED_COLS, PACKED_COLS)
    target += block * packed_block_step(b.rows, b.cols, bfloat16)
    if bfloat16:
        round_b(target, packed_row_step(b.cols), part)
    else:
        pack_panels(target, part, packed_row_step(b.cols))


cdef inline void use_packed_b(Product* p, real* packed, bint bfloat16) noexcept nogil:
    """Read b from where `pack_in_advance` put all its blocks."""
    p.b_block_step = packed_block_step(p.b.rows, p.b.cols, bfloat16)
    p.b = Matrix(packed, p.b.rows, p.b.cols, packed_row_step(p.b.cols), 1, NULL)
