# The loss and gradient of a batch of any size. Chunks are cut by the batch's shape and summed in
# order, so the result is the same on any number of threads.

cdef struct Round:
    Job* job
    Selection rows
    index position  # of its first row in the batch
    index chunk_rows
    index n_chunks
    real* gradient  # NULL for the loss alone
    bint add
    double losses[MAX_CHUNKS]
    index arrivals[MAX_CHUNKS]  # at the join whose second part starts with this chunk


cdef inline real* chunk_gradient(const Round* r, index chunk) noexcept nogil:
    return r.job.gradients + (chunk - 1) * gradient_size(r.job.model) if chunk else r.gradient


cdef inline void join_chunks(Round* r, index chunk) noexcept nogil:
    """Sum gradients up a fixed binary tree. The later of two parts to finish joins them.

    The last join would keep every other thread waiting, so it is left to a sweep.
    """
    cdef index span = 1
    while 2 * span < r.n_chunks:
        chunk -= chunk & span
        if chunk + span < r.n_chunks:
            if atomic_add(&r.arrivals[chunk + span], 1) == 0:
                return
            move_line(
                chunk_gradient(r, chunk), chunk_gradient(r, chunk + span), r.job.model.n_params,
                False, True,
            )
        span *= 2


cdef inline real* last_part(const Round* r) noexcept nogil:
    cdef index span = 1
    while 2 * span < r.n_chunks:
        span *= 2
    return chunk_gradient(r, span) if r.gradient and r.n_chunks > 1 else NULL


cdef void chunk_task(void* context, index chunk, int thread) noexcept nogil:
    cdef Round* r = <Round*>context
    cdef index first = chunk * r.chunk_rows, done = 0
    cdef Selection rows = part_of(r.rows, first, r.chunk_rows)
    cdef index block_rows = even_size(rows.count, r.job.block_rows, LANES)
    cdef Destination to = Destination(chunk_gradient(r, chunk), r.add and chunk == 0, NULL)
    cdef double loss = 0
    cdef Block b
    while done < rows.count:
        start_block(&b, r.job, part_of(rows, done, block_rows), r.position + first + done, thread)
        forward(&b)
        loss += score_block(&b)
        if r.gradient:
            backward(&b, to)
        done, to.add = done + block_rows, True
    r.losses[chunk] = loss
    if r.gradient:
        join_chunks(r, chunk)


cdef int sum_batch(
    Job* job, Selection rows, double* loss, Gradient* gradient, bint add, Pacer* pacer
) except -1 nogil:
    """Add the rows' weighted losses to `loss`. Put or add their gradient in `gradient`."""
    cdef index chunk
    cdef Round r
    r.job, r.gradient, r.add, r.position = job, gradient.sums, add, 0
    while r.position < rows.count:
        r.rows = part_of(rows, r.position, job.round_rows)
        r.chunk_rows = chunk_rows(job, r.rows.count)
        r.n_chunks = ceil_div(r.rows.count, r.chunk_rows)
        memset(r.arrivals, 0, sizeof(r.arrivals))
        run_tasks(chunk_task, &r, r.n_chunks, blocks_at_once(job))
        for chunk in range(r.n_chunks):
            loss[0] += r.losses[chunk]
        r.position, r.add, gradient.unjoined = r.position + r.rows.count, True, last_part(&r)
        if r.position < rows.count:
            join(job, gradient)
            out_of_time(pacer, r.rows.count * job.row_work)
    return 0


cdef double penalize(const Model* m, real* gradient, real scale, real penalty) noexcept nogil:
    """Turn a sum over rows, if given, into the objective's gradient. Returns sum(W**2)."""
    cdef const Layer* layer
    cdef doubles squares = no_doubles()
    cdef vec weights
    cdef index i
    for layer in m.layers[:m.depth]:
        for i from layer.offset <= i < biases_at(layer) by LANES:
            weights = load_first(m.params + i, min(<index>LANES, biases_at(layer) - i))
            squares = add_as_doubles(squares, weights * weights)
        if gradient:
            for i in range(layer.offset, biases_at(layer)):
                gradient[i] = scale * gradient[i] + penalty * m.params[i]
            for i in range(biases_at(layer), biases_at(layer) + layer.n_out):
                gradient[i] *= scale
    return sum_doubles(squares)
