# The loss of one block, and its derivatives by the logits.

cdef enum:
    SCORE_SLICE = 16 * KIB  # of logits, from which another thread can help
    MAX_SCORE_SLICES = 16

cdef struct Scoring:
    const Block* block
    index slice_rows
    double losses[MAX_SCORE_SLICES]


cdef inline void load_targets(const Block* b, Matrix targets, index first) noexcept nogil:
    cdef const Job* job = b.job
    cdef const real* labels = b.scratch + job.labels_at + first
    cdef index i, n_classes = targets.cols if job.model.link == softmax_link else 2
    cdef vec kept
    if job.labelled:
        clear_scratch(targets)
        for i in range(targets.rows):
            if 0 <= labels[i] < targets.cols:  # a callback can change them after they were checked
                element(targets, i, <index>labels[i])[0] = 1
    else:
        load_rows(targets, &job.targets, part_of(b.rows, first, targets.rows))
    if job.smoothing:
        for i from 0 <= i < extent(targets) by LANES:
            kept = load(targets.data + i) * splat(1 - job.smoothing)
            store(targets.data + i, kept + splat(job.smoothing / n_classes))


cdef double score_rows(const Block* b, index first, index count) noexcept nogil:
    cdef const Model* m = b.job.model
    cdef Matrix targets = row_range(deltas_of(b, m.depth), first, count)
    cdef Outputs o = Outputs(
        row_range(values_of(b, m.depth), first, count), targets.data, m.loss_parameters,
        targets.cols,
    )
    load_targets(b, targets, first)
    m.loss(&o)
    cdef Matrix losses = col_range(o.logits, 0, o.n_losses)
    if b.job.weights.data:
        weigh_rows(losses, b.scratch + b.job.row_weights_at + first)
        weigh_rows(targets, b.scratch + b.job.row_weights_at + first)
    return sum_losses(losses)


cdef void score_slice(void* context, index task, int _thread) noexcept nogil:
    cdef Scoring* s = <Scoring*>context
    cdef const Block* b = s.block
    cdef index row, first = task * s.slice_rows, stop = min(first + s.slice_rows, b.rows.count)
    cdef index few = ceil_div(8 * KIB, b.job.levels[b.job.model.depth].width)  # stay in cache
    cdef double loss = 0
    for row from first <= row < stop by few:
        loss += score_rows(b, row, min(few, stop - row))
    s.losses[task] = loss


cdef inline double score_block(const Block* b) noexcept nogil:
    """Return the weighted sum of the rows' losses, and leave its derivatives as the last deltas."""
    cdef const Job* job = b.job
    cdef const Level* level = &job.levels[job.model.depth]
    cdef index task, n_tasks = b.rows.count * level.width // (2 * SCORE_SLICE) * 2
    cdef double loss = 0
    cdef Scoring s
    if job.labelled:
        load_column(b.scratch + job.labels_at, &job.targets, b.rows)
    if job.weights.data:
        load_column(b.scratch + job.row_weights_at, &job.weights, b.rows)
    if n_tasks == 0 or not level.by_rows:
        return score_rows(b, 0, b.rows.count)
    s.block, s.slice_rows = b, ceil_div(b.rows.count, min(n_tasks, <index>MAX_SCORE_SLICES))
    n_tasks = ceil_div(b.rows.count, s.slice_rows)
    run_tasks(score_slice, &s, n_tasks, b.n_threads)
    for task in range(n_tasks):
        loss += s.losses[task]
    return loss
