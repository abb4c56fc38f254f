"""The passes that give a result for each row. A `Report` says what that result is."""

from fastnn._kernels.data.table cimport Selection, part_of
from fastnn._kernels.layers.block cimport Block, Job, last_layer, outputs_of, plan_of, start_block
from fastnn._kernels.losses.formulas cimport Link
from fastnn._kernels.passes.network cimport forward, pack_weights
from fastnn._kernels.passes.threading cimport chunk_rows, threads_for_blocks
from fastnn._kernels.plan.structs cimport RowPlan
from fastnn._kernels.product.matrix cimport Matrix, dense_matrix, row_range
from fastnn._kernels.product.moves cimport copy_matrix
from fastnn._kernels.simd.counting cimport Span, ceil_div, even_size, index, nth_part
from fastnn._kernels.simd.vector cimport LANES, real
from fastnn._kernels.threads.pacer cimport Pacer, out_of_time
from fastnn._kernels.threads.pool cimport run_tasks

ctypedef void (*Report)(Block* b, void* results) noexcept nogil

cdef struct RowPass:
    Job* job
    Report report
    void* results
    bint in_place  # the results are the logits, and the last layer writes them itself
    Selection rows
    index block_rows

cdef struct Writing:
    Block* block
    Link link
    real* outputs  # (all rows, n_out)
    index n_tasks


cdef inline void block_task(void* context, index task, int thread) noexcept nogil:
    cdef const RowPass* p = <RowPass*>context
    cdef Selection rows = part_of(p.rows, task * p.block_rows, p.block_rows)
    cdef Block b
    start_block(&b, p.job, rows, rows.first, thread, thread)
    if p.in_place:
        b.logits = <real*>p.results + rows.first * plan_of(&b, last_layer(&b)).n_out
    forward(&b)
    if not p.in_place:
        p.report(&b, p.results)


cdef inline int run_rows(RowPass* p, Pacer* pacer) except -1 nogil:
    cdef Job* job = p.job
    cdef const RowPlan* plan = &job.plan.rows
    cdef index first = 0, n_rows = job.problem.inputs.rows
    if job.plan.whole.packs_weights:
        pack_weights(job)
    while first < n_rows and not job.progress.found_bad_input:
        p.rows = Selection(NULL, first, min(plan.round_rows, n_rows - first))
        p.block_rows = even_size(chunk_rows(job.plan, p.rows.count), plan.block_rows, LANES)
        run_tasks(block_task, p, ceil_div(p.rows.count, p.block_rows), threads_for_blocks(job))
        out_of_time(pacer, p.rows.count * plan.row_work)
        first += p.rows.count
    return 0


cdef inline void write_task(void* context, index task, int _thread) noexcept nogil:
    cdef const Writing* w = <Writing*>context
    cdef const Block* b = w.block
    cdef Matrix logits = outputs_of(b, last_layer(b)), part
    cdef Matrix outputs = dense_matrix(
        w.outputs + b.position * logits.cols, logits.rows, logits.cols
    )
    cdef Span rows = nth_part(logits.rows, w.n_tasks, task, 1)
    cdef index row, stop = rows.first + rows.count, step = b.job.plan.whole.score_rows
    for row from rows.first <= row < stop by step:
        part = row_range(logits, row, min(step, stop - row))
        if w.link:
            w.link(part)
        copy_matrix(row_range(outputs, row, part.rows), part)


cdef inline void write_outputs(Block* b, Link link, real* outputs) noexcept nogil:
    cdef index n_tasks = b.job.plan.whole.score_tasks if b.n_threads > 1 else 1
    cdef Writing writing = Writing(b, link, outputs, n_tasks)
    run_tasks(write_task, &writing, n_tasks, b.n_threads)


cdef inline void report_logits(Block* b, void* array) noexcept nogil:
    write_outputs(b, NULL, <real*>array)


cdef inline void report_outputs(Block* b, void* array) noexcept nogil:
    write_outputs(b, b.job.problem.link, <real*>array)


cdef inline void report_layers(Block* b, void* addresses) noexcept nogil:
    """`addresses` has an array for each number of layer. Its last layer gives its values."""
    cdef real** arrays = <real**>addresses
    cdef Matrix values
    cdef int layer, number
    for layer in range(last_layer(b)):
        number, values = plan_of(b, layer).number, outputs_of(b, layer)
        if plan_of(b, layer + 1).number != number:
            copy_matrix(
                dense_matrix(arrays[number] + b.position * values.cols, values.rows, values.cols),
                values,
            )
    report_outputs(b, arrays[plan_of(b, last_layer(b)).number])
