"""The micro-kernel for an A with many zeros, as ReLU, dropout and images leave it.

Each row of C adds only the rows of B where A is not zero. That costs a load for each multiply-add,
so the panel of B must be in the first-level cache. The sums are those of the register tile, less
the terms that are zero.
"""

from libc.stdint cimport uint64_t

from fastnn._kernels.product.tile cimport Tiles, end_tile, prefetch_run, start_tile
from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.vector cimport (
    LANES, LINE, REAL_BITS, advanced, bits, equal, from_bits, load, load_first, lowest_bit,
    nonzero_lanes, opaque, prefetch, real, real_bits, splat, store, to_bits, vec,
)

cdef enum:
    SKIPPING_DEPTH = 64  # at most: a row's non-zeros are marked in one 64-bit word
    SKIPPING_WIDTH = 8  # vectors, at most
    PAIRED_WIDTH = 6  # up to which one row has too few sums to keep the processor busy


cdef inline uint64_t mark_row(const real* a, index depth) noexcept nogil:
    cdef uint64_t marks = 0
    cdef index k
    if depth == SKIPPING_DEPTH:
        for k from 0 <= k < SKIPPING_DEPTH by LANES:
            marks |= nonzero_lanes(load(a + k)) << k
    else:
        for k from 0 <= k < depth by LANES:
            marks |= nonzero_lanes(load_first(a + k, min(<index>LANES, depth - k))) << k
    return marks


cdef inline void mark_rows(
    uint64_t* marks, const Tiles* t, index first, index count
) noexcept nogil:
    """For each of up to LANES rows of A, a bit for each of its non-zeros."""
    cdef const real* a = t.a + first * t.a_row_step
    cdef real_bits lanes[LANES]
    cdef bits found, non_zero
    cdef index i, k, part
    if t.a_depth_step == 1:
        for i in range(count):
            marks[i] = mark_row(a + i * t.a_row_step, t.depth)
        return
    for i in range(LANES):  # A is column-major, so each lane marks one row
        marks[i] = 0
    for part from 0 <= part < t.depth by REAL_BITS:
        found = to_bits(splat(0))
        for k in range(min(part + REAL_BITS, t.depth) - 1, part - 1, -1):
            prefetch(a + k * t.a_depth_step + LINE)
            non_zero = ~equal(load_first(a + k * t.a_depth_step, count), splat(0))
            found = found + found - non_zero  # shifts in a bit, since a true lane is -1
        store(<real*>lanes, from_bits(found))
        for i in range(LANES):
            marks[i] |= <uint64_t>lanes[i] << part


cdef inline uint64_t add_next_row(
    vec* acc, const Tiles* t, const real* a, const real* b, uint64_t marks, int width
) noexcept nogil:
    """Add the row of B that the lowest mark stands for, and return the other marks."""
    cdef index k = lowest_bit(marks)
    cdef vec x = splat(a[k * t.a_depth_step])
    cdef int j
    b = advanced(b, k * t.b_depth_step)
    for j in range(width):
        acc[j] += x * load(b + j * LANES)
    return marks & (marks - 1)


cdef inline void skip_through_rows(
    const Tiles* t, index row, index across, const uint64_t* marks, int height, int width
) noexcept nogil:
    """One row, or two whose sums take turns."""
    cdef vec acc[2 * SKIPPING_WIDTH]
    cdef index col = across * width * LANES, offset = row * t.c_row_step + col
    cdef const real* a = t.a + row * t.a_row_step
    cdef const real* b = t.b + across * t.b_tile_step
    cdef uint64_t upper = marks[0]
    cdef uint64_t lower = marks[1] if height == 2 else 0
    cdef int i, j
    start_tile(acc, t, row, col, height, width)
    for i in range(height):  # the next rows of C, and those of A that are marked next
        for j from 0 <= j < width * LANES by LINE:
            prefetch(t.c + offset + (height + i) * t.c_row_step + j)
        if t.a_depth_step == 1:
            for j from 0 <= j < SKIPPING_DEPTH by LINE:
                prefetch(a + (LANES + i) * t.a_row_step + j)
    if t.next_b:
        prefetch_run(t.next_b + row * t.next_b_share, height * t.next_b_share)
    while upper and lower:
        upper = add_next_row(acc, t, a, b, upper, width)
        lower = add_next_row(acc + width, t, a + t.a_row_step, b, lower, width)
    while upper:
        upper = add_next_row(acc, t, a, b, upper, width)
    while lower:
        lower = add_next_row(acc + width, t, a + t.a_row_step, b, lower, width)
    end_tile(acc, t, offset, height, width)


cdef inline void skip_through_grid(const Tiles* t, int width) noexcept nogil:
    cdef uint64_t marks[LANES]
    cdef index across, first, i, count, paired
    for across in range(t.across):
        for first from 0 <= first < t.down by LANES:
            count = min(<index>LANES, t.down - first)
            paired = count - count % 2 if width <= PAIRED_WIDTH else 0
            mark_rows(marks, t, first, count)
            for i in range(0, paired, 2):
                skip_through_rows(<const Tiles*>opaque(t), first + i, across, marks + i, 2, width)
            for i in range(paired, count):
                skip_through_rows(<const Tiles*>opaque(t), first + i, across, marks + i, 1, width)


cdef inline void multiply_skipping(const Tiles* t, index _height, index width) noexcept nogil:
    """A `MicroKernel` whose tiles are one row high."""
    if width == 8:
        skip_through_grid(t, 8)
    elif width == 7:
        skip_through_grid(t, 7)
    elif width == 6:
        skip_through_grid(t, 6)
    elif width == 5:
        skip_through_grid(t, 5)
    elif width == 4:
        skip_through_grid(t, 4)
    elif width == 3:
        skip_through_grid(t, 3)
    elif width == 2:
        skip_through_grid(t, 2)
    else:
        skip_through_grid(t, 1)
