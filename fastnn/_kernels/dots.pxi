# The product for operands that both run along the depth: a grid of dot products. It wastes no lanes
# on a narrow result, and needs no transpose.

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
    cdef bint add = p.finish == ADD_TO_C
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


cdef void multiply_by_dots(const Product* p) noexcept nogil:
    """c = a @ b, or c += a @ b, where c's and a's rows and b's columns are contiguous."""
    cdef index col, rest = p.c.cols % DOT_WIDTH, whole = p.c.cols - rest
    for col from 0 <= col < whole by DOT_WIDTH:
        dot_columns(p, col, DOT_WIDTH)
    if rest == 1:
        dot_columns(p, whole, 1)
    elif rest == 2:
        dot_columns(p, whole, 2)
    elif rest:
        dot_columns(p, whole, DOT_WIDTH - 1)
