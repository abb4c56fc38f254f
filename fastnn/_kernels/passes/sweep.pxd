"""A pass over all the parameters and their gradient."""

from libc.string cimport memset

from fastnn._kernels.layers.block cimport Job, Plan, task_sums
from fastnn._kernels.plan.structs cimport PassPlan, TensorPlan
from fastnn._kernels.product.matrix cimport shifted
from fastnn._kernels.product.moves cimport claim, move_line
from fastnn._kernels.simd.counting cimport Span, index, nth_part
from fastnn._kernels.simd.vector cimport LINE, not_inlined, real
from fastnn._kernels.threads.pool cimport Task, run_tasks
from fastnn._kernels.updates.rules cimport Update, add_penalty, apply_update, squared_gradient

cdef struct Gradient:
    real* sums  # (n_params,), or NULL when only the loss is wanted
    const real* unjoined  # (n_params,): a part that the next sweep adds to them, or NULL

cdef enum Action:
    JOIN  # only that
    PENALIZE
    MEASURE  # the squared norm, for clipping
    UPDATE

cdef struct Sweep:
    const Job* job
    Gradient gradient
    Action action
    const Update* update


cdef inline double act_on_run(
    const Sweep* s, const TensorPlan* tensor, index first, index count
) noexcept nogil:
    cdef real* summed = shifted(s.gradient.sums, first)
    cdef double result
    if tensor.frozen:  # its penalty still counts in the objective
        if s.action == JOIN or s.action == MEASURE or s.update.penalty == 0:
            return 0
        return add_penalty(s.update, first, count, NULL, tensor.penalized)
    if s.gradient.unjoined:
        if s.job.progress.n_threads > 1:
            claim(summed, count)
        move_line(summed, s.gradient.unjoined + first, count, False, True)
    if s.action == JOIN:
        return 0
    if s.action == PENALIZE:
        return add_penalty(s.update, first, count, summed, tensor.penalized)
    if s.action == MEASURE:
        return squared_gradient(s.update, first, count, summed, tensor.penalized)
    if s.job.progress.n_threads > 1:
        claim(s.update.params + first, count)
    result = apply_update(s.update, first, count, summed, tensor.penalized)
    if tensor.kept_clear:  # while it is in cache
        memset(summed, 0, count * sizeof(real))
    return result


cdef inline void sweep_task(void* context, index task, int _thread) noexcept nogil:
    cdef const Sweep* s = <Sweep*>context
    cdef const Plan* plan = s.job.plan
    cdef Span share = nth_part(plan.whole.n_params, plan.whole.sweep_tasks, task, LINE)
    cdef const TensorPlan* tensor
    cdef index first, stop
    cdef double total = 0
    cdef int i
    for i in range(plan.n_tensors):
        tensor = &plan.tensors[i]
        first = max(share.first, tensor.offset)
        stop = min(share.first + share.count, tensor.offset + tensor.size)
        if first < stop:
            total += act_on_run(s, tensor, first, stop - first)
    task_sums(s.job)[task] = total


cdef inline double sweep(
    const Job* job, Gradient* gradient, Action action, const Update* update
) noexcept nogil:
    """Returns the sum of what the action does, over every run of parameters."""
    cdef const PassPlan* plan = &job.plan.whole
    cdef Sweep s = Sweep(job, gradient[0], action, update)
    cdef double total = 0
    cdef index task
    run_tasks(
        <Task>not_inlined(<void*>sweep_task), &s, plan.sweep_tasks,
        job.progress.n_threads if plan.shares_sweep else 1,
    )
    gradient.unjoined = NULL
    for task in range(plan.sweep_tasks):
        total += task_sums(job)[task]
    return total


cdef inline void join(const Job* job, Gradient* gradient) noexcept nogil:
    if gradient.unjoined:
        sweep(job, gradient, JOIN, NULL)
