# Whole epochs of gradient descent: gather, pass and update, without Python.

ctypedef double (*RunAction)(
    const Update* u, index first, index count, const real* summed, bint are_weights
) noexcept nogil

cdef struct Descent:
    Job* job
    Trial* trials
    Update update
    real* gradient  # NULL when each slice is applied as it is made
    const index* order
    index* shuffled  # the same, if it is to be drawn anew for each epoch
    index batch_size
    double mean_weight
    double penalty
    bint penalty_per_batch
    double weight_decay
    double clip_norm

cdef struct Sweep:
    const Descent* descent
    RunAction action
    index slice_size
    double sums[MAX_SLICES]


cdef void sweep_task(void* context, index task, int _thread) noexcept nogil:
    cdef Sweep* s = <Sweep*>context
    cdef const Model* m = s.descent.job.model
    cdef index first = task * s.slice_size, at = first, end
    cdef index stop = min(first + s.slice_size, m.n_params)
    cdef const Layer* layer = m.layers
    cdef double total = 0
    cdef bint are_weights
    while at < stop:
        while at >= biases_at(layer) + layer.n_out:
            layer += 1
        are_weights = at < biases_at(layer)
        end = min(stop, biases_at(layer) + (0 if are_weights else layer.n_out))
        total += s.action(&s.descent.update, at, end - at, s.descent.gradient + at, are_weights)
        at = end
    if s.action == update_run and s.descent.job.sparse.starts:  # while it is in cache
        memset(s.descent.gradient + first, 0, (stop - first) * sizeof(real))
    s.sums[task] = total


cdef inline double sweep(const Descent* d, RunAction action) noexcept nogil:
    """Apply an action to every run of weights or biases, and sum what it returns."""
    cdef index task, n_params = d.job.model.n_params
    cdef index n_tasks = min(max(n_params // (64 * KIB), 1), <index>MAX_SLICES)
    cdef double total = 0
    cdef Sweep s
    s.descent, s.action, s.slice_size = d, action, round_up(ceil_div(n_params, n_tasks), LINE)
    n_tasks = ceil_div(n_params, s.slice_size)
    run_tasks(sweep_task, &s, n_tasks, d.job.n_threads)
    for task in range(n_tasks):
        total += s.sums[task]
    return total


cdef inline bint can_fuse(const Descent* d) noexcept nogil:
    cdef const Job* job = d.job
    return (
        job.model.n_params >= FUSED_NETWORK and d.batch_size <= job.block_rows
        and job.n_chunks == 1 and not d.clip_norm and not job.sparse.starts
    )


cdef int take_step(
    Descent* d, Selection batch, double rate, double* objective, Pacer* pacer
) except -1 nogil:
    """One update. `objective` gets the batch's estimate from before it, or NaN on divergence."""
    cdef Update* u = &d.update
    cdef double loss = 0, squares, norm, count = d.job.step + 1
    cdef double penalty = d.penalty / batch.count if d.penalty_per_batch else d.penalty
    cdef Block b
    u.scale, u.penalty = 1 / (batch.count * d.mean_weight), penalty
    u.rate, u.shrink = rate, 1 - rate * d.weight_decay
    if u.method == ADAM:
        u.rate *= sqrt(1 - pow(u.beta2, count)) / (1 - pow(u.momentum, count))

    if d.gradient:
        sum_batch(d.job, batch, &loss, d.gradient, d.job.sparse.starts != NULL, pacer)
    else:
        start_block(&b, d.job, batch, 0, 0)
        forward(&b)
        loss = score_block(&b)
    loss *= u.scale
    norm = sqrt(sweep(d, squared_gradient)) if d.clip_norm else 0
    if not isfinite(loss + norm):
        objective[0] = NAN
        return 0
    if norm > d.clip_norm:
        u.scale *= d.clip_norm / norm
        u.penalty *= d.clip_norm / norm
    squares = sweep(d, update_run) if d.gradient else backward(&b, Destination(NULL, False, u))
    d.job.step += 1
    objective[0] = loss + 0.5 * penalty * squares
    return 0


cdef int run_epoch(Descent* d, double rate, double* mean_loss, Pacer* pacer) except -1 nogil:
    """Returns whether to go on: not after divergence, nor past the deadline."""
    cdef Selection rows = Selection(d.order, 0, d.job.inputs.rows), batch
    cdef index done = 0
    cdef double total = 0, objective
    cdef bint going = True
    cdef Lap lap
    if d.shuffled:
        shuffle(d.shuffled, rows.count, d.job.seed, d.job.step)
    while going and done < rows.count:
        batch = part_of(rows, done, d.batch_size)
        lap = start_lap(d.job, d.trials, batch.count)
        take_step(d, batch, rate, &objective, pacer)
        end_lap(d.job, lap)
        total += objective * batch.count
        done += batch.count
        going = isfinite(total) and not out_of_time(pacer, lap.work + 10000)
    mean_loss[0] = total / done
    return going
