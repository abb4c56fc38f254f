"""Reads rows of the user's arrays, in any dtype and layout, into scratch."""

from libc.math cimport INFINITY, ldexp
from libc.stdint cimport int16_t, int32_t, int64_t, int8_t, uint16_t, uint32_t, uint64_t, uint8_t

from fastnn._kernels.product.matrix cimport Matrix, col_range, element, row_range, scratch_matrix
from fastnn._kernels.product.moves cimport THIN, copy_matrix, move_line
from fastnn._kernels.simd.counting cimport ceil_div, index
from fastnn._kernels.simd.vector cimport LINE, bits, not_inlined, prefetch_far, real

cdef enum:
    PIECE = 64
    BYTES_AHEAD = 8192  # to prefetch, even into the next batch

cdef struct Table:
    const char* data  # NULL when absent
    index rows
    index cols
    index row_stride  # in bytes
    index col_stride
    char kind  # numpy's: f, i, u or b
    int itemsize
    # (cols,), or NULL. A value is read as (value - shift) * scale, in double precision.
    const double* shift
    const double* scale

cdef struct Selection:  # the rows order[first:first + count], or those positions themselves
    const index* order
    index first
    index count

cdef struct Half:
    uint16_t bits

cdef struct Boolean:
    uint8_t byte  # any but 0 is True

ctypedef void (*Loader)(Matrix target, const Table* t, Selection rows) noexcept nogil

ctypedef fused Stored:
    Boolean
    float
    double
    Half
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline index selected(Selection rows, index i) noexcept nogil:
    return rows.order[rows.first + i] if rows.order else rows.first + i


cdef inline Selection part_of(Selection rows, index first, index count) noexcept nogil:
    return Selection(rows.order, rows.first + first, min(count, rows.count - first))


cdef inline bint holds_reals(const Table* t) noexcept nogil:
    """Whether the values can be used as they are."""
    return t.kind == b"f" and t.itemsize == sizeof(real) and not t.scale


cdef inline Matrix view_rows(const Table* t, Selection rows) noexcept nogil:
    """Consecutive rows of a table of reals, where they lie."""
    cdef index size = sizeof(real)
    cdef Matrix m = Matrix(
        <real*>t.data, t.rows, t.cols, t.row_stride // size, t.col_stride // size, NULL
    )
    m.end = element(m, t.rows - 1, t.cols - 1) + 1
    return row_range(m, rows.first, rows.count)


cdef inline double half_to_double(Half value) noexcept nogil:
    cdef int exponent = value.bits >> 10 & 31, fraction = value.bits & 1023
    if exponent == 31:
        return INFINITY  # or NaN: either is refused
    cdef double size = ldexp(fraction + 1024, exponent - 25) if exponent else ldexp(fraction, -24)
    return -size if value.bits >> 15 else size


cdef inline real to_real(Stored value) noexcept nogil:
    if Stored is Half:
        return half_to_double(value)
    elif Stored is Boolean:
        return value.byte != 0
    else:
        return <real>value


cdef inline real rescaled(Stored value, double shift, double scale) noexcept nogil:
    if Stored is Half or Stored is Boolean:
        return (to_real(value) - shift) * scale
    else:
        return (<double>value - shift) * scale


cdef inline void fetch_row(const void* row, index n_bytes) noexcept nogil:
    """The processor cannot guess where a shuffled row lies, and is slow to follow it."""
    cdef index at
    for at in range(0, n_bytes + 63, 64):
        prefetch_far(<const char*>row + at)


