# The loss and gradient of a batch of any size. Chunks are cut by the batch's shape and summed in
# order, so the result is the same on any number of threads.

cdef struct Round:
    Job* job
    Selection rows
    index position  # of its first row in the batch
    index chunk_rows
    real* gradient  # NULL for the loss alone
    double losses[MAX_CHUNKS]


cdef inline real* chunk_gradient(const Job* job, index chunk) noexcept nogil:
    return job.gradients + chunk * gradient_size(job.model)


cdef void chunk_task(void* context, index chunk, int thread) noexcept nogil:
    cdef Round* r = <Round*>context
    cdef index first = chunk * r.chunk_rows, done = 0
    cdef Selection rows = part_of(r.rows, first, r.chunk_rows)
    cdef index block_rows = even_size(rows.count, r.job.block_rows, LANES)
    cdef real* gradient = r.gradient
    cdef double loss = 0
    cdef Block b
    if gradient and r.job.n_chunks > 1:
        gradient = chunk_gradient(r.job, chunk)
        memset(gradient, 0, r.job.model.n_params * sizeof(real))
    while done < rows.count:
        b = new_block(r.job, part_of(rows, done, block_rows), r.position + first + done, thread)
        forward(&b)
        loss += score_block(&b)
        if gradient:
            backward(&b, gradient, NULL)
        done += block_rows
    r.losses[chunk] = loss


cdef int add_batch(
    Job* job, Selection rows, double* loss, real* gradient, Pacer* pacer
) except -1 nogil:
    """Add the rows' weighted losses to `loss`, and their gradients to `gradient`, if given."""
    cdef index chunk, n_chunks
    cdef Round r
    r.job, r.gradient, r.position = job, gradient, 0
    while r.position < rows.count:
        r.rows = part_of(rows, r.position, job.round_rows)
        r.chunk_rows = round_up(ceil_div(r.rows.count, job.n_chunks), LANES)
        n_chunks = ceil_div(r.rows.count, r.chunk_rows)
        run_tasks(chunk_task, &r, n_chunks, job.n_threads)
        for chunk in range(n_chunks):
            loss[0] += r.losses[chunk]
            if gradient and job.n_chunks > 1:
                move_line(gradient, chunk_gradient(job, chunk), job.model.n_params, False, True)
        r.position += r.rows.count
        if r.position < rows.count:
            out_of_time(pacer, r.rows.count * job.row_work)
    return 0


cdef double penalize(const Model* m, real* gradient, real scale, real penalty) noexcept nogil:
    """Turn a sum over rows, if given, into the objective's gradient. Returns sum(W**2)."""
    cdef const Layer* layer
    cdef double[LANES] squares
    cdef real[LANES] weights
    cdef double total = 0
    cdef index i, lane
    for lane in range(LANES):
        squares[lane] = 0
    for layer in m.layers[:m.depth]:
        for i from layer.offset <= i < biases_at(layer) by LANES:
            store(weights, load_first(m.params + i, min(<index>LANES, biases_at(layer) - i)))
            for lane in range(LANES):
                squares[lane] += <double>weights[lane] * weights[lane]
        if gradient:
            for i in range(layer.offset, biases_at(layer)):
                gradient[i] = scale * gradient[i] + penalty * m.params[i]
            for i in range(biases_at(layer), biases_at(layer) + layer.n_out):
                gradient[i] *= scale
    for lane in range(LANES):
        total += squares[lane]
    return total
