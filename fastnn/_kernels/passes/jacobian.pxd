"""Reports of the logits' derivatives: by the inputs, in either direction, and by the parameters."""

from fastnn._kernels.layers.block cimport Block, Plan, deltas_of, gate_of, last_layer, plan_of
from fastnn._kernels.layers.shared cimport weights_of
from fastnn._kernels.passes.network cimport backward
from fastnn._kernels.product.contract cimport apply_finish
from fastnn._kernels.product.matrix cimport (
    Matrix, as_lines, col_range, dense_matrix, element, row_range,
)
from fastnn._kernels.product.moves cimport clear_scratch, copy_matrix
from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.vector cimport real


cdef inline void seed_deltas(Block* b, index output) noexcept nogil:
    cdef Matrix deltas = deltas_of(b, last_layer(b))
    cdef index row
    clear_scratch(deltas)
    for row in range(deltas.rows):
        element(deltas, row, output)[0] = 1


cdef inline Matrix block_of_result(const Block* b, void* array) noexcept nogil:
    """The block's rows of the result, as (rows, n_in * n_out)."""
    cdef index size = plan_of(b, 0).n_in * plan_of(b, last_layer(b)).n_out
    return dense_matrix(<real*>array + b.position * size, b.rows.count, size)


cdef inline void report_jacobian_backward(Block* b, void* array) noexcept nogil:
    """Fills (rows, n_out, n_in), with one backward pass for each output."""
    cdef index output, n_in = plan_of(b, 0).n_in
    for output in range(plan_of(b, last_layer(b)).n_out):
        seed_deltas(b, output)
        b.input_deltas = col_range(block_of_result(b, array), output * n_in, n_in)
        backward(b, NULL)


cdef inline void seed_tangents(Block* b, index feature) noexcept nogil:
    """The first layer's derivatives by an input are that input's weights, times the slopes."""
    cdef Matrix tangents = deltas_of(b, 0)
    cdef Matrix weights = row_range(weights_of(b, 0), feature, 1)
    weights.rows, weights.row_step = tangents.rows, 0
    copy_matrix(tangents, weights)
    apply_finish(as_lines(tangents), as_lines(tangents), plan_of(b, 0).gate, gate_of(b, 0))


cdef inline void report_jacobian_forward(Block* b, void* array) noexcept nogil:
    """Fills (rows, n_in, n_out), with one forward pass for each input."""
    cdef index feature, n_out = plan_of(b, last_layer(b)).n_out
    cdef int layer
    for feature in range(plan_of(b, 0).n_in):
        seed_tangents(b, feature)
        for layer in range(1, b.job.plan.n_layers):
            b.job.plan.kinds[layer].tangent(b, layer)
        copy_matrix(
            col_range(block_of_result(b, array), feature * n_out, n_out),
            deltas_of(b, last_layer(b)),
        )


cdef inline void report_parameter_jacobian(Block* b, void* array) noexcept nogil:
    """Fills (n_out, rows, n_params), from layers that are all row-major."""
    cdef const Plan* plan = b.job.plan
    cdef index output, first_row
    cdef int layer
    for output in range(plan_of(b, last_layer(b)).n_out):
        seed_deltas(b, output)
        first_row = output * b.job.problem.inputs.rows + b.position
        for layer in range(last_layer(b), -1, -1):
            if plan.layers[layer].trains:
                plan.kinds[layer].row_gradients(
                    b, layer, <real*>array + first_row * plan.whole.n_params
                )
            if plan.layers[layer].passes_deltas:
                plan.kinds[layer].backward(b, layer)
