# Matrix products of any size and layout, cut into cache blocks, and those into tiles or strips.

cdef enum:
    BLOCK_DEPTH = 256
    BLOCK_COLS = 8 * LINE
    PACK_SIZE = BLOCK_DEPTH * BLOCK_COLS  # 128 KiB, which stays in the second-level cache
    STREAM_DEPTH = 16  # rows of B that are read side by side when it is used only once
    CACHED_SIZE = 6144 * KIB  # likely to stay in the last-level cache
    UNPACKED_SIZE = 512 * LINE  # a B of this extent stays in the first-level cache as it is
    UNPACKED_ROWS = 40  # too few to pay for packing B
    UNPACKED_STRIPS = 4  # the same, when skipping zeros
    COMPACT_STEP = 32 * LINE
    ROWS_AHEAD = 6  # to prefetch while packing

cdef struct Product:  # c = finish(start + a @ b)
    Matrix c
    Matrix a
    Matrix b
    Start start
    Finish finish
    const real* bias
    const real* gate
    bint skips  # the zeros of a, once c's rows are contiguous

cdef struct Blocking:
    index width  # of a panel, in vectors
    index depth
    index cols
    bint packed


cdef inline void set_product(
    Product* p, Matrix c, Matrix a, Matrix b, Finish finish
) noexcept nogil:
    p.c, p.a, p.b, p.start, p.finish, p.bias, p.gate = c, a, b, FROM_ZERO, finish, NULL, NULL
    p.skips = False


cdef inline void run_along_memory(Product* p) noexcept nogil:
    """Transpose the whole product if need be, so that c's rows are contiguous."""
    if p.c.col_step != 1:
        p.c, p.a, p.b = transposed(p.c), transposed(p.b), transposed(p.a)
        if p.start == FROM_COLUMN_BIAS:
            p.start = FROM_ROW_BIAS


cdef inline void keep_columns(Product* p, index first, index count) noexcept nogil:
    p.c, p.b = col_range(p.c, first, count), col_range(p.b, first, count)
    if p.start == FROM_COLUMN_BIAS:
        p.bias += first
    if p.gate:
        p.gate += first


cdef inline bint readable_as_vectors(Matrix b) noexcept nogil:
    if b.col_step != 1:
        return False
    return not b.end or element(b, b.rows - 1, 0) + round_up(b.cols, LANES) <= b.end


cdef inline bint is_aligned(Matrix m) noexcept nogil:
    return <size_t>m.data % VECTOR_BYTES == 0 and m.row_step % LANES == 0


cdef void pack_panels(real* pack, Matrix b, index panel_cols) noexcept nogil:
    """Lay b out as panels of `panel_cols` columns, each contiguous."""
    cdef index row, col = 0, lane
    cdef real* target
    if b.col_step == 1:
        # Row by row, so that memory is read in order.
        for row in range(b.rows):
            col = 0
            while col + panel_cols <= b.cols:
                target = pack + col * b.rows + row * panel_cols
                for lane from 0 <= lane < STRIP_WIDTH * LANES by LANES:
                    if lane < panel_cols:
                        store(target + lane, load(element(b, row, col + lane)))
                        prefetch(element(b, row + ROWS_AHEAD, col + lane))
                col += panel_cols
    while col < b.cols:
        copy_matrix(
            Matrix(pack + col * b.rows, b.rows, min(panel_cols, b.cols - col), panel_cols, 1, NULL),
            col_range(b, col, panel_cols),
        )
        col += panel_cols


cdef inline void multiply_panels(
    Tiles* t, const Product* p, index first, index col, index across, index width
) noexcept nogil:
    """Cover the rows with tiles of nearly equal height: a flat one would wait on its own sums."""
    cdef index rows = p.c.rows, count = ceil_div(rows, MAX_HEIGHT)
    cdef index height = MAX_HEIGHT if rows > MAX_HEIGHT * MAX_HEIGHT else ceil_div(rows, count)
    if p.skips:
        count, height = rows, 1
    cdef index lower = count * height - rows, row = 0
    t.across, t.down = across, count - lower
    while row < rows:
        t.a, t.c = element(p.a, row, first), element(p.c, row, col)
        t.gate = shifted(<real*>p.gate, row * p.c.row_step + col)
        t.bias = shifted(<real*>p.bias, row if p.start == FROM_ROW_BIAS else col)
        if p.skips:
            multiply_strips(t, width)
        else:
            multiply_tiles(t, height, width)
        row += t.down * height
        t.down, height = lower, height - 1


