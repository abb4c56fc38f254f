"""The plan as the kernels read it. plan.py explains each field, under the same name."""

from fastnn._kernels.product.contract cimport Blocking
from fastnn._kernels.product.tile cimport Finish
from fastnn._kernels.simd.counting cimport index

cdef struct ProductPlan:
    Blocking dense
    Blocking skipping
    double skip_below
    index row_tasks
    index col_tasks
    index depth_tasks
    index col_multiple

cdef struct LayerPlan:
    int number
    index n_in
    index n_out
    index weights_at
    index biases_at
    int source
    bint activates
    bint row_major
    bint fuses_relu
    bint checks_sums
    Finish gate
    bint passes_deltas
    bint adds_deltas
    bint trains
    index row_tasks
    ProductPlan forward
    ProductPlan deltas
    ProductPlan gradient
    ProductPlan transposed_gradient
    bint transposes_gradient
    bint writes_gradient_directly
    bint reads_packed
    index packed_at
    index values_at
    index slopes_at
    index deltas_at
    index row_scales_at

cdef struct TensorPlan:
    index offset
    index size
    bint penalized
    bint frozen
    bint kept_clear

cdef struct RowPlan:
    index row_work
    index round_rows
    index n_chunks
    index block_rows
    index chunk_blocks
    bint shares_layers

cdef struct ScratchPlan:
    index inputs_at
    index labels_at
    index weights_at
    index biases_at
    index partial_sums_at
    index block_size
    index packed_a_at
    index packed_b_at
    index gradient_part_at
    index transposed_part_at
    index table_gradient_at
    index thread_size
    index blocks_at
    index threads_at
    index own_gradient_at
    index gradients_at
    index gradient_size
    index task_sums_at
    index chunk_losses_at
    index arrivals_at
    index packed_weights_at
    index size

cdef struct PassPlan:
    index n_params
    int n_threads
    bint times_threads
    bint releases_gil
    index update_work
    bint inputs_row_major
    bint copies_inputs
    index input_tasks
    bint keeps_blocks
    bint packs_weights
    bint writes_logits_directly
    index score_tasks
    index score_rows
    bint fuses_update
    index sweep_tasks
    bint shares_sweep

cdef enum:
    # Tasks cut a layer's inputs at multiples of this. A sum over weights is taken cell by cell,
    # each of this many rows, so that it does not depend on the tasks.
    CELL_ROWS = 16
