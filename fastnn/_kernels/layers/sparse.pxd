"""A first dense layer whose inputs are compressed sparse rows. Its outputs are row-major."""

from libc.stdint cimport int32_t
from libc.string cimport memset

from fastnn._kernels.data.table cimport selected
from fastnn._kernels.layers.block cimport (
    Block, Destination, Job, LayerKind, Problem, Rescaling, deltas_of, outputs_of, plan_of,
    thread_scratch,
)
from fastnn._kernels.layers.dense cimport dense_backward
from fastnn._kernels.layers.shared cimport activate_part, deliver, share_rows, weights_of
from fastnn._kernels.plan.structs cimport LayerPlan
from fastnn._kernels.product.matrix cimport Matrix, dense_matrix, element, row_range
from fastnn._kernels.product.moves cimport move_line, put
from fastnn._kernels.product.reductions cimport sum_rows
from fastnn._kernels.simd.counting cimport Span, index
from fastnn._kernels.simd.vector cimport LANES, load, load_first, real, splat, store, vec

cdef enum:
    GATHER_WIDTH = 4  # vectors of a row's outputs that are summed in registers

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
    real* target, const Entries* x, Matrix weights, const real* biases, index col, int width,
    index lanes,
) noexcept nogil:
    cdef vec acc[GATHER_WIDTH]
    cdef const real* weight_row
    cdef vec value
    cdef index i
    cdef int j
    for j in range(width):
        acc[j] = load_first(biases + col + j * LANES, lanes)
    for i in range(x.count):
        value = splat(entry_value(x, i))
        weight_row = weights.data + x.columns[i] * weights.row_step + col
        for j in range(width):
            acc[j] += value * load_first(weight_row + j * LANES, lanes)
    for j in range(width):
        store(target + col + j * LANES, acc[j])


cdef inline void gather_row(
    real* target, const Entries* x, Matrix weights, const real* biases
) noexcept nogil:
    """target = x @ weights + biases, into a line of scratch."""
    cdef index col = 0
    while col + GATHER_WIDTH * LANES <= weights.cols:
        gather_vectors(target, x, weights, biases, col, GATHER_WIDTH, LANES)
        col += GATHER_WIDTH * LANES
    if col + 2 * LANES <= weights.cols:
        gather_vectors(target, x, weights, biases, col, 2, LANES)
        col += 2 * LANES
    while col < weights.cols:
        gather_vectors(target, x, weights, biases, col, 1, min(<index>LANES, weights.cols - col))
        col += LANES


cdef inline void scatter_row(Matrix gradient, const Entries* x, const real* deltas) noexcept nogil:
    """gradient += outer(x, deltas)"""
    cdef index i
    for i in range(x.count):
        add_scaled(element(gradient, x.columns[i], 0), deltas, entry_value(x, i), gradient.cols)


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


cdef inline Entries sparse_row(const Block* b, index row) noexcept nogil:
    cdef const Problem* problem = &b.job.problem
    cdef const index* start = problem.sparse.starts + selected(b.rows, row)
    return Entries(
        start[1] - start[0], problem.sparse.columns + start[0], problem.sparse.values + start[0],
        problem.rescaling.scales,
    )


cdef inline void sparse_forward_rows(Block* b, int layer, Span rows) noexcept nogil:
    cdef Matrix outputs = row_range(outputs_of(b, layer), rows.first, rows.count)
    cdef const real* biases = b.scratch + b.job.plan.scratch.biases_at
    cdef Entries x
    cdef index row
    for row in range(rows.count):
        x = sparse_row(b, rows.first + row)
        gather_row(element(outputs, row, 0), &x, weights_of(b, layer), biases)
    activate_part(b, layer, outputs)


cdef inline void sparse_forward(Block* b, int layer) noexcept nogil:
    offset_biases(b.scratch + b.job.plan.scratch.biases_at, b.job, weights_of(b, layer))
    share_rows(b, layer, sparse_forward_rows)


cdef inline void sparse_gradient(Block* b, int layer, Destination* to) noexcept nogil:
    cdef const LayerPlan* plan = plan_of(b, layer)
    cdef Matrix gradient = dense_matrix(to.gradient + plan.weights_at, plan.n_in, plan.n_out)
    cdef Matrix deltas = deltas_of(b, layer)
    cdef Entries x
    cdef index row
    if not to.add and not to.is_clear:
        memset(gradient.data, 0, plan.n_in * plan.n_out * sizeof(real))
    for row in range(deltas.rows):
        x = sparse_row(b, row)
        scatter_row(gradient, &x, element(deltas, row, 0))
    finish_sparse_gradient(b, gradient, to)


cdef inline LayerKind sparse_kind() noexcept nogil:
    """The derivatives by the inputs are dense, and do not depend on how the inputs are stored."""
    return LayerKind(sparse_forward, dense_backward, sparse_gradient, NULL, NULL)