cdef inline void multiply_block(
    const Product* p, index first, index col, Matrix b, index width, bint packed, real* pack
) noexcept nogil:
    """Add in the part of p.b that starts at row `first` and column `col`."""
    cdef index panel_cols = width * LANES
    cdef index whole = b.cols // panel_cols, rest = b.cols - whole * panel_cols
    cdef Tiles t
    t.depth, t.start, t.finish = b.rows, p.start, p.finish
    if p.finish != ADD_TO_C:
        t.start = FROM_C if first else p.start
        t.finish = STORE if first + b.rows < p.b.rows else p.finish
    t.a_row_step, t.a_depth_step, t.c_row_step = p.a.row_step, p.a.col_step, p.c.row_step
    t.b, t.b_depth_step, t.b_tile_step = b.data, b.row_step, panel_cols
    t.last_lanes, t.padded = LANES, not p.c.end
    packed = packed or not readable_as_vectors(b)
    if packed:
        pack_panels(pack, b, panel_cols)
        t.b, t.b_depth_step, t.b_tile_step = pack, panel_cols, panel_cols * b.rows
    # A panel of one vector is bound by its loads, so it borrows one from its neighbour.
    cdef bint borrow = whole and 0 < rest <= LANES and width > 2 and not packed
    if whole > borrow:
        multiply_panels(&t, p, first, col, whole - borrow, width)
        t.b += (whole - borrow) * t.b_tile_step
        col += (whole - borrow) * panel_cols
    if borrow:
        multiply_panels(&t, p, first, col, 1, width - 1)
        t.b += panel_cols - LANES
        col, rest = col + panel_cols - LANES, rest + LANES
    if rest:
        t.last_lanes = (rest - 1) % LANES + 1
        multiply_panels(&t, p, first, col, 1, ceil_div(rest, LANES))


cdef inline Blocking blocking_for_tiles(const Product* p) noexcept nogil:
    cdef index rows = p.c.rows, depth = p.b.rows
    # Few of b's rows can be read side by side if they share cache sets, or come from memory.
    cdef bint awkward = p.b.row_step % (32 * LINE) == 0 or depth * p.b.row_step > CACHED_SIZE
    cdef index streamed_rows = 3 * MAX_HEIGHT if p.b.row_step % (64 * LINE) else UNPACKED_ROWS
    cdef Blocking k = Blocking(
        MAX_WIDTH, BLOCK_DEPTH, BLOCK_COLS, depth * p.b.row_step > UNPACKED_SIZE
    )
    while not fits_registers(min(rows, <index>MAX_HEIGHT), k.width):
        k.width -= 1
    if k.width == 3:
        k.cols = BLOCK_COLS // 4 * 3
    if k.packed and p.b.col_step == 1 and rows <= streamed_rows:
        k.depth, k.packed = STREAM_DEPTH if awkward else 4 * STREAM_DEPTH, False
        k.cols *= BLOCK_DEPTH // k.depth
    elif rows <= UNPACKED_ROWS or (not p.b.end and p.b.row_step <= COMPACT_STEP):
        k.packed = False  # too few tiles would use it, or it is compact and aligned already
    if not k.packed and p.b.col_step == 1:
        if depth * round_up(p.c.cols, k.width * LANES) <= PACK_SIZE:
            k.cols = p.c.cols
    return k


cdef inline Blocking blocking_for_strips(const Product* p) noexcept nogil:
    cdef index width = ceil_div(p.c.cols, ceil_div(p.c.cols, STRIP_WIDTH * LANES) * LANES)
    cdef index cols = width * LANES, depth = 2 * STREAM_DEPTH
    if p.c.rows <= UNPACKED_STRIPS and p.b.col_step == 1:
        return Blocking(width, depth, PACK_SIZE // depth // cols * cols, False)
    return Blocking(width, STRIP_DEPTH, cols, p.b.row_step > cols + LINE or not is_aligned(p.b))


cdef inline double strips_share(index rows, index cols, index depth, double density) noexcept nogil:
    """The time of a product that skips zeros, as a share of the time of one that does not."""
    if cols <= 3 * LANES or depth < 24 or rows * cols * depth < 2048 * LANES:
        return INFINITY
    cdef double packing = 3.0 / rows if UNPACKED_STRIPS < rows <= UNPACKED_ROWS else 0
    cdef double each_strip = 4 + 24.0 / min(ceil_div(cols, LANES), <index>STRIP_WIDTH)
    return 1.2 * density + 0.1 + each_strip / min(depth, <index>STRIP_DEPTH) + packing


cdef inline double skipping_share(Matrix a, index cols) noexcept nogil:
    cdef double least = strips_share(a.rows, cols, a.cols, 0)
    return strips_share(a.rows, cols, a.cols, density(a)) if least < 1 else least


cdef void multiply(Product* p, real* pack) noexcept nogil:
    """Compute a product. Each element sums in order of depth, however the work is cut."""
    run_along_memory(p)
    cdef Blocking k = blocking_for_strips(p) if p.skips else blocking_for_tiles(p)
    cdef index col = 0, first
    while col < p.c.cols:
        first = 0
        while first < p.b.rows:
            multiply_block(
                p, first, col, row_range(col_range(p.b, col, k.cols), first, k.depth),
                k.width, k.packed, pack,
            )
            first += k.depth
        col += k.cols
