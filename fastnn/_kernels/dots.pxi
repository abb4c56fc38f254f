# The product for operands that both run along the depth: a grid of dot products. It wastes no lanes
# on a narrow result, and needs no transpose.

cdef enum:
    DOT_HEIGHT = 4
    DOT_WIDTH = REGISTERS // 8


cdef inline void dot_step(
    vec* acc, Matrix a, Matrix b, index at, index lanes, int height, int width
) noexcept nogil:
    cdef vec b_col[DOT_WIDTH]
    cdef vec x
    cdef int i, j
    for j in range(width):
        b_col[j] = load_first(b.data + j * b.col_step + at, lanes)
    for i in range(height):
        x = load_first(a.data + i * a.row_step + at, lanes)
        for j in range(width):
            acc[i * width + j] += x * b_col[j]


cdef inline void dot_tile(
    const Product* p, index row, index col, int height, int width
) noexcept nogil:
    cdef vec acc[DOT_HEIGHT * DOT_WIDTH]
    cdef Matrix a = row_range(p.a, row, height), b = col_range(p.b, col, width)
    cdef index at, whole = a.cols - a.cols % LANES
    cdef real* target
    cdef int i, j
    for i in range(height * width):
        acc[i] = splat(0)
    for at from 0 <= at < whole by LANES:
        dot_step(acc, a, b, at, LANES, height, width)
    if whole < a.cols:
        dot_step(acc, a, b, whole, a.cols - whole, height, width)
    for i in range(height):
        for j in range(width):
            target = element(p.c, row + i, col + j)
            target[0] = sum_lanes(acc[i * width + j]) + (target[0] if p.finish == ADD_TO_C else 0)


cdef inline void dot_rows(const Product* p, index row, int height) noexcept nogil:
    cdef index col, whole = p.c.cols - p.c.cols % DOT_WIDTH
    for col from 0 <= col < whole by DOT_WIDTH:
        dot_tile(p, row, col, height, DOT_WIDTH)
    for col in range(whole, p.c.cols):
        dot_tile(p, row, col, height, 1)


cdef void multiply_by_dots(Product p) noexcept nogil:
    """c = a @ b, or c += a @ b, where a's rows and b's columns are contiguous."""
    cdef index row, whole
    if p.c.rows < p.c.cols:
        p.c, p.a, p.b = transposed(p.c), transposed(p.b), transposed(p.a)
    whole = p.c.rows - p.c.rows % DOT_HEIGHT
    for row from 0 <= row < whole by DOT_HEIGHT:
        dot_rows(&p, row, DOT_HEIGHT)
    for row in range(whole, p.c.rows):
        dot_rows(&p, row, 1)
