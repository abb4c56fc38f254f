"""What the kinds of layer have in common: activating outputs, and sharing work between threads."""

from libc.stdint cimport uint32_t

from fastnn._kernels.activations.dropout cimport drop_units
from fastnn._kernels.activations.formulas cimport activate
from fastnn._kernels.data.shuffle cimport random_key
from fastnn._kernels.layers.block cimport (
    Block, Destination, Job, deltas_of, gate_of, plan_of, slopes_of, workspace_of,
)
from fastnn._kernels.plan.structs cimport CELL_ROWS, LayerPlan, ProductPlan
from fastnn._kernels.product.contract cimport (
    Blocking, Product, apply_finish, make_row_major, part_of_product,
)
from fastnn._kernels.product.matrix cimport Matrix, col_range, extent, row_range, shifted, submatrix
from fastnn._kernels.product.moves cimport add_matrix, move_line
from fastnn._kernels.product.multiply cimport multiply
from fastnn._kernels.product.reductions cimport all_finite, density
from fastnn._kernels.product.tile cimport FROM_ZERO, STORE
from fastnn._kernels.simd.counting cimport Span, index, nth_part
from fastnn._kernels.simd.vector cimport LANES, LINE, real
from fastnn._kernels.threads.pool cimport run_tasks
from fastnn._kernels.updates.rules cimport apply_update

ctypedef void (*RowStep)(Block* b, int layer, Span rows) noexcept nogil

cdef struct SharedRows:
    Block* block
    int layer
    RowStep step
    index n_tasks

cdef struct SharedProduct:
    Block* block
    int layer
    Product product
    bint activates  # whether the result is the layer's outputs, to be activated
    const Blocking* blocking
    index row_tasks
    index col_tasks
    index depth_tasks
    index col_multiple


cdef inline Matrix weights_of(const Block* b, int layer) noexcept nogil:
    """(n_in, n_out)"""
    cdef const LayerPlan* plan = plan_of(b, layer)
    cdef real* params = b.job.problem.params
    cdef const real* end = params + b.job.plan.whole.n_params
    return Matrix(params + plan.weights_at, plan.n_in, plan.n_out, plan.n_out, 1, end)


cdef inline void activate_part(Block* b, int layer, Matrix part) noexcept nogil:
    """Apply the activation and dropout to some lines, or parts of lines, of a layer's outputs."""
    cdef const LayerPlan* plan = plan_of(b, layer)
    cdef const Job* job = b.job
    if plan.checks_sums:  # an input that is not finite spoils all the sums of its row
        if not all_finite(col_range(part, 0, LANES) if plan.row_major else row_range(part, 0, 1)):
            b.saw_non_finite_sums = True
    if not plan.activates or plan.fuses_relu:
        return
    cdef index offset = part.data - (b.scratch + plan.values_at)
    cdef real* slopes = shifted(slopes_of(b, layer), offset)
    activate(job.plan.activations[layer], part, slopes)
    if not job.problem.dropout or job.problem.dropout[plan.number] == 0:
        return

    # A unit's counter is its place in the batch's outputs, taken as row-major.
    cdef uint32_t per_line = plan.n_out if plan.row_major else 1
    cdef uint32_t per_lane = 1 if plan.row_major else plan.n_out
    cdef uint32_t counter = random_key(job.problem.seed, job.progress.step, plan.number)
    counter += b.position * plan.n_out
    counter += offset // part.row_step * per_line + offset % part.row_step * per_lane
    drop_units(part, slopes, job.problem.dropout[plan.number], counter, per_line, per_lane)


cdef inline void gate_rows(Block* b, int layer, Matrix source, Span rows) noexcept nogil:
    """Set some rows of a row-major layer's deltas to `source`, times its activation's slopes."""
    cdef Matrix target = row_range(deltas_of(b, layer), rows.first, rows.count)
    cdef const real* gate = shifted(<real*>gate_of(b, layer), rows.first * target.row_step)
    apply_finish(target, row_range(source, rows.first, rows.count), plan_of(b, layer).gate, gate)


cdef inline void rows_task(void* context, index task, int _thread) noexcept nogil:
    cdef const SharedRows* s = <SharedRows*>context
    cdef Span rows = nth_part(s.block.rows.count, s.n_tasks, task, 1)
    if rows.count:
        s.step(s.block, s.layer, rows)


