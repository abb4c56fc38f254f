# The forward pass of one block: affine map and activation together, layer by layer.

cdef struct Stage:  # one layer's product, to be cut along its vectors
    const Block* block
    int layer
    Product product
    index slice_cols
    bint dotted


cdef inline void cut_stage(Stage* stage) noexcept nogil:
    cdef const Product* p = &stage.product
    cdef index work = max(p.c.rows, 4) * p.c.cols * (p.b.rows + 16) * MAC_WORK
    cdef bint holds_rows = p.c.col_step == 1
    run_along_memory(&stage.product)
    stage.slice_cols = slice_size(stage.block, p.c.cols, work)
    if holds_rows:
        stage.product.skips = skipping_share(p.a, stage.slice_cols) < 1


cdef inline void run_stage(Stage* stage, Task task) noexcept nogil:
    cdef const Product* p = &stage.product
    if stage.slice_cols >= p.c.cols:
        task(stage, 0, 0)
    else:
        run_tasks(task, stage, ceil_div(p.c.cols, stage.slice_cols), stage.block.n_threads)


cdef inline Product* stage_slice(Stage* stage, index task, Product* part) noexcept nogil:
    """A task's share of the product: `part`, filled in, unless it is the whole."""
    if stage.slice_cols >= stage.product.c.cols:
        return &stage.product
    part[0] = stage.product
    keep_columns(part, task * stage.slice_cols, stage.slice_cols)
    return part


cdef inline void activate_slice(
    const Block* b, int layer, Matrix lines, index first
) noexcept nogil:
    """Activate, and drop from, the part of a layer's outputs that starts `first` into each line."""
    cdef const Job* job = b.job
    cdef const Level* level = &job.levels[layer + 1]
    cdef real* slopes = slopes_of(b, layer + 1)
    cdef uint32_t width = level.width, per_lane = 1 if level.by_rows else width
    cdef Activation activation = job.model.layers[layer].activation
    if slopes:
        slopes += first
    elif activation == identity_units:
        return
    activate(activation, lines, slopes)
    if drops(job, layer):
        drop_units(
            lines, slopes, job.dropout[layer],
            random_key(job.seed, job.step, layer) + b.position * width + first * per_lane,
            width if level.by_rows else 1, per_lane,
        )


cdef void forward_slice(void* context, index task, int thread) noexcept nogil:
    cdef Stage* stage = <Stage*>context
    cdef Product part
    cdef Product* p = stage_slice(stage, task, &part)
    cdef Matrix outputs = p.c
    if p == &part and outputs.rows <= UNPACKED_ROWS and p.b.rows > STREAM_DEPTH:
        # Partial sums stay apart, or each core's prefetcher keeps taking its neighbour's.
        if outputs.rows * padded_length(outputs.cols) <= stage.block.job.thread_size - PACK_SIZE:
            p.c = scratch_matrix(spare_of(stage.block, thread), outputs.rows, outputs.cols, True)
    multiply(p, pack_of(stage.block, thread))
    if p.c.data != outputs.data:
        copy_matrix(outputs, p.c)
    if p.finish != RECTIFY:
        activate_slice(stage.block, stage.layer, outputs, task * stage.slice_cols)


cdef void dotted_slice(void* context, index task, int _thread) noexcept nogil:
    cdef Stage* stage = <Stage*>context
    cdef Product part
    cdef Product* p = stage_slice(stage, task, &part)
    cdef index unit, row
    for unit in range(p.c.rows):
        for row from 0 <= row < p.c.cols by LANES:
            store(element(p.c, unit, row), splat(p.bias[unit]))
    multiply_by_dots(p)
    activate_slice(stage.block, stage.layer, p.c, task * stage.slice_cols)


cdef void half_slice(void* context, index task, int thread) noexcept nogil:
    """The product over one half of the inputs. The second half's goes where the deltas will."""
    cdef const Stage* stage = <Stage*>context
    cdef const Block* b = stage.block
    cdef Product p = stage.product
    cdef index per_half = ceil_div(p.c.cols, stage.slice_cols)
    cdef index first = 0, count = b.job.levels[stage.layer + 1].halves_at
    p.finish = STORE
    if task >= per_half:
        first, count = count, p.b.rows - count
        p.c, p.start = deltas_of(b, stage.layer + 1), FROM_ZERO
    p.a, p.b = col_range(p.a, first, count), row_range(p.b, first, count)
    keep_columns(&p, task % per_half * stage.slice_cols, stage.slice_cols)
    multiply(&p, pack_of(b, thread))


cdef void join_halves(void* context, index task, int _thread) noexcept nogil:
    cdef const Stage* stage = <Stage*>context
    cdef index first = task * stage.slice_cols
    cdef Matrix values = col_range(stage.product.c, first, stage.slice_cols)
    add_matrix(values, col_range(deltas_of(stage.block, stage.layer + 1), first, values.cols))
    activate_slice(stage.block, stage.layer, values, first)


cdef inline void forward_in_halves(Stage* stage) noexcept nogil:
    cdef index cols = stage.product.c.cols
    cdef int n_threads = stage.block.n_threads
    stage.slice_cols = round_up(ceil_div(cols, ceil_div(n_threads, 2)), MAX_WIDTH * LANES)
    stage.product.skips = skipping_share(stage.product.a, min(cols, stage.slice_cols)) < 1
    run_tasks(half_slice, stage, 2 * ceil_div(cols, stage.slice_cols), n_threads)
    stage.slice_cols = round_up(ceil_div(cols, n_threads), LINE)
    run_tasks(join_halves, stage, ceil_div(cols, stage.slice_cols), n_threads)


cdef inline void forward_layer(const Block* b, int layer) noexcept nogil:
    cdef const Model* m = b.job.model
    cdef const Level* level = &b.job.levels[layer + 1]
    cdef Matrix outputs = values_of(b, layer + 1)
    cdef bint rectify = m.layers[layer].activation == relu_units and not drops(b.job, layer)
    cdef Stage stage
    cdef Product* p = &stage.product
    stage.block, stage.layer = b, layer
    if b.logits and layer == m.depth - 1:
        outputs = dense_matrix(b.logits, outputs.rows, outputs.cols)
    set_product(
        p, outputs, values_of(b, layer), weights_of(m, layer), RECTIFY if rectify else STORE
    )
    p.start, p.bias = FROM_COLUMN_BIAS, m.params + biases_at(&m.layers[layer])
    if layer == 0 and b.job.sparse.starts:
        sparse_affine(outputs, &b.job.sparse, b.rows, p.b, p.bias)
        activate_slice(b, 0, outputs, 0)
    elif level.halves_at:
        forward_in_halves(&stage)
    elif level.dotted:
        p.b = scratch_matrix(b.scratch + b.job.deltas_at[0], p.b.rows, p.b.cols, False)
        copy_matrix(p.b, weights_of(m, layer))
        p.finish = ADD_TO_C
        cut_stage(&stage)
        run_stage(&stage, dotted_slice)
    else:
        cut_stage(&stage)
        run_stage(&stage, forward_slice)


cdef void forward(Block* b) noexcept nogil:
    """Fill every level, the last with the logits."""
    cdef int layer
    load_inputs(b)
    for layer in range(b.job.model.depth):
        forward_layer(b, layer)
        if layer == 0 and b.inputs.end:  # read in place, and by now in cache
            check_inputs(b, b.inputs)
