"""A first dense layer whose inputs are compressed sparse rows. Its outputs are row-major."""

from libc.string cimport memset

from fastnn._kernels.data.table cimport selected
from fastnn._kernels.layers.block cimport (
    Block, Destination, LayerKind, Problem, deltas_of, outputs_of, plan_of,
)
from fastnn._kernels.layers.dense cimport dense_backward
from fastnn._kernels.layers.entries cimport (
    Entries, finish_sparse_gradient, gather_row, offset_biases, scatter_row,
)
from fastnn._kernels.layers.shared cimport activate_part, share_rows, weights_of
from fastnn._kernels.plan.structs cimport LayerPlan
from fastnn._kernels.product.matrix cimport Matrix, dense_matrix, element, row_range
from fastnn._kernels.simd.counting cimport Span, index
from fastnn._kernels.simd.vector cimport real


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
    return LayerKind(NULL, sparse_forward, dense_backward, sparse_gradient, NULL, NULL)
