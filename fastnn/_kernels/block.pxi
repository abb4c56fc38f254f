# A block of rows: views of its scratch, and the loading of its inputs and targets.

cdef inline void start_block(
    Block* b, Job* job, Selection rows, index position, int thread
) noexcept nogil:
    b.job, b.rows, b.position, b.thread = job, rows, position, thread
    b.n_threads = job.n_threads if job.shares_layers else 1
    b.scratch = job.blocks + thread * job.block_size
    b.inputs, b.logits = level_matrix(b, 0, job.levels[0].values_at), NULL


cdef inline Matrix level_matrix(const Block* b, int level, index at) noexcept nogil:
    cdef const Level* shape = &b.job.levels[level]
    return scratch_matrix(b.scratch + at, b.rows.count, shape.width, shape.by_rows)


cdef inline Matrix values_of(const Block* b, int level) noexcept nogil:
    return level_matrix(b, level, b.job.levels[level].values_at) if level else b.inputs


cdef inline Matrix deltas_of(const Block* b, int level) noexcept nogil:
    return level_matrix(b, level, b.job.deltas_at[level & 1])


cdef inline real* slopes_of(const Block* b, int level) noexcept nogil:
    cdef index at = b.job.levels[level].slopes_at
    return b.scratch + at if at else NULL


cdef inline real* pack_of(const Block* b, int thread) noexcept nogil:
    """The packing buffer of the block's `thread`-th thread."""
    return b.job.threads + (b.thread + thread) * b.job.thread_size


cdef inline real* spare_of(const Block* b, int thread) noexcept nogil:
    """A thread's room for partial sums, or for two gradient slices."""
    return pack_of(b, thread) + PACK_SIZE


cdef inline Matrix weights_of(const Model* m, int layer) noexcept nogil:
    cdef const Layer* shape = &m.layers[layer]
    return Matrix(
        m.params + shape.offset, shape.n_in, shape.n_out, shape.n_out, 1, m.params + m.n_params
    )


cdef inline index slice_size(const Block* b, index length, index work) noexcept nogil:
    """Cut work whose result does not depend on the cut into a share for each thread."""
    cdef index count
    if b.n_threads == 1 or work < 2 * TASK_WORK:
        return length
    count = min(<index>b.n_threads, work // TASK_WORK)
    return round_up(ceil_div(length, count), LINE)


cdef inline bint usable_in_place(const Block* b) noexcept nogil:
    cdef const Table* x = &b.job.inputs
    return (
        holds_reals(x) and not b.rows.order and b.job.levels[0].by_rows
        and x.col_stride == sizeof(real) and x.row_stride >= x.cols * x.col_stride
        and (x.row_stride % 512 != 0 or b.job.purpose == PREDICTION)  # see padded_length
    )


cdef struct Loading:
    Block* block
    index slice_cols


cdef inline void check_inputs(const Block* b, Matrix inputs) noexcept nogil:
    if b.job.check_inputs and not all_finite(inputs):
        b.job.found_bad_input = True


cdef inline void load_columns(const Block* b, index first, index count) noexcept nogil:
    cdef Matrix inputs = col_range(b.inputs, first, count)
    cdef Table columns = column_range(&b.job.inputs, first, count)
    load_rows(inputs, &columns, b.rows)
    check_inputs(b, inputs)


cdef void load_slice(void* context, index task, int _thread) noexcept nogil:
    cdef const Loading* loading = <Loading*>context
    load_columns(loading.block, task * loading.slice_cols, loading.slice_cols)


cdef inline void load_inputs(Block* b) noexcept nogil:
    """Threads take columns, which are those of the weights that they will use."""
    cdef index cols = b.inputs.cols
    cdef Loading loading = Loading(b, slice_size(b, cols, 32 * MAC_WORK * b.rows.count * cols))
    if b.job.sparse.starts or b.job.inputs_kept:
        return
    if usable_in_place(b):
        b.inputs = view_rows(&b.job.inputs, b.rows)
        return
    if loading.slice_cols >= cols:
        load_columns(b, 0, cols)
    else:
        run_tasks(load_slice, &loading, ceil_div(cols, loading.slice_cols), b.n_threads)
    if b.rows.count == b.job.inputs.rows and not b.rows.order:
        b.job.inputs_kept = True
