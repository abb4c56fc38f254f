"""The register tile: the micro-kernel that does nearly all of the arithmetic.

    C[height, width vectors] = finish(start + A[height, depth] @ B[depth, width vectors])

A is broadcast element by element, through any strides. B and C are row-major. The design is that of
Goto and van de Geijn, "Anatomy of High-Performance Matrix Multiplication", 2008.
"""

from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.vector cimport (
    HAS_BFLOAT16, LANES, LINE, REGISTERS, add_pair_products, advanced, at_least, in_register, keep,
    less, load, load_first, opaque, prefetch_far, real, splat, splat_pair, store_first, vec,
)

cdef enum:
    MAX_HEIGHT = 6
    MAX_WIDTH = 4

cdef enum Start:
    FROM_ZERO
    FROM_C  # continues the sums that C holds
    FROM_COLUMN_BIAS
    FROM_ROW_BIAS

cdef enum Finish:
    STORE
    RECTIFY  # ReLU
    GATE  # zero where the gate is not positive
    SCALE  # times the gate

cdef struct Tiles:  # a grid of tiles of one size. All steps count elements
    index down  # tiles
    index across
    index depth  # in pairs, under bfloat16
    const real* a  # (down * height, depth)
    index a_row_step
    index a_depth_step
    const real* b  # for each tile across, a panel (depth, width vectors)
    index b_depth_step
    index b_tile_step
    real* c  # (down * height, across * width vectors)
    index c_row_step
    index last_lanes  # how much of a tile's last vector lies inside the bias and an unpadded C
    bint padded  # whether whole vectors may be written to C
    Start start
    Finish finish
    const real* bias  # one for each column, or for each row
    const real* gate  # laid out as C
    bint prefetches_a
    const real* next_b  # the block of B that follows, to prefetch, or NULL
    index next_b_share  # how much of it each row of C fetches

ctypedef void (*MicroKernel)(const Tiles* t, index height, index width) noexcept nogil


cdef inline void prefetch_run(const real* run, index length) noexcept nogil:
    cdef index i
    for i from 0 <= i < length by LINE:
        prefetch_far(run + i)


cdef inline bint fits_registers(index height, index width) noexcept nogil:
    return height * width + width + 1 <= REGISTERS


cdef inline void start_tile(
    vec* acc, const Tiles* t, index row, index col, int height, int width
) noexcept nogil:
    cdef const real* c
    cdef int i, j
    cdef vec bias
    if t.start == FROM_ZERO:
        for i in range(height):  # compilers unroll no loop of more than 16 turns
            for j in range(width):
                acc[i * width + j] = splat(0)
    elif t.start == FROM_COLUMN_BIAS:
        for j in range(width):
            bias = load_first(t.bias + col + j * LANES, t.last_lanes if j == width - 1 else LANES)
            for i in range(height):
                acc[i * width + j] = bias
    elif t.start == FROM_ROW_BIAS:
        for i in range(height):
            for j in range(width):
                acc[i * width + j] = splat(t.bias[row + i])
    else:
        c = t.c + row * t.c_row_step + col
        for i in range(height):
            for j in range(width):
                acc[i * width + j] = load_first(
                    c + j * LANES, t.last_lanes if j == width - 1 else LANES
                )
            c = advanced(c, t.c_row_step)


cdef inline vec gated(vec v, const real* gate, Finish finish) noexcept nogil:
    return keep(less(splat(0), load(gate)), v) if finish == GATE else v * load(gate)


cdef inline void finish_tile(
    vec* acc, const Tiles* t, index offset, Finish finish, index lanes, int height, int width
) noexcept nogil:
    cdef real* c = t.c + offset
    cdef const real* gate = t.gate + offset if finish == GATE or finish == SCALE else NULL
    cdef index row_step = t.c_row_step
    cdef int i, j
    cdef vec v
    for i in range(height):
        for j in range(width):
            v = acc[i * width + j]
            if finish == RECTIFY:
                v = at_least(v, splat(0))
            elif finish == GATE or finish == SCALE:
                v = gated(v, gate + j * LANES, finish)
            store_first(c + j * LANES, v, lanes if j == width - 1 else LANES)
        c = advanced(c, row_step)
        if finish == GATE or finish == SCALE:
            gate = advanced(gate, row_step)


