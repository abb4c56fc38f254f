"""The loss and gradient of a batch of any size.

A batch is cut into rounds, a round into chunks, and a chunk into blocks. Each chunk has a gradient
of its own. The cuts depend on the shape alone, and sums go up a fixed tree, so the result is the
same on any number of threads.
"""

from libc.string cimport memset

from fastnn._kernels.data.table cimport Selection, part_of
from fastnn._kernels.layers.block cimport Block, Destination, Job, Plan, start_block
from fastnn._kernels.passes.network cimport backward, forward, pack_weights
from fastnn._kernels.passes.predict cimport report_logits
from fastnn._kernels.passes.score cimport score_block
from fastnn._kernels.passes.sweep cimport Gradient, join
from fastnn._kernels.passes.threading cimport chunk_rows, threads_for_blocks
from fastnn._kernels.plan.structs cimport RowPlan, ScratchPlan, TensorPlan
from fastnn._kernels.product.moves cimport move_line
from fastnn._kernels.simd.counting cimport ceil_div, even_size, index
from fastnn._kernels.simd.machine cimport atomic_add
from fastnn._kernels.simd.vector cimport LANES, not_inlined, real
from fastnn._kernels.threads.pacer cimport Pacer, out_of_time
from fastnn._kernels.threads.pool cimport Task, run_tasks

cdef struct Round:
    Job* job
    Selection rows
    index position  # of its first row in the batch
    index first_slot  # of its blocks in scratch, where the plan keeps them
    index chunk_rows
    index n_chunks
    Destination to  # the first chunk's; its gradient is NULL for the loss alone
    real* logits  # (batch rows, n_out): go forward only, and fill this. Or NULL


cdef inline real* chunk_gradient(const Round* r, index chunk) noexcept nogil:
    cdef const ScratchPlan* plan = &r.job.plan.scratch
    if chunk == 0:
        return r.to.gradient
    return r.job.progress.scratch + plan.gradients_at + (chunk - 1) * plan.gradient_size


cdef inline double* chunk_losses(const Job* job) noexcept nogil:
    """(n_chunks,)"""
    return <double*>(job.progress.scratch + job.plan.scratch.chunk_losses_at)


cdef inline index* arrivals(const Job* job) noexcept nogil:
    """(n_chunks,): how many parts have reached the join whose second part starts at this chunk."""
    return <index*>(job.progress.scratch + job.plan.scratch.arrivals_at)


cdef inline void add_gradient(const Plan* plan, real* target, const real* source) noexcept nogil:
    cdef const TensorPlan* tensor
    cdef int i
    for i in range(plan.n_tensors):
        tensor = &plan.tensors[i]
        if not tensor.frozen:
            move_line(target + tensor.offset, source + tensor.offset, tensor.size, False, True)


cdef inline void join_chunks(const Round* r, index chunk) noexcept nogil:
    """Sum gradients up a fixed binary tree. The later of two parts to finish joins them.

    The last join would keep every other thread waiting, so it is left to a sweep.
    """
    cdef index span = 1
    while 2 * span < r.n_chunks:
        chunk -= chunk & span
        if chunk + span < r.n_chunks:
            if atomic_add(&arrivals(r.job)[chunk + span], 1) == 0:
                return
            add_gradient(r.job.plan, chunk_gradient(r, chunk), chunk_gradient(r, chunk + span))
        span *= 2


cdef inline real* last_part(const Round* r) noexcept nogil:
    """The gradient that `join_chunks` leaves, or NULL."""
    cdef index span = 1
    while 2 * span < r.n_chunks:
        span *= 2
    return chunk_gradient(r, span) if r.to.gradient and r.n_chunks > 1 else NULL


cdef inline void chunk_task(void* context, index chunk, int thread) noexcept nogil:
    cdef const Round* r = <Round*>context
    cdef const Plan* plan = r.job.plan
    cdef index first = chunk * r.chunk_rows, done = 0
    cdef Selection rows = part_of(r.rows, first, r.chunk_rows)
    cdef index block_rows = even_size(rows.count, plan.rows.block_rows, LANES)
    cdef index slot = r.first_slot + chunk * plan.rows.chunk_blocks
    cdef Destination to = r.to
    cdef double loss = 0
    cdef Block b
    if chunk and to.gradient:
        to = Destination(chunk_gradient(r, chunk), False, False, NULL, 0)
    while done < rows.count:
        start_block(
            &b, r.job, part_of(rows, done, block_rows), r.position + first + done, thread,
            slot if plan.whole.keeps_blocks else thread,
        )
        if r.logits or not plan.whole.keeps_blocks:
            forward(&b)
        if r.logits:
            report_logits(&b, r.logits)
        else:
            loss += score_block(&b)
        if to.gradient:
            backward(&b, &to)
        done += block_rows
        slot += 1
        to.add = True
    chunk_losses(r.job)[chunk] = loss
    if to.gradient:
        join_chunks(r, chunk)


cdef inline double run_batch(
    Job* job, Selection rows, Gradient* gradient, real* logits, Pacer* pacer
) except? -1 nogil:
    """Returns the weighted sum of the rows' losses. Its gradient overwrites `gradient`, if given.

    With `logits`, it only goes forward, and fills them. The plan must then keep its blocks, and the
    next call goes on from them.
    """
    cdef const RowPlan* plan = &job.plan.rows
    cdef double loss = 0
    cdef index chunk
    cdef Round r
    r.job, r.logits, r.position, r.first_slot = job, logits, 0, 0
    r.to = Destination(gradient.sums, False, job.plan.tensors[0].kept_clear, NULL, 0)
    if job.plan.whole.packs_weights:
        pack_weights(job)
    while True:
        r.rows = part_of(rows, r.position, plan.round_rows)
        r.chunk_rows = chunk_rows(job.plan, r.rows.count)
        r.n_chunks = ceil_div(r.rows.count, r.chunk_rows)
        if r.n_chunks > 2:
            memset(arrivals(job), 0, r.n_chunks * sizeof(index))
        run_tasks(<Task>not_inlined(<void*>chunk_task), &r, r.n_chunks, threads_for_blocks(job))
        for chunk in range(r.n_chunks):
            loss += chunk_losses(job)[chunk]
        gradient.unjoined = last_part(&r)
        r.position += r.rows.count
        if r.position == rows.count:
            return loss
        r.first_slot += plan.n_chunks * plan.chunk_blocks
        r.to.add = True
        join(job, gradient)
        out_of_time(pacer, r.rows.count * plan.row_work)
