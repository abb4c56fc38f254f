"""The dense layer: outputs = activation(inputs @ weights + biases)."""

from fastnn._kernels.layers.block cimport (
    Block, Destination, Job, LayerKind, deltas_of, gate_of, inputs_of, last_layer, outputs_of,
    plan_of, task_sums, thread_scratch, workspace_of,
)
from fastnn._kernels.layers.shared cimport deliver, run_product, weights_of, worth_skipping
from fastnn._kernels.plan.structs cimport CELL_ROWS, LayerPlan, ProductPlan
from fastnn._kernels.product.contract cimport (
    PACKED_COLS, Blocking, Product, make_row_major, product_of,
)
from fastnn._kernels.product.matrix cimport (
    Matrix, col_range, dense_matrix, element, scratch_matrix, submatrix, transposed,
)
from fastnn._kernels.product.moves cimport add_matrix, claim, copy_matrix
from fastnn._kernels.product.multiply cimport multiply
from fastnn._kernels.product.packing cimport pack_in_advance, use_packed_b
from fastnn._kernels.product.reductions cimport sum_rows
from fastnn._kernels.product.tile cimport FROM_C, FROM_COLUMN_BIAS, RECTIFY
from fastnn._kernels.simd.counting cimport Span, ceil_div, index, nth_part
from fastnn._kernels.simd.vector cimport LANES, load, real, splat, store_first, vec
from fastnn._kernels.threads.pool cimport run_tasks
from fastnn._kernels.updates.rules cimport Update, apply_update

cdef struct Packing:
    const Job* job
    const LayerPlan* layer

cdef struct GradientWork:
    Block* block
    int layer
    const Destination* to
    const Blocking* blocking
    bint transposed  # computed as deltas.T @ inputs


cdef inline void pack_task(void* context, index task, int _thread) noexcept nogil:
    cdef const Packing* p = <Packing*>context
    cdef const LayerPlan* plan = p.layer
    pack_in_advance(
        p.job.progress.packed_weights + plan.packed_at,
        dense_matrix(p.job.problem.params + plan.weights_at, plan.n_in, plan.n_out),
        task, plan.forward.dense.bfloat16,
    )


cdef inline void dense_pack(const Job* job, int layer) noexcept nogil:
    cdef Packing packing = Packing(job, &job.plan.layers[layer])
    cdef index n_blocks = ceil_div(packing.layer.n_out, PACKED_COLS)
    run_tasks(pack_task, &packing, n_blocks, job.progress.n_threads)


cdef inline void dense_forward(Block* b, int layer) noexcept nogil:
    cdef const LayerPlan* plan = plan_of(b, layer)
    cdef Product p = product_of(outputs_of(b, layer), inputs_of(b, layer), weights_of(b, layer))
    p.start, p.bias = FROM_COLUMN_BIAS, b.job.problem.params + plan.biases_at
    if plan.fuses_relu:
        p.finish = RECTIFY
    if b.logits and layer == last_layer(b):
        p.c = dense_matrix(b.logits, p.c.rows, p.c.cols)
    if plan.reads_packed:
        use_packed_b(
            &p, b.job.progress.packed_weights + plan.packed_at, plan.forward.dense.bfloat16
        )
    run_product(b, layer, &plan.forward, &p, True)


cdef inline void dense_backward(Block* b, int layer) noexcept nogil:
    cdef const LayerPlan* plan = plan_of(b, layer)
    cdef Matrix result = deltas_of(b, layer - 1) if layer else b.input_deltas
    cdef Product p = product_of(result, deltas_of(b, layer), transposed(weights_of(b, layer)))
    if layer:
        p.finish, p.gate = plan_of(b, layer - 1).gate, gate_of(b, layer - 1)
    if plan.adds_deltas:
        p.start = FROM_C
    run_product(b, layer, &plan.deltas, &p, False)


cdef inline void dense_tangent(Block* b, int layer) noexcept nogil:
    cdef const LayerPlan* plan = plan_of(b, layer)
    cdef Product p = product_of(deltas_of(b, layer), deltas_of(b, layer - 1), weights_of(b, layer))
    p.finish, p.gate = plan.gate, gate_of(b, layer)
    run_product(b, layer, &plan.forward, &p, False)


cdef inline void update_weights(
    const GradientWork* work, Matrix gradient, Span inputs, Span outputs, double* squares
) noexcept nogil:
    """Apply a compact part of the gradient. Each cell's sum goes to its own place in `squares`."""
    cdef const LayerPlan* plan = plan_of(work.block, work.layer)
    cdef const Update* update = work.to.update
    cdef bint claims = work.block.n_threads > 1 and plan.forward.depth_tasks == 1
    cdef index run_rows = CELL_ROWS if outputs.count == plan.n_out else 1  # that are contiguous
    cdef index row, first, count
    cdef double* cell
    for row from 0 <= row < inputs.count by run_rows:
        first = plan.weights_at + (inputs.first + row) * plan.n_out + outputs.first
        count = min(run_rows, inputs.count - row) * outputs.count
        cell = squares + (inputs.first + row) // CELL_ROWS * plan.gradient.col_tasks
        if row % CELL_ROWS == 0:
            cell[0] = 0
        if claims:
            claim(update.params + first, count)
        cell[0] += apply_update(update, first, count, element(gradient, row, 0), True)