cdef inline void end_tile(
    vec* acc, const Tiles* t, index offset, int height, int width
) noexcept nogil:
    t = <const Tiles*>opaque(t)
    # Spelt out so that each finish compiles to straight code. Only the last can be unpadded.
    if t.finish == RECTIFY:
        finish_tile(acc, t, offset, RECTIFY, LANES, height, width)
    elif t.finish == GATE:
        finish_tile(acc, t, offset, GATE, LANES, height, width)
    elif t.finish == SCALE:
        finish_tile(acc, t, offset, SCALE, LANES, height, width)
    else:
        finish_tile(acc, t, offset, STORE, LANES if t.padded else t.last_lanes, height, width)


cdef inline void multiply_tile(
    const Tiles* t, index down, index across, int height, int width, bint bfloat16
) noexcept nogil:
    cdef vec acc[MAX_HEIGHT * MAX_WIDTH]
    cdef vec b_row[MAX_WIDTH]
    cdef index row = down * height, col = across * width * LANES
    cdef index offset = row * t.c_row_step + col, left = t.depth
    cdef const real* a = t.a + row * t.a_row_step
    cdef const real* b = t.b + across * t.b_tile_step
    cdef vec x
    cdef int i, j

    # A large tile has loads to spare, and fetches a share of the next block of B as it goes.
    cdef bint looks_ahead = height >= MAX_HEIGHT - 1 and width == MAX_WIDTH
    cdef size_t ahead = <size_t>b, ahead_step = 0
    if looks_ahead and t.next_b and across == 0:
        ahead = <size_t>(t.next_b + row * t.next_b_share)
        ahead_step = height * t.next_b_share * sizeof(real) // t.depth

    start_tile(acc, t, row, col, height, width)
    while True:
        for j in range(width):
            b_row[j] = in_register(load(b + j * LANES))
        for i in range(height):
            x = splat_pair(a + i * t.a_row_step) if bfloat16 else splat(a[i * t.a_row_step])
            for j in range(width):
                if bfloat16:
                    acc[i * width + j] = add_pair_products(acc[i * width + j], x, b_row[j])
                else:
                    acc[i * width + j] += x * b_row[j]
        if looks_ahead:
            prefetch_far(<const void*>ahead)
            ahead += ahead_step
        a += t.a_depth_step
        b += t.b_depth_step
        left -= 1
        if left == 0:
            break
    end_tile(acc, t, offset, height, width)


cdef inline void prefetch_rows_of_a(const Tiles* t, index row, int height) noexcept nogil:
    """Fetch what the tiles below those at `row` will read."""
    cdef index i
    if t.a_depth_step == 1:
        for i in range(row + height, row + 2 * height):
            prefetch_run(t.a + i * t.a_row_step, t.depth)
    elif row % LINE < height:  # a cache line serves several tiles
        for i in range(t.depth):
            prefetch_far(t.a + row + 2 * LINE + i * t.a_depth_step)


cdef inline void multiply_grid(const Tiles* t, int height, int width, bint bfloat16) noexcept nogil:
    cdef index down, across
    if not fits_registers(height, width):
        return
    for down in range(t.down):
        if t.prefetches_a:
            prefetch_rows_of_a(t, down * height, height)
        for across in range(t.across):
            multiply_tile(<const Tiles*>opaque(t), down, across, height, width, bfloat16)


cdef inline void multiply_grid_of_height(
    const Tiles* t, int height, index width, bint bfloat16
) noexcept nogil:
    if width == 1:
        multiply_grid(t, height, 1, bfloat16)
    elif width == 2:
        multiply_grid(t, height, 2, bfloat16)
    elif width == 3:
        multiply_grid(t, height, 3, bfloat16)
    else:
        multiply_grid(t, height, 4, bfloat16)


cdef inline void multiply_grid_of_size(
    const Tiles* t, index height, index width, bint bfloat16
) noexcept nogil:
    """Turn the tile's size into constants, so that its accumulators live in registers."""
    if height == 6:
        multiply_grid_of_height(t, 6, width, bfloat16)
    elif height == 5:
        multiply_grid_of_height(t, 5, width, bfloat16)
    elif height == 4:
        multiply_grid_of_height(t, 4, width, bfloat16)
    elif height == 3:
        multiply_grid_of_height(t, 3, width, bfloat16)
    elif height == 2:
        multiply_grid_of_height(t, 2, width, bfloat16)
    else:
        multiply_grid_of_height(t, 1, width, bfloat16)


cdef inline void multiply_tiles(const Tiles* t, index height, index width) noexcept nogil:
    multiply_grid_of_size(t, height, width, False)


cdef inline void multiply_bfloat16_tiles(const Tiles* t, index height, index width) noexcept nogil:
    """Each element of A and B holds a pair of bfloat16, neighbours along the depth."""
    if HAS_BFLOAT16:
        multiply_grid_of_size(t, height, width, True)
