# Whole epochs of gradient descent: gather, pass and update, without Python.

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
    cdef Gradient gradient = Gradient(d.gradient, NULL)
    cdef Block b
    u.scale, u.penalty = 1 / (batch.count * d.mean_weight), penalty
    u.rate, u.shrink = rate, 1 - rate * d.weight_decay
    if u.method == ADAM:
        u.rate *= sqrt(1 - pow(u.beta2, count)) / (1 - pow(u.momentum, count))

    if d.gradient:
        sum_batch(d.job, batch, &loss, &gradient, d.job.sparse.starts != NULL, pacer)
    else:
        start_block(&b, d.job, batch, 0, 0)
        forward(&b)
        loss = score_block(&b)
    loss *= u.scale
    norm = sqrt(sweep(d.job, &gradient, squared_gradient, u)) if d.clip_norm else 0
    if not isfinite(loss + norm):
        objective[0] = NAN
        return 0
    if norm > d.clip_norm:
        u.scale *= d.clip_norm / norm
        u.penalty *= d.clip_norm / norm
    if d.gradient:
        squares = sweep(d.job, &gradient, update_run, u)
    else:
        squares = backward(&b, Destination(NULL, False, u))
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
