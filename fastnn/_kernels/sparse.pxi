# The first layer's two products for inputs in compressed sparse rows.

cdef struct SparseTable:
    const index* starts  # NULL for dense inputs
    const int32_t* columns
    const real* values


cdef inline void add_scaled(
    real* target, const real* source, real scale, index length
) noexcept nogil:
    cdef index i, whole = length - length % LANES
    for i from 0 <= i < whole by LANES:
        put(target + i, splat(scale) * load(source + i), LANES, True)
    if whole < length:
        put(
            target + whole, splat(scale) * load_first(source + whole, length - whole),
            length - whole, True,
        )


cdef inline void sparse_span(
    real* target, const SparseTable* x, index row, Matrix weights, const real* bias, index col,
    int vectors, index last_lanes,
) noexcept nogil:
    cdef vec acc[MAX_WIDTH]
    cdef index entry
    cdef int j
    for j in range(vectors):
        acc[j] = load_first(bias + col + j * LANES, last_lanes)
    for entry in range(x.starts[row], x.starts[row + 1]):
        for j in range(vectors):
            acc[j] += splat(x.values[entry]) * load_first(
                element(weights, x.columns[entry], 0) + col + j * LANES, last_lanes
            )
    for j in range(vectors):
        store(target + col + j * LANES, acc[j])


cdef void sparse_affine(
    Matrix target, const SparseTable* x, Selection rows, Matrix weights, const real* bias
) noexcept nogil:
    """target = x[rows] @ weights + bias, into scratch that runs along its rows."""
    cdef index i, row, col, whole = target.cols - target.cols % (MAX_WIDTH * LANES)
    for i in range(rows.count):
        row = selected(rows, i)
        for col from 0 <= col < whole by MAX_WIDTH * LANES:
            sparse_span(element(target, i, 0), x, row, weights, bias, col, MAX_WIDTH, LANES)
        for col from whole <= col < target.cols by LANES:
            sparse_span(
                element(target, i, 0), x, row, weights, bias, col,
                1, min(<index>LANES, target.cols - col),
            )


cdef void add_sparse_gradient(
    real* gradient, const SparseTable* x, Selection rows, Matrix deltas
) noexcept nogil:
    """gradient += x[rows].T @ deltas."""
    cdef index i, row, entry
    for i in range(rows.count):
        row = selected(rows, i)
        for entry in range(x.starts[row], x.starts[row + 1]):
            add_scaled(
                gradient + x.columns[entry] * deltas.cols, element(deltas, i, 0),
                x.values[entry], deltas.cols,
            )
