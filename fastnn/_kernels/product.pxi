# Matrix products of any size and layout, cut into cache blocks and register tiles.

cdef enum:
    BLOCK_DEPTH = 256
    BLOCK_COLS = 8 * LINE
    PACK_SIZE = BLOCK_DEPTH * BLOCK_COLS  # 128 KiB, which stays in the second-level cache
    STREAM_DEPTH = 16  # rows of B that are read side by side when it is used only once
    UNPACKED_SIZE = 512 * LINE  # a B of this extent stays in the first-level cache as it is

cdef struct Product:  # c = finish(start + a @ b)
    Matrix c
    Matrix a
    Matrix b
    Start start
    Finish finish
    const real* bias
    const real* gate


cdef inline Product plain_product(Matrix c, Matrix a, Matrix b, bint add) noexcept nogil:
    return Product(c, a, b, FROM_ZERO, ADD_TO_C if add else STORE, NULL, NULL)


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
                for lane from 0 <= lane < MAX_WIDTH * LANES by LANES:
                    if lane < panel_cols:
                        store(target + lane, load(b.data + row * b.row_step + col + lane))
                col += panel_cols
    while col < b.cols:
        copy_matrix(
            Matrix(pack + col * b.rows, b.rows, min(panel_cols, b.cols - col), panel_cols, 1, NULL),
            col_range(b, col, panel_cols),
        )
        col += panel_cols


cdef inline void multiply_all_rows(Tiles t, index rows, index width) noexcept nogil:
    """Cover the rows with tiles of nearly equal height: a flat one would wait on its own sums."""
    cdef index count = ceil_div(rows, MAX_HEIGHT)
    cdef index height = MAX_HEIGHT if rows > MAX_HEIGHT * MAX_HEIGHT else ceil_div(rows, count)
    cdef index lower = count * height - rows, done
    t.down = count - lower
    multiply_tiles(&t, height, width)
    if lower:
        done, t.down = t.down * height, lower
        t.a += done * t.a_row_step
        t.c += done * t.c_row_step
        if t.gate:
            t.gate += done * t.c_row_step
        if t.start == FROM_ROW_BIAS:
            t.bias += done
        multiply_tiles(&t, height - 1, width)


cdef inline void multiply_block(Product p, index width, bint packed, real* pack) noexcept nogil:
    cdef index panel_cols = width * LANES
    cdef index whole = p.c.cols // panel_cols, rest = p.c.cols - whole * panel_cols
    cdef Tiles t = Tiles(
        down=0, across=whole, depth=p.b.rows,
        a=p.a.data, a_row_step=p.a.row_step, a_depth_step=p.a.col_step,
        b=p.b.data, b_depth_step=p.b.row_step, b_tile_step=panel_cols,
        c=p.c.data, c_row_step=p.c.row_step, last_lanes=LANES, padded=not p.c.end,
        start=p.start, finish=p.finish, bias=p.bias, gate=p.gate,
    )
    if packed or not readable_as_vectors(p.b):
        pack_panels(pack, p.b, panel_cols)
        t.b, t.b_depth_step, t.b_tile_step = pack, panel_cols, panel_cols * p.b.rows
    if whole:
        multiply_all_rows(t, p.c.rows, width)
    if rest:
        keep_columns(&p, whole * panel_cols, rest)
        t.b += whole * t.b_tile_step
        t.across, t.last_lanes = 1, (rest - 1) % LANES + 1
        t.c, t.bias, t.gate = p.c.data, p.bias, p.gate
        multiply_all_rows(t, p.c.rows, ceil_div(rest, LANES))


cdef void multiply(Product* whole, real* pack) noexcept nogil:
    """Compute a product. Each element sums in order of depth, however the work is cut."""
    run_along_memory(whole)
    cdef index rows = whole.c.rows, depth = whole.b.rows, width = MAX_WIDTH
    cdef index block_depth = BLOCK_DEPTH, block_cols, col = 0, first
    cdef bint large = depth * whole.b.row_step > UNPACKED_SIZE
    cdef Product p
    while not fits_registers(min(rows, <index>MAX_HEIGHT), width):
        width -= 1
    block_cols = BLOCK_COLS if width != 3 else BLOCK_COLS // 4 * 3
    if large and rows <= 3 * MAX_HEIGHT and whole.b.col_step == 1:
        block_depth, block_cols = STREAM_DEPTH, block_cols * (BLOCK_DEPTH // STREAM_DEPTH)
        large = False

    while col < whole.c.cols:
        first = 0
        while first < depth:
            p = whole[0]
            keep_columns(&p, col, block_cols)
            p.a, p.b = col_range(p.a, first, block_depth), row_range(p.b, first, block_depth)
            if p.finish != ADD_TO_C:
                p.start = FROM_C if first else p.start
                p.finish = STORE if first + block_depth < depth else p.finish
            multiply_block(p, width, large, pack)
            first += block_depth
        col += block_cols
