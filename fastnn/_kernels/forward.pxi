# The forward pass of one block: affine map and activation together, layer by layer.

cdef struct Stage:  # one layer's product, to be cut along its vectors
    const Block* block
    int layer
    Product product
    index slice_cols


cdef inline void run_stage(const Block* b, int layer, Product p, Task task) noexcept nogil:
    cdef index work = max(p.c.rows, 4) * p.c.cols * (p.b.rows + 16) * MAC_WORK
    cdef Stage stage
    run_along_memory(&p)
    stage = Stage(b, layer, p, slice_size(b, p.c.cols, work))
    if stage.slice_cols >= p.c.cols:
        task(&stage, 0, 0)
    else:
        run_tasks(task, &stage, ceil_div(p.c.cols, stage.slice_cols), b.n_threads)


cdef inline Product stage_slice(const Stage* stage, index task) noexcept nogil:
    cdef Product p = stage.product
    keep_columns(&p, task * stage.slice_cols, stage.slice_cols)
    return p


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
    cdef const Stage* stage = <Stage*>context
    cdef Product p = stage_slice(stage, task)
    multiply(&p, pack_of(stage.block, thread))
    if p.finish != RECTIFY:
        activate_slice(stage.block, stage.layer, p.c, task * stage.slice_cols)


cdef void forward(Block* b) noexcept nogil:
    """Fill every level, the last with the logits."""
    cdef const Model* m = b.job.model
    cdef const real* bias
    cdef Matrix outputs
    cdef bint rectify
    cdef int layer
    load_inputs(b)
    for layer in range(m.depth):
        outputs, bias = values_of(b, layer + 1), m.params + biases_at(&m.layers[layer])
        if layer == 0 and b.job.sparse.starts:
            sparse_affine(outputs, &b.job.sparse, b.rows, weights_of(m, 0), bias)
            activate_slice(b, 0, outputs, 0)
            continue
        rectify = m.layers[layer].activation == relu_units and not drops(b.job, layer)
        run_stage(
            b, layer,
            Product(
                outputs, values_of(b, layer), weights_of(m, layer),
                FROM_COLUMN_BIAS, RECTIFY if rectify else STORE, bias, NULL,
            ),
            forward_slice,
        )


cdef double score_block(const Block* b) noexcept nogil:
    """Return the weighted sum of the rows' losses, and leave its derivatives as the last deltas."""
    cdef const Job* job = b.job
    cdef Matrix targets = deltas_of(b, job.model.depth)
    cdef Outputs o = Outputs(values_of(b, job.model.depth), targets.data, job.model.loss_parameters)
    cdef real* weights = NULL
    load_targets(b, targets)
    job.model.loss(o)
    if job.weights.data:
        weights = b.scratch + job.row_weights_at
        load_column(weights, &job.weights, b.rows)
    return weigh_rows(o, weights)