cdef inline void gradient_task(void* context, index task, int thread) noexcept nogil:
    """gradient = inputs.T @ deltas, for a range of inputs and a range of outputs."""
    cdef const GradientWork* work = <GradientWork*>context
    cdef Block* b = work.block
    cdef const Destination* to = work.to
    cdef const LayerPlan* plan = plan_of(b, work.layer)
    cdef const ProductPlan* cut = &plan.gradient
    cdef index col_task = task % cut.col_tasks
    cdef Span inputs = nth_part(plan.n_in, cut.row_tasks, task // cut.col_tasks, CELL_ROWS)
    cdef Span outputs = nth_part(plan.n_out, cut.col_tasks, col_task, cut.col_multiple)
    cdef Matrix x = col_range(inputs_of(b, work.layer), inputs.first, inputs.count)
    cdef Matrix deltas = col_range(deltas_of(b, work.layer), outputs.first, outputs.count)

    cdef real* own = thread_scratch(b, thread)
    cdef real* spare = own + b.job.plan.scratch.gradient_part_at
    cdef Matrix part = dense_matrix(spare, inputs.count, outputs.count)
    cdef Matrix target = part
    if not to.update:
        target = dense_matrix(to.gradient + plan.weights_at, plan.n_in, plan.n_out)
        target = submatrix(target, inputs, outputs)
    if work.transposed:
        own += b.job.plan.scratch.transposed_part_at
        part = scratch_matrix(own, inputs.count, outputs.count, False)
    elif plan.writes_gradient_directly and not to.add:
        part = target

    cdef Product p = product_of(part, transposed(x), deltas)
    make_row_major(&p)
    multiply(&p, work.blocking, workspace_of(b, thread))
    if to.add:
        add_matrix(target, part)
    elif part.data != target.data:
        copy_matrix(target, part)

    cdef double* squares = task_sums(b.job) + col_task
    cdef index biases_at = plan.biases_at + outputs.first
    if to.update:
        update_weights(work, target, inputs, outputs, squares)
    if inputs.first == 0 and to.update:
        sum_rows(spare, deltas, False)
        squares[0] += deliver(to, biases_at, outputs.count, spare)
    elif inputs.first == 0:
        sum_rows(to.gradient + biases_at, deltas, to.add)


cdef inline void dense_gradient(Block* b, int layer, Destination* to) noexcept nogil:
    cdef const LayerPlan* plan = plan_of(b, layer)
    cdef GradientWork work = GradientWork(b, layer, to, &plan.gradient.dense, False)
    cdef index cell
    if worth_skipping(&plan.gradient, inputs_of(b, layer)):
        work.blocking = &plan.gradient.skipping
    elif worth_skipping(&plan.transposed_gradient, deltas_of(b, layer)):
        work.blocking, work.transposed = &plan.transposed_gradient.skipping, True
    elif plan.transposes_gradient:
        work.blocking, work.transposed = &plan.transposed_gradient.dense, True
    run_tasks(gradient_task, &work, plan.gradient.row_tasks * plan.gradient.col_tasks, b.n_threads)
    if to.update:
        for cell in range(ceil_div(plan.n_in, CELL_ROWS) * plan.gradient.col_tasks):
            to.squares += task_sums(b.job)[cell]


cdef inline void dense_row_gradients(Block* b, int layer, real* result) noexcept nogil:
    cdef const LayerPlan* plan = plan_of(b, layer)
    cdef Matrix x = inputs_of(b, layer), deltas = deltas_of(b, layer)
    cdef index row, i, col, lanes
    cdef vec delta
    for row in range(x.rows):
        for col from 0 <= col < plan.n_out by LANES:
            lanes = min(<index>LANES, plan.n_out - col)
            delta = load(element(deltas, row, col))
            store_first(result + plan.biases_at + col, delta, lanes)
            for i in range(plan.n_in):
                store_first(
                    result + plan.weights_at + i * plan.n_out + col,
                    splat(element(x, row, i)[0]) * delta, lanes,
                )
        result += b.job.plan.whole.n_params


cdef inline LayerKind dense_kind() noexcept nogil:
    return LayerKind(
        dense_pack, dense_forward, dense_backward, dense_gradient, dense_tangent,
        dense_row_gradients,
    )
