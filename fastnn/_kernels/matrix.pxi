# A strided view of reals, and the ways to move one into another.

cdef enum:
    THIN = (LANES + 3) // 4  # lines, up to which a transpose takes fewer steps

cdef struct Matrix:
    real* data
    index rows
    index cols
    index row_step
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
    """The view of m, or of its transpose, whose rows run along memory."""
    return m if m.col_step == 1 else transposed(m)


cdef inline Matrix dense_matrix(real* data, index rows, index cols) noexcept nogil:
    return Matrix(data, rows, cols, cols, 1, data + rows * cols)


cdef inline index padded_length(index length) noexcept nogil:
    """Whole vectors, and never a step that maps every line to the same few cache sets."""
    length = round_up(length, LANES)
    return length + LINE if length % (8 * LINE) == 0 else length


cdef inline Matrix scratch_matrix(real* data, index rows, index cols, bint by_rows) noexcept nogil:
    if by_rows:
        return Matrix(data, rows, cols, padded_length(cols), 1, NULL)
    return Matrix(data, rows, cols, 1, padded_length(rows), NULL)


cdef inline void put(real* target, vec v, index count, bint add) noexcept nogil:
    store_first(target, v + load_first(target, count) if add else v, count)


cdef inline void move_line(
    real* target, const real* source, index length, bint padded, bint add
) noexcept nogil:
    cdef index i, whole = length - length % LANES
    for i from 0 <= i < whole by LANES:
        put(target + i, load(source + i), LANES, add)
    if whole < length:
        put(
            target + whole, load_first(source + whole, length - whole),
            LANES if padded else length - whole, add,
        )


cdef inline void claim(real* run, index length) noexcept nogil:
    """Take a run's cache lines from the other cores that have read them, before writing it.

    Wide stores would wait for them a few at a time, and a prefetch leaves the others' copies.
    """
    cdef index i
    for i from 0 <= i < length by LINE:
        touch(run + i)


cdef inline void move_square(
    Matrix target, Matrix source, index row, index col, index rows, index cols,
    int max_rows, int max_cols, bint add,
) noexcept nogil:
    """Move up to LANES x LANES elements from a source that runs along its columns."""
    cdef vec square[LANES]
    cdef const real* reading = element(source, row, col)
    cdef real* writing = element(target, row, col)
    cdef index lanes = cols if target.end else LANES
    cdef int i
    for i in range(LANES):
        square[i] = splat(0)
        if i < max_cols:
            square[i] = in_register(load_first(reading, rows))
            prefetch(reading + LANES * source.col_step)  # too many for the processor to follow
            reading = advanced(reading, source.col_step if i + 1 < cols else 0)
    transpose(square, max_rows < LANES)
    for i in range(max_rows):
        if i < rows:
            put(writing, square[i], lanes, add)
            writing = advanced(writing, target.row_step)


cdef inline void move_squares(Matrix target, Matrix source, bint add) noexcept nogil:
    cdef index row, col, rows, cols
    for col from 0 <= col < target.cols by LANES:
        cols = min(<index>LANES, target.cols - col)
        for row from 0 <= row < target.rows by LANES:
            rows = min(<index>LANES, target.rows - row)
            if rows == LANES and cols == LANES:
                move_square(target, source, row, col, LANES, LANES, LANES, LANES, add)
            elif rows <= THIN and cols == LANES:
                move_square(target, source, row, col, rows, LANES, THIN, LANES, add)
            elif cols <= THIN and rows == LANES:
                move_square(target, source, row, col, LANES, cols, LANES, THIN, add)
            else:
                move_square(target, source, row, col, rows, cols, LANES, LANES, add)


cdef inline void move_matrix(Matrix target, Matrix source, bint add) noexcept nogil:
    cdef index row, col
    if target.col_step != 1 or (target.cols == 1 and target.end):
        target, source = transposed(target), transposed(source)
    if target.col_step == 1 and (source.col_step == 1 or source.cols == 1):
        for row in range(target.rows):
            move_line(
                element(target, row, 0), element(source, row, 0), target.cols, not target.end, add
            )
    elif target.col_step == 1 and source.row_step == 1 and min(target.rows, target.cols) > 1:
        move_squares(target, source, add)
    else:
        if target.rows > target.cols:
            target, source = transposed(target), transposed(source)
        for row in range(target.rows):
            for col in range(target.cols):
                if add:
                    element(target, row, col)[0] += element(source, row, col)[0]
                else:
                    element(target, row, col)[0] = element(source, row, col)[0]


cdef void copy_matrix(Matrix target, Matrix source) noexcept nogil:
    move_matrix(target, source, False)


cdef void add_matrix(Matrix target, Matrix source) noexcept nogil:
    move_matrix(target, source, True)


cdef inline void clear_scratch(Matrix m) noexcept nogil:
    m = as_lines(m)
    memset(m.data, 0, m.rows * m.row_step * sizeof(real))


cdef bint all_finite(Matrix m) noexcept nogil:
    """Whether a matrix that runs along memory, one way or the other, has no NaN or infinity."""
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
    """The sums of `count` of m's columns, which run along memory, one in each lane."""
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


cdef void sum_rows(real* sums, Matrix m, bint add) noexcept nogil:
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
