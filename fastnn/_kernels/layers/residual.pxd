"""The residual connection: outputs = inputs + the outputs of an earlier layer, its source.

All three are row-major. The plan puts the outputs over the inputs, and gives the source the same
buffer of deltas as this layer, so the layer after the source adds its own share to them.
"""

from fastnn._kernels.layers.block cimport Block, LayerKind, deltas_of, outputs_of, plan_of
from fastnn._kernels.layers.shared cimport gate_rows, share_rows
from fastnn._kernels.product.matrix cimport Matrix, row_range
from fastnn._kernels.product.moves cimport add_matrix
from fastnn._kernels.simd.counting cimport Span


cdef inline void add_source_rows(Block* b, int layer, Span rows) noexcept nogil:
    cdef Matrix outputs = outputs_of(b, layer), skipped = outputs_of(b, plan_of(b, layer).source)
    add_matrix(
        row_range(outputs, rows.first, rows.count), row_range(skipped, rows.first, rows.count)
    )


cdef inline void pass_deltas_rows(Block* b, int layer, Span rows) noexcept nogil:
    gate_rows(b, layer - 1, deltas_of(b, layer), rows)


cdef inline void residual_forward(Block* b, int layer) noexcept nogil:
    share_rows(b, layer, add_source_rows)


cdef inline void residual_backward(Block* b, int layer) noexcept nogil:
    share_rows(b, layer, pass_deltas_rows)


cdef inline void residual_tangent(Block* b, int layer) noexcept nogil:
    add_matrix(deltas_of(b, layer), deltas_of(b, layer - 1))


cdef inline LayerKind residual_kind() noexcept nogil:
    return LayerKind(NULL, residual_forward, residual_backward, NULL, residual_tangent, NULL)
