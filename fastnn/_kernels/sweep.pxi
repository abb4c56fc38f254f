# A pass over all the parameters and their gradient, in slices.

cdef enum:
    SWEEP_SLICE = 16 * KIB

ctypedef double (*RunAction)(
    const Update* u, index first, index count, const real* summed, bint are_weights
) noexcept nogil

cdef struct Gradient:
    real* sums  # NULL when only the loss is wanted
    const real* unjoined  # a part that the next sweep adds to them, or NULL

cdef struct Sweep:
    const Job* job
    Gradient gradient
    RunAction action
    const Update* update
    index slice_size
    double sums[MAX_SLICES]


cdef void sweep_task(void* context, index task, int _thread) noexcept nogil:
    cdef Sweep* s = <Sweep*>context
    cdef const Model* m = s.job.model
    cdef index first = task * s.slice_size, at = first, end
    cdef index stop = min(first + s.slice_size, m.n_params)
    cdef real* gradient = s.gradient.sums
    cdef const Layer* layer = m.layers
    cdef double total = 0
    cdef bint are_weights
    if s.job.n_threads > 1 and s.action == update_run:
        claim(m.params + first, stop - first)
    if s.gradient.unjoined:
        if s.job.n_threads > 1:
            claim(gradient + first, stop - first)
        move_line(gradient + first, s.gradient.unjoined + first, stop - first, False, True)
    while s.action and at < stop:
        while at >= biases_at(layer) + layer.n_out:
            layer += 1
        are_weights = at < biases_at(layer)
        end = min(stop, biases_at(layer) + (0 if are_weights else layer.n_out))
        total += s.action(s.update, at, end - at, gradient + at, are_weights)
        at = end
    if s.action == update_run and s.job.sparse.starts:  # while it is in cache
        memset(gradient + first, 0, (stop - first) * sizeof(real))
    s.sums[task] = total


cdef double sweep(
    const Job* job, Gradient* gradient, RunAction action, const Update* update
) noexcept nogil:
    """Apply an action to every run of weights or biases, and sum what it returns."""
    cdef index task, n_params = job.model.n_params
    cdef index n_tasks = clamp(n_params // (2 * SWEEP_SLICE) * 2, 1, MAX_SLICES)
    cdef double total = 0
    cdef Sweep s
    s.job, s.gradient, s.action, s.update = job, gradient[0], action, update
    s.slice_size = round_up(ceil_div(n_params, n_tasks), LINE)
    n_tasks = ceil_div(n_params, s.slice_size)
    # A small gradient that one thread made is quicker to use where it lies.
    run_tasks(sweep_task, &s, n_tasks, job.n_threads if job.n_chunks > 1 or n_tasks > 4 else 1)
    gradient.unjoined = NULL
    for task in range(n_tasks):
        total += s.sums[task]
    return total


cdef inline void join(const Job* job, Gradient* gradient) noexcept nogil:
    if gradient.unjoined:
        sweep(job, gradient, NULL, NULL)
