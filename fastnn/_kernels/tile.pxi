# The register-tile product, which does nearly all of the arithmetic:
#
#     C[height, width vectors] = finish(start + A[height, depth] @ B[depth, width vectors])
#
# A is broadcast element by element through free strides. B and C run along memory.

cdef enum:
    MAX_HEIGHT = 6
    MAX_WIDTH = 4

cdef enum Start:
    FROM_ZERO
    FROM_C  # continues the sum of an earlier part of the depth
    FROM_COLUMN_BIAS
    FROM_ROW_BIAS

cdef enum Finish:
    STORE
    ADD_TO_C
    RECTIFY
    GATE  # zero where the gate is not positive
    SCALE  # times the gate

cdef struct Tiles:  # a grid of tiles of one size
    index down
    index across
    index depth
    const real* a
    index a_row_step
    index a_depth_step
    const real* b
    index b_depth_step
    index b_tile_step
    real* c
    index c_row_step
    index last_lanes  # how much of a tile's last vector lies inside the bias and an unpadded C
    bint padded
    Start start
    Finish finish
    const real* bias
    const real* gate  # laid out as C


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
            put(c + j * LANES, v, lanes if j == width - 1 else LANES, finish == ADD_TO_C)
        c = advanced(c, row_step)
        if finish == GATE or finish == SCALE:
            gate = advanced(gate, row_step)


cdef inline void end_tile(
    vec* acc, const Tiles* t, index offset, int height, int width
) noexcept nogil:
    t = <const Tiles*>opaque(t)
    # Spelt out so that each finish compiles to straight code. Only the last two can be unpadded.
    if t.finish == RECTIFY:
        finish_tile(acc, t, offset, RECTIFY, LANES, height, width)
    elif t.finish == GATE:
        finish_tile(acc, t, offset, GATE, LANES, height, width)
    elif t.finish == SCALE:
        finish_tile(acc, t, offset, SCALE, LANES, height, width)
    elif t.finish == ADD_TO_C:
        finish_tile(acc, t, offset, ADD_TO_C, LANES if t.padded else t.last_lanes, height, width)
    else:
        finish_tile(acc, t, offset, STORE, LANES if t.padded else t.last_lanes, height, width)


cdef inline void multiply_tile(
    const Tiles* t, index down, index across, int height, int width
) noexcept nogil:
    cdef vec acc[MAX_HEIGHT * MAX_WIDTH]
    cdef vec b_row[MAX_WIDTH]
    cdef index row = down * height, col = across * width * LANES
    cdef index offset = row * t.c_row_step + col, left = t.depth
    cdef const real* a = t.a + row * t.a_row_step
    cdef const real* b = t.b + across * t.b_tile_step
    cdef vec x
    cdef int i, j

    start_tile(acc, t, row, col, height, width)
    while True:
        for j in range(width):
            b_row[j] = in_register(load(b + j * LANES))
        for i in range(height):
            x = splat(a[i * t.a_row_step])
            for j in range(width):
                acc[i * width + j] += x * b_row[j]
        a += t.a_depth_step
        b += t.b_depth_step
        left -= 1
        if left == 0:
            break
    end_tile(acc, t, offset, height, width)


cdef inline void multiply_grid(const Tiles* t, int height, int width) noexcept nogil:
    cdef index down, across
    if fits_registers(height, width):
        for down in range(t.down):
            for across in range(t.across):
                multiply_tile(<const Tiles*>opaque(t), down, across, height, width)


cdef inline void multiply_grid_of_height(const Tiles* t, int height, index width) noexcept nogil:
    if width == 1:
        multiply_grid(t, height, 1)
    elif width == 2:
        multiply_grid(t, height, 2)
    elif width == 3:
        multiply_grid(t, height, 3)
    else:
        multiply_grid(t, height, 4)


cdef void multiply_tiles(const Tiles* t, index height, index width) noexcept nogil:
    """Turn the tile's size into constants, so that its accumulators live in registers."""
    if height == 6:
        multiply_grid_of_height(t, 6, width)
    elif height == 5:
        multiply_grid_of_height(t, 5, width)
    elif height == 4:
        multiply_grid_of_height(t, 4, width)
    elif height == 3:
        multiply_grid_of_height(t, 3, width)
    elif height == 2:
        multiply_grid_of_height(t, 2, width)
    else:
        multiply_grid_of_height(t, 1, width)