cdef inline void convert_rows(
    Matrix target, const Stored* data, const Table* t, Selection rows
) noexcept nogil:
    cdef index row_step = t.row_stride // <index>sizeof(Stored)
    cdef index col_step = t.col_stride // <index>sizeof(Stored)
    cdef const double* shift = t.shift
    cdef const double* scale = t.scale
    cdef const Stored* source
    cdef real* line
    cdef index row, col, row_bytes = target.cols * sizeof(Stored)
    cdef index ahead = ceil_div(BYTES_AHEAD, row_bytes + 64)
    cdef bint are_reals = holds_reals(t)
    if target.col_step == 1 and col_step == 1:
        for row in range(rows.count):
            source, line = data + selected(rows, row) * row_step, element(target, row, 0)
            if rows.order and rows.first + row + ahead < t.rows:
                fetch_row(data + selected(rows, row + ahead) * row_step, row_bytes)
            if are_reals:
                move_line(line, <const real*>source, target.cols, True, False)
            elif scale:
                for col in range(target.cols):
                    line[col] = rescaled(source[col], shift[col], scale[col])
            else:
                for col in range(target.cols):
                    line[col] = to_real(source[col])
        return
    for col in range(target.cols):
        source, line = data + col * col_step, element(target, 0, col)
        if scale:
            for row in range(rows.count):
                line[row * target.row_step] = rescaled(
                    source[selected(rows, row) * row_step], shift[col], scale[col]
                )
        elif target.row_step == 1 and row_step == 1 and not rows.order:
            for row in range(rows.count):
                line[row] = to_real(source[rows.first + row])
        else:
            for row in range(rows.count):
                line[row * target.row_step] = to_real(source[selected(rows, row) * row_step])


cdef inline void convert_any_dtype(Matrix target, const Table* t, Selection rows) noexcept nogil:
    if t.kind == b"b":
        convert_rows(target, <const Boolean*>t.data, t, rows)
    elif t.kind == b"f":
        if t.itemsize == 8:
            convert_rows(target, <const double*>t.data, t, rows)
        elif t.itemsize == 4:
            convert_rows(target, <const float*>t.data, t, rows)
        else:
            convert_rows(target, <const Half*>t.data, t, rows)
    elif t.kind == b"i":
        if t.itemsize == 8:
            convert_rows(target, <const int64_t*>t.data, t, rows)
        elif t.itemsize == 4:
            convert_rows(target, <const int32_t*>t.data, t, rows)
        elif t.itemsize == 2:
            convert_rows(target, <const int16_t*>t.data, t, rows)
        else:
            convert_rows(target, <const int8_t*>t.data, t, rows)
    elif t.itemsize == 8:
        convert_rows(target, <const uint64_t*>t.data, t, rows)
    elif t.itemsize == 4:
        convert_rows(target, <const uint32_t*>t.data, t, rows)
    elif t.itemsize == 2:
        convert_rows(target, <const uint16_t*>t.data, t, rows)
    else:
        convert_rows(target, <const uint8_t*>t.data, t, rows)


cdef inline void convert_table(Matrix target, const Table* t, Selection rows) noexcept nogil:
    (<Loader>not_inlined(<void*>convert_any_dtype))(target, t, rows)


cdef inline Table column_range(const Table* t, index first, index count) noexcept nogil:
    cdef Table part = t[0]
    part.data, part.cols = t.data + first * t.col_stride, min(count, t.cols - first)
    if t.scale:
        part.shift, part.scale = t.shift + first, t.scale + first
    return part


cdef inline void load_and_transpose(Matrix target, const Table* t, Selection rows) noexcept nogil:
    """For a table and a target of different layouts: convert a piece, then transpose it."""
    cdef real buffer[PIECE * (PIECE + LINE)]
    cdef Matrix piece, converted
    cdef Table columns
    cdef index row, col
    for col from 0 <= col < target.cols by PIECE:
        columns = column_range(t, col, PIECE)
        for row from 0 <= row < target.rows by PIECE:
            piece = row_range(col_range(target, col, PIECE), row, PIECE)
            converted = scratch_matrix(buffer, piece.rows, piece.cols, target.col_step != 1)
            convert_table(converted, &columns, part_of(rows, row, PIECE))
            copy_matrix(piece, converted)


cdef inline void load_rows(Matrix target, const Table* t, Selection rows) noexcept nogil:
    """Fill a scratch matrix (rows.count, t.cols)."""
    cdef bint row_major = t.col_stride == t.itemsize
    if holds_reals(t) and not rows.order:
        copy_matrix(target, view_rows(t, rows))
    elif row_major != (target.col_step == 1) and min(target.rows, target.cols) > THIN:
        (<Loader>not_inlined(<void*>load_and_transpose))(target, t, rows)
    else:
        convert_table(target, t, rows)


cdef inline void load_column(real* target, const Table* t, Selection rows) noexcept nogil:
    """Fill exactly (rows.count,) from a table of one column."""
    convert_table(Matrix(target, rows.count, 1, 1, rows.count + 1, target + rows.count), t, rows)
