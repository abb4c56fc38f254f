"""Products with rows that are lists of non-zeros, for the sparse and the encoded layer."""

from libc.stdint cimport int32_t

from fastnn._kernels.layers.block cimport (
    Block, Destination, Job, Rescaling, deltas_of, plan_of, thread_scratch,
)
from fastnn._kernels.layers.shared cimport deliver
from fastnn._kernels.product.matrix cimport Matrix, element, shifted
from fastnn._kernels.product.moves cimport move_line, put
from fastnn._kernels.product.reductions cimport sum_rows
from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.vector cimport LANES, advanced, load, load_first, real, splat, store, vec

cdef enum:
    GATHER_WIDTH = 8  # vectors of a row that are held in registers

cdef struct Entries:  # the non-zeros of one row
    index count
    const int32_t* columns  # (count,)
    const real* values  # (count,)
    const real* scales  # (n_in,): a factor for each column, or NULL


cdef inline real entry_value(const Entries* x, index i) noexcept nogil:
    return x.values[i] * x.scales[x.columns[i]] if x.scales else x.values[i]


cdef inline void add_scaled(
    real* target, const real* source, real scale, index length
) noexcept nogil:
    cdef index i, whole = length - length % LANES
    for i from 0 <= i < whole by LANES:
        put(target + i, splat(scale) * load(source + i), LANES, True)
    cdef index rest = length - whole
    if rest:
        put(target + whole, splat(scale) * load_first(source + whole, rest), rest, True)


cdef inline void gather_vectors(
    real* target, const Entries* x, Matrix weights, const real* biases, int width, index last_lanes
) noexcept nogil:
    cdef vec acc[GATHER_WIDTH]
    cdef const real* weight_row
    cdef vec value
    cdef index i
    cdef int j
    for j in range(width):
        acc[j] = load(biases + j * LANES)
    for i in range(x.count):
        value = splat(entry_value(x, i))
        weight_row = advanced(weights.data, x.columns[i] * weights.row_step)
        for j in range(width):
            acc[j] += value * load_first(
                weight_row + j * LANES, last_lanes if j == width - 1 else LANES
            )
    for j in range(width):
        store(target + j * LANES, acc[j])


cdef inline void scatter_vectors(
    Matrix gradient, const Entries* x, const real* deltas, int width, index last_lanes
) noexcept nogil:
    cdef vec held[GATHER_WIDTH]
    cdef real* target
    cdef vec value
    cdef index i
    cdef int j
    for j in range(width):
        held[j] = load(deltas + j * LANES)
    for i in range(x.count):
        value = splat(entry_value(x, i))
        target = advanced(gradient.data, x.columns[i] * gradient.row_step)
        for j in range(width):
            put(target + j * LANES, value * held[j], last_lanes if j == width - 1 else LANES, True)


cdef inline void run_vectors(
    Matrix matrix, const Entries* x, real* line, const real* biases, int width, index last_lanes
) noexcept nogil:
    if biases:
        gather_vectors(line, x, matrix, biases, width, last_lanes)
    else:
        scatter_vectors(matrix, x, line, width, last_lanes)


cdef inline void run_row(
    Matrix matrix, const Entries* x, real* line, const real* biases
) noexcept nogil:
    """Gather into a line of scratch or, without biases, scatter from it, some vectors at a time."""
    cdef index left = matrix.cols, step
    while left > 0:
        if left >= GATHER_WIDTH * LANES:
            step = GATHER_WIDTH * LANES
            run_vectors(matrix, x, line, biases, GATHER_WIDTH, LANES)
        elif left > 3 * LANES:
            step = 4 * LANES
            run_vectors(matrix, x, line, biases, 4, min(<index>LANES, left - 3 * LANES))
        elif left > LANES:
            step = 2 * LANES
            run_vectors(matrix, x, line, biases, 2, min(<index>LANES, left - LANES))
        else:
            step = LANES
            run_vectors(matrix, x, line, biases, 1, left)
        matrix.data += step
        line += step
        biases = shifted(<real*>biases, step)
        left -= step


cdef inline void gather_row(
    real* target, const Entries* x, Matrix weights, const real* biases
) noexcept nogil:
    """target = x @ weights + biases. Both lines are scratch."""
    run_row(weights, x, target, biases)


cdef inline void scatter_row(Matrix gradient, const Entries* x, real* deltas) noexcept nogil:
    """gradient += outer(x, deltas)"""
    run_row(gradient, x, deltas, NULL)


cdef inline void offset_biases(real* biases, const Job* job, Matrix weights) noexcept nogil:
    """The first layer's biases, less the product of the inputs' offsets with the weights."""
    cdef const Rescaling* r = &job.problem.rescaling
    cdef index i
    move_line(biases, job.problem.params + job.plan.layers[0].biases_at, weights.cols, True, False)
    for i in range(r.n_offsets):
        add_scaled(biases, element(weights, r.columns[i], 0), -r.offsets[i], weights.cols)


cdef inline void finish_sparse_gradient(Block* b, Matrix gradient, Destination* to) noexcept nogil:
    """Add in what the inputs' offsets contribute, and hand over the gradient of the biases."""
    cdef const Rescaling* r = &b.job.problem.rescaling
    cdef real* sums = thread_scratch(b, 0) + b.job.plan.scratch.gradient_part_at
    cdef index i
    sum_rows(sums, deltas_of(b, 0), False)
    for i in range(r.n_offsets):
        add_scaled(element(gradient, r.columns[i], 0), sums, -r.offsets[i], gradient.cols)
    deliver(to, plan_of(b, 0).biases_at, gradient.cols, sums)
