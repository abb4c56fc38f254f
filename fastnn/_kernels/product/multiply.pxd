"""Cuts a product of any size into cache blocks, and those into tiles. See contract.pxd."""

from fastnn._kernels.product.contract cimport (
    DOTS, SKIPPING, TILES, Blocking, Product, Workspace, part_of_b, part_of_product,
)
from fastnn._kernels.product.dots cimport multiply_by_dots
from fastnn._kernels.product.matrix cimport Matrix, element, padded_length, scratch_matrix, shifted
from fastnn._kernels.product.moves cimport copy_matrix
from fastnn._kernels.product.packing cimport pack_panels, round_a, round_b
from fastnn._kernels.product.skipping cimport multiply_skipping
from fastnn._kernels.product.tile cimport (
    FROM_C, FROM_ROW_BIAS, MAX_HEIGHT, STORE, MicroKernel, Tiles, multiply_bfloat16_tiles,
    multiply_tiles,
)
from fastnn._kernels.simd.counting cimport Span, ceil_div, index, round_up
from fastnn._kernels.simd.vector cimport HAS_BFLOAT16, LANES, not_inlined, real

ctypedef void (*Multiply)(const Product* p, const Blocking* k, Workspace space) noexcept nogil


cdef inline bint readable_as_vectors(Matrix b) noexcept nogil:
    if b.col_step != 1:
        return False
    return not b.end or element(b, b.rows - 1, 0) + round_up(b.cols, LANES) <= b.end


cdef inline MicroKernel micro_kernel(const Blocking* k) noexcept nogil:
    if k.kernel == SKIPPING:
        return <MicroKernel>not_inlined(<void*>multiply_skipping)
    if k.bfloat16:
        return <MicroKernel>not_inlined(<void*>multiply_bfloat16_tiles)
    return <MicroKernel>not_inlined(<void*>multiply_tiles)


cdef inline void multiply_panels(
    Tiles* t, const Product* p, const Blocking* k, const real* a, index col, index width
) noexcept nogil:
    """Cover the rows with tiles of nearly equal height: a flat one would wait on its own sums."""
    cdef index rows = p.c.rows, n_tiles = rows, height = 1, row = 0
    if k.kernel == TILES:
        n_tiles = ceil_div(rows, MAX_HEIGHT)
        height = MAX_HEIGHT if rows > MAX_HEIGHT * MAX_HEIGHT else ceil_div(rows, n_tiles)
    cdef index n_shorter = n_tiles * height - rows  # by one row
    t.down = n_tiles - n_shorter
    while row < rows:
        t.a = a + row * t.a_row_step
        t.c = element(p.c, row, col)
        t.gate = shifted(<real*>p.gate, row * p.c.row_step + col)
        t.bias = shifted(<real*>p.bias, row if p.start == FROM_ROW_BIAS else col)
        micro_kernel(k)(t, height, width)
        row += t.down * height
        t.next_b = shifted(<real*>t.next_b, t.down * height * t.next_b_share)
        t.down, height = n_shorter, height - 1
    t.next_b = NULL


cdef inline void find_panels(
    Tiles* t, const Product* p, const Blocking* k, Matrix b, real* packed_b
) noexcept nogil:
    """Point the tiles at one block of b: where it lies, or packed."""
    cdef index panel_cols = k.width * LANES
    t.b, t.b_depth_step, t.b_tile_step = b.data, b.row_step, panel_cols
    t.next_b, t.next_b_share = NULL, 0
    if p.b_block_step:
        t.next_b = b.data + t.depth * b.row_step
        t.next_b_share = ceil_div(t.depth * b.row_step, p.c.rows) if p.c.rows > MAX_HEIGHT else 0
    elif k.bfloat16:
        t.b, t.b_depth_step = packed_b, padded_length(b.cols)
        round_b(packed_b, t.b_depth_step, b)
    elif k.packs_b or not readable_as_vectors(b):
        t.b, t.b_depth_step, t.b_tile_step = packed_b, panel_cols, panel_cols * b.rows
        pack_panels(packed_b, b, panel_cols)


cdef inline void multiply_block(
    const Product* p, const Blocking* k, index first_depth, index first_col, real* packed_b
) noexcept nogil:
    """Add in the block of b that starts here. Under bfloat16, p.a holds pairs."""
    cdef Matrix b = part_of_b(p, Span(first_depth, k.depth), Span(first_col, k.cols), k.bfloat16)
    cdef const real* a = element(p.a, 0, first_depth // 2 if k.bfloat16 else first_depth)
    cdef index panel_cols = k.width * LANES
    cdef index n_whole = b.cols // panel_cols, rest = b.cols - n_whole * panel_cols
    cdef Tiles t
    t.depth = ceil_div(b.rows, 2) if k.bfloat16 else b.rows
    t.start = FROM_C if first_depth else p.start
    t.finish = STORE if first_depth + b.rows < p.b.rows else p.finish
    t.a_row_step, t.a_depth_step = p.a.row_step, p.a.col_step
    t.c_row_step, t.padded = p.c.row_step, not p.c.end
    t.prefetches_a = k.prefetches_a
    find_panels(&t, p, k, b, packed_b)
    if n_whole:
        t.across, t.last_lanes = n_whole, LANES
        multiply_panels(&t, p, k, a, first_col, k.width)
        t.b += n_whole * t.b_tile_step
    if rest:
        t.across, t.last_lanes = 1, (rest - 1) % LANES + 1
        multiply_panels(&t, p, k, a, first_col + n_whole * panel_cols, ceil_div(rest, LANES))


cdef inline void multiply_by_blocks(
    const Product* given, const Blocking* k, Workspace space
) noexcept nogil:
    cdef const Product* p = given
    cdef Product rounded
    cdef index first_col, first_depth
    if HAS_BFLOAT16 and k.bfloat16:
        rounded = given[0]
        rounded.a = round_a(space.packed_a, given.a)
        p = &rounded
    for first_col from 0 <= first_col < p.c.cols by k.cols:
        for first_depth from 0 <= first_depth < p.b.rows by k.depth:
            multiply_block(p, k, first_depth, first_col, space.packed_b)


cdef inline void dot_by_blocks(const Product* p, const Blocking* k, Workspace space) noexcept nogil:
    cdef Span rows = Span(0, p.c.rows), cols = Span(0, p.c.cols)
    cdef Product part
    cdef Matrix a
    cdef index first
    for first from 0 <= first < p.b.rows by k.depth:
        part = part_of_product(p, rows, cols, Span(first, k.depth), False)
        if first:
            part.start = FROM_C
        if first + k.depth < p.b.rows:
            part.finish = STORE
        if part.a.col_step != 1:
            a = part.a
            part.a = scratch_matrix(space.packed_a, a.rows, a.cols, True)
            copy_matrix(part.a, a)
        multiply_by_dots(&part)


cdef inline void multiply(const Product* p, const Blocking* k, Workspace space) noexcept nogil:
    if k.kernel == DOTS:
        (<Multiply>not_inlined(<void*>dot_by_blocks))(p, k, space)
    else:
        (<Multiply>not_inlined(<void*>multiply_by_blocks))(p, k, space)
