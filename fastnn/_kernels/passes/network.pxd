"""Takes one block of rows forward or backward through all the layers."""

from fastnn._kernels.data.table cimport Table, column_range, load_rows, view_rows
from fastnn._kernels.layers.block cimport Block, Destination, Job, Plan, plan_of
from fastnn._kernels.plan.structs cimport CELL_ROWS
from fastnn._kernels.product.matrix cimport col_range
from fastnn._kernels.product.reductions cimport all_finite
from fastnn._kernels.simd.counting cimport Span, index, nth_part
from fastnn._kernels.threads.pool cimport run_tasks


cdef inline void pack_weights(const Job* job) noexcept nogil:
    cdef int layer
    for layer in range(job.plan.n_layers):
        if job.plan.layers[layer].packed_at >= 0:
            job.plan.kinds[layer].pack(job, layer)


cdef inline void load_columns(void* context, index task, int _thread) noexcept nogil:
    """Threads take columns, which are the rows of the weights that they will use."""
    cdef const Block* b = <Block*>context
    cdef index n_tasks = b.job.plan.whole.input_tasks if b.n_threads > 1 else 1
    cdef Span cols = nth_part(b.inputs.cols, n_tasks, task, CELL_ROWS)
    cdef Table columns = column_range(&b.job.problem.inputs, cols.first, cols.count)
    load_rows(col_range(b.inputs, cols.first, cols.count), &columns, b.rows)


cdef inline void load_inputs(Block* b) noexcept nogil:
    cdef Job* job = b.job
    if not job.problem.inputs.data or job.progress.inputs_loaded:
        return
    if not job.plan.whole.copies_inputs:
        b.inputs = view_rows(&job.problem.inputs, b.rows)
        return
    run_tasks(load_columns, b, job.plan.whole.input_tasks if b.n_threads > 1 else 1, b.n_threads)
    if b.rows.count == job.problem.inputs.rows and not b.rows.order:
        job.progress.inputs_loaded = True


cdef inline void check_inputs(Block* b) noexcept nogil:
    """After the first layer, which has brought them into cache, or has vouched for them."""
    if not b.job.problem.checks_inputs or not b.job.problem.inputs.data:
        return
    if plan_of(b, 0).checks_sums and not b.saw_non_finite_sums:
        return
    if not all_finite(b.inputs):
        b.job.progress.found_bad_input = True


cdef inline void forward(Block* b) noexcept nogil:
    """Fill every layer's outputs. The last layer's are the logits."""
    cdef const Plan* plan = b.job.plan
    cdef int layer
    load_inputs(b)
    for layer in range(plan.n_layers):
        plan.kinds[layer].forward(b, layer)
        if layer == 0:
            check_inputs(b)


cdef inline void backward(Block* b, Destination* to) noexcept nogil:
    """Backpropagate the last layer's deltas. With `to` NULL, no gradient is taken on the way."""
    cdef const Plan* plan = b.job.plan
    cdef int layer
    for layer in range(plan.n_layers - 1, -1, -1):
        if plan.layers[layer].passes_deltas:  # first, since the gradient step may change weights
            plan.kinds[layer].backward(b, layer)
        if to and plan.layers[layer].trains:
            plan.kinds[layer].gradient(b, layer, to)
