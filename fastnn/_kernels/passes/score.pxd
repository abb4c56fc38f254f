"""The loss of one block, and its derivatives by the logits."""

from fastnn._kernels.data.table cimport Selection, Table, load_column, load_rows, part_of
from fastnn._kernels.layers.block cimport Block, Problem, deltas_of, last_layer, outputs_of
from fastnn._kernels.losses.formulas cimport Outputs
from fastnn._kernels.plan.structs cimport PassPlan
from fastnn._kernels.product.matrix cimport (
    Matrix, as_lines, col_range, element, row_range, transposed,
)
from fastnn._kernels.product.moves cimport clear_scratch, scale_and_shift
from fastnn._kernels.product.reductions cimport all_finite, all_within
from fastnn._kernels.simd.counting cimport Span, index, nth_part
from fastnn._kernels.simd.vector cimport (
    LANES, add_as_doubles, doubles, keep, less, load, load_first, load_up_to, no_doubles,
    not_inlined, real, splat, store, sum_doubles, vec,
)
from fastnn._kernels.threads.pool cimport Task, run_tasks

cdef enum:
    MAX_SCORE_TASKS = 64

cdef struct Scoring:
    Block* block
    double losses[MAX_SCORE_TASKS]


cdef inline double sum_losses(Matrix losses) noexcept nogil:
    cdef Matrix lines = as_lines(losses)
    cdef doubles sums = no_doubles()
    cdef index line, i, last = (lines.cols - 1) // LANES * LANES
    for line in range(lines.rows):
        for i from 0 <= i < last by LANES:
            sums = add_as_doubles(sums, load(element(lines, line, 0) + i))
        sums = add_as_doubles(sums, load_first(element(lines, line, 0) + last, lines.cols - last))
    return sum_doubles(sums)


cdef inline void weigh(Matrix m, Matrix weights) noexcept nogil:
    """Multiply scratch by weights in its own layout, or by ones that a step of 0 broadcasts.

    What has weight zero counts for nothing, even if it is NaN.
    """
    cdef index line, i
    cdef const real* source
    cdef real* target
    cdef vec weight
    if m.col_step != 1:
        m, weights = transposed(m), transposed(weights)
    for line in range(m.rows):
        source, target = element(weights, line, 0), element(m, line, 0)
        for i from 0 <= i < m.cols by LANES:
            weight = load_up_to(source + i, m.cols - i) if weights.col_step else splat(source[0])
            store(target + i, keep(less(splat(0), weight), load(target + i) * weight))


cdef inline void weigh_both(Matrix losses, Matrix deltas, Matrix weights) noexcept nogil:
    weigh(losses, weights)
    weigh(deltas, weights)


cdef inline void expand_labels(Block* b, Matrix targets, index first) noexcept nogil:
    cdef real* labels = b.scratch + b.job.plan.scratch.labels_at + first
    cdef index row
    load_column(labels, &b.job.problem.targets, part_of(b.rows, first, targets.rows))
    clear_scratch(targets)
    for row in range(targets.rows):
        # Checked ones are tested too, since a callback can change them.
        if 0 <= labels[row] < targets.cols and labels[row] == <index>labels[row]:
            element(targets, row, <index>labels[row])[0] = 1
        elif b.job.problem.checks_targets:
            b.job.progress.found_bad_input = True


cdef inline void load_targets(Block* b, Matrix targets, index first) noexcept nogil:
    cdef const Problem* problem = &b.job.problem
    if problem.labelled:
        expand_labels(b, targets, first)
    else:
        load_rows(targets, &problem.targets, part_of(b.rows, first, targets.rows))
        if problem.checks_targets:
            if not all_within(targets, problem.lowest_target, problem.highest_target):
                b.job.progress.found_bad_input = True
    if problem.smoothing:
        scale_and_shift(
            targets, 1 - problem.smoothing,
            problem.smoothing / (targets.cols if problem.softmax else 2),
        )


cdef inline Matrix load_weights(Block* b, Matrix targets, index first) noexcept nogil:
    """Those of the targets' rows, broadcast over the outputs if each row has only one."""
    cdef const Table* table = &b.job.problem.weights
    cdef real* scratch = b.scratch + b.job.plan.scratch.weights_at
    cdef Selection rows = part_of(b.rows, first, targets.rows)
    cdef Matrix weights = targets
    if table.cols == 1:
        load_column(scratch + first, table, rows)
        return Matrix(scratch + first, targets.rows, targets.cols, 1, 0, NULL)
    weights.data = scratch + first * targets.row_step
    load_rows(weights, table, rows)
    return weights


cdef inline double score_rows(Block* b, index first, index count) noexcept nogil:
    cdef const Problem* problem = &b.job.problem
    cdef Matrix logits = row_range(outputs_of(b, last_layer(b)), first, count)
    cdef Matrix deltas = row_range(deltas_of(b, last_layer(b)), first, count)
    cdef Outputs outputs = Outputs(logits, deltas.data, problem.loss_parameters, logits.cols)
    load_targets(b, deltas, first)
    problem.loss(&outputs)

    cdef Matrix losses = col_range(logits, 0, outputs.n_losses)
    if problem.weights.data:
        weigh_both(losses, deltas, load_weights(b, deltas, first))
    if problem.output_weights:
        weigh_both(losses, deltas, Matrix(<real*>problem.output_weights, 1, 1, 0, 1, NULL))
    if problem.delta_scale != 1:
        scale_and_shift(deltas, problem.delta_scale, 0)
    return sum_losses(losses)


cdef inline void score_task(void* context, index task, int _thread) noexcept nogil:
    cdef Scoring* s = <Scoring*>context
    cdef const PassPlan* plan = &s.block.job.plan.whole
    cdef Span rows = nth_part(s.block.rows.count, plan.score_tasks, task, 1)
    cdef index row, stop = rows.first + rows.count
    cdef double loss = 0
    for row from rows.first <= row < stop by plan.score_rows:
        loss += score_rows(s.block, row, min(plan.score_rows, stop - row))
    s.losses[task] = loss


cdef inline double score_block(Block* b) noexcept nogil:
    """Return the weighted sum of the rows' losses, and leave its derivatives as the last deltas."""
    cdef const Table* given = &b.job.problem.given_deltas
    cdef index task, n_tasks = b.job.plan.whole.score_tasks
    cdef double loss = 0
    cdef Scoring s
    if given.data:
        load_rows(deltas_of(b, last_layer(b)), given, b.rows)
        if not all_finite(deltas_of(b, last_layer(b))):
            b.job.progress.found_bad_input = True
        return 0
    s.block = b
    run_tasks(<Task>not_inlined(<void*>score_task), &s, n_tasks, b.n_threads)
    for task in range(n_tasks):
        loss += s.losses[task]
    return loss