cdef inline void share_rows(Block* b, int layer, RowStep step) noexcept nogil:
    """Run a step that treats each row by itself."""
    cdef index n_tasks = plan_of(b, layer).row_tasks if b.n_threads > 1 else 1
    cdef SharedRows shared = SharedRows(b, layer, step, n_tasks)
    run_tasks(rows_task, &shared, n_tasks, b.n_threads)


cdef inline Matrix partial_sums(const SharedProduct* s, index depth_task) noexcept nogil:
    """Where a part of the depth, after the first, is summed. It is laid out as the result."""
    cdef Matrix sums = s.product.c
    sums.data = s.block.scratch + s.block.job.plan.scratch.partial_sums_at
    sums.data += (depth_task - 1) * extent(s.product.c)
    return sums


cdef inline void product_task(void* context, index task, int thread) noexcept nogil:
    cdef const SharedProduct* s = <SharedProduct*>context
    cdef const Product* whole = &s.product
    cdef index col_task = task % s.col_tasks
    cdef index row_task = task // s.col_tasks % s.row_tasks
    cdef index depth_task = task // (s.col_tasks * s.row_tasks)
    cdef Span rows = nth_part(whole.c.rows, s.row_tasks, row_task, 1)
    cdef Span cols = nth_part(whole.c.cols, s.col_tasks, col_task, s.col_multiple)
    cdef Span depth = nth_part(whole.b.rows, s.depth_tasks, depth_task, CELL_ROWS)
    if rows.count == 0 or cols.count == 0:
        return
    cdef Product part = part_of_product(whole, rows, cols, depth, s.blocking.bfloat16)
    if s.depth_tasks > 1:
        part.finish = STORE
    if depth_task > 0:
        part.c, part.start = submatrix(partial_sums(s, depth_task), rows, cols), FROM_ZERO
    multiply(&part, s.blocking, workspace_of(s.block, thread))
    if s.activates and s.depth_tasks == 1:
        activate_part(s.block, s.layer, part.c)


cdef inline void join_task(void* context, index task, int _thread) noexcept nogil:
    """Add up the parts of the depth, in order, for some of the result's columns."""
    cdef const SharedProduct* s = <SharedProduct*>context
    cdef const Product* whole = &s.product
    cdef Span cols = nth_part(whole.c.cols, s.col_tasks, task, LINE)
    cdef Matrix sums = col_range(whole.c, cols.first, cols.count)
    cdef index depth_task
    if cols.count == 0:
        return
    for depth_task in range(1, s.depth_tasks):
        add_matrix(sums, col_range(partial_sums(s, depth_task), cols.first, cols.count))
    if whole.finish != STORE:
        apply_finish(sums, sums, whole.finish, shifted(<real*>whole.gate, cols.first))
    if s.activates:
        activate_part(s.block, s.layer, sums)


cdef inline bint worth_skipping(const ProductPlan* plan, Matrix a) noexcept nogil:
    return plan.skip_below > 0 and density(a) < plan.skip_below


cdef inline void run_product(
    Block* b, int layer, const ProductPlan* plan, Product* p, bint activates
) noexcept nogil:
    """Multiply on the block's threads."""
    make_row_major(p)
    cdef const Blocking* blocking = &plan.skipping if worth_skipping(plan, p.a) else &plan.dense
    cdef bint shared = b.n_threads > 1 and plan.row_tasks * plan.col_tasks > 1
    if not shared and plan.depth_tasks == 1:
        multiply(p, blocking, workspace_of(b, 0))
        if activates:
            activate_part(b, layer, p.c)
        return

    cdef SharedProduct s = SharedProduct(
        b, layer, p[0], activates, blocking,
        plan.row_tasks if shared else 1, plan.col_tasks if shared else 1, plan.depth_tasks,
        plan.col_multiple,
    )
    run_tasks(product_task, &s, s.row_tasks * s.col_tasks * s.depth_tasks, b.n_threads)
    if s.depth_tasks > 1:
        s.col_tasks = plan_of(b, layer).row_tasks if b.n_threads > 1 else 1
        run_tasks(join_task, &s, s.col_tasks, b.n_threads)


cdef inline double deliver(
    const Destination* to, index first, index count, real* summed
) noexcept nogil:
    """Hand over the gradient of unpenalised parameters. Returns what an update does, or 0."""
    if to.update:
        return apply_update(to.update, first, count, summed, False)
    move_line(to.gradient + first, summed, count, False, to.add)
    return 0
