"""What a matrix product is asked to do, and how it is told to do it.

    c = finish(start + a @ b)        c: (rows, cols)    a: (rows, depth)    b: (depth, cols)

The contract of `multiply`:

- Layout. c is row-major; `make_row_major` transposes a whole product so that it is. a and b may
  each be row-major or column-major, with any step between lines. No size is zero.
- Padding. A scratch c may have its lines written up to whole vectors. Any other c is written
  exactly, and takes only the finish STORE. No result depends on what padding holds.
- Order of summation. Under TILES and SKIPPING, an element begins at its start and adds its terms
  one by one in order of depth. So neither the blocking, nor cutting c into parts, nor the choice
  between these two kernels changes a bit. Under DOTS, each block of the depth is summed by itself:
  lane i takes the terms i, i + LANES and so on, and the lanes are summed up a tree. The blocks are
  then added to the start in order. There the block's depth changes bits, and cutting c does not.
- Zeros. SKIPPING leaves out the terms in which a is zero, even where b is not finite.
- Types. Storage and accumulators are `real`. So are the operands, unless `bfloat16` is set: a and b
  are then rounded to the nearest bfloat16 as they are packed, and terms are added in pairs.
"""

from fastnn._kernels.product.matrix cimport Matrix, element, shifted, submatrix, transposed
from fastnn._kernels.product.tile cimport (
    FROM_COLUMN_BIAS, FROM_ROW_BIAS, FROM_ZERO, RECTIFY, STORE, Finish, Start, gated,
)
from fastnn._kernels.simd.counting cimport Span, index
from fastnn._kernels.simd.vector cimport LANES, at_least, load, real, splat, store, vec

cdef enum Kernel:
    TILES
    SKIPPING
    DOTS  # needs a column-major b

cdef enum:
    PACKED_COLS = 8 * LANES  # in each block of a b that was packed in advance

cdef struct Product:
    Matrix c
    Matrix a
    Matrix b
    Start start
    Finish finish
    const real* bias  # (cols,), or (rows,)
    const real* gate  # laid out as c
    index b_block_step  # between the blocks of a b that was packed in advance, or else 0

cdef struct Blocking:  # see `Blocking` in plan/plan.py
    Kernel kernel
    index width
    index depth
    index cols
    bint packs_b
    bint bfloat16
    bint prefetches_a

cdef struct Workspace:  # one thread's
    real* packed_a
    real* packed_b


cdef inline Product product_of(Matrix c, Matrix a, Matrix b) noexcept nogil:
    return Product(c, a, b, FROM_ZERO, STORE, NULL, NULL, 0)


cdef inline void make_row_major(Product* p) noexcept nogil:
    """Transpose the whole product if c is column-major."""
    if p.c.col_step != 1:
        p.c, p.a, p.b = transposed(p.c), transposed(p.b), transposed(p.a)
        if p.start == FROM_COLUMN_BIAS:
            p.start = FROM_ROW_BIAS


cdef inline Matrix part_of_b(const Product* p, Span depth, Span cols, bint bfloat16) noexcept nogil:
    """If b was packed in advance, `cols` must start at a block, and `depth` at a whole pair."""
    cdef Matrix part = submatrix(p.b, depth, cols)
    cdef index first_row = depth.first // 2 if bfloat16 else depth.first
    if p.b_block_step:
        part.data = element(p.b, first_row, 0) + cols.first // PACKED_COLS * p.b_block_step
    return part


cdef inline Product part_of_product(
    const Product* p, Span rows, Span cols, Span depth, bint bfloat16
) noexcept nogil:
    cdef Product part = p[0]
    part.c = submatrix(p.c, rows, cols)
    part.a = submatrix(p.a, rows, depth)
    part.b = part_of_b(p, depth, cols, bfloat16)
    part.bias = shifted(<real*>p.bias, rows.first if p.start == FROM_ROW_BIAS else cols.first)
    part.gate = shifted(<real*>p.gate, part.c.data - p.c.data)
    return part


cdef inline void apply_finish(
    Matrix target, Matrix source, Finish finish, const real* gate
) noexcept nogil:
    """target = finish(source), for row-major scratch matrices of the same shape."""
    cdef index row, col, at
    cdef vec v
    for row in range(target.rows):
        for col from 0 <= col < target.cols by LANES:
            at = row * target.row_step + col
            v = load(source.data + at)
            if finish == RECTIFY:
                v = at_least(v, splat(0))
            elif finish != STORE:
                v = gated(v, gate + at, finish)
            store(target.data + at, v)
