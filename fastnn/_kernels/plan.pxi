# Decides, from a problem's shape alone, how a pass is cut up and where its scratch lies.
#
# A block of rows goes through the whole network at once. A small network gives each thread its own
# blocks and a gradient for each chunk of them. A large one takes one block at a time, and threads
# share each layer.

cdef enum:
    KIB = 1024 * 8 // REAL_BITS  # elements
    SMALL_NETWORK = 512 * KIB  # parameters up to which a private gradient stays in cache
    FUSED_NETWORK = 64 * KIB  # parameters from which a whole gradient is not worth storing
    NARROW = 64  # units below which vectors may run along the rows instead
    MAX_BLOCK_ROWS = 512
    MAX_BLOCK_SIZE = 8192 * KIB
    MAX_CHUNKS = 32
    MAX_SLICES = 256
    # Work is counted in single-precision multiply-adds.
    TASK_WORK = 200000  # less is done before another thread could have helped
    ROUND_WORK = 2000000000  # between two looks for Ctrl-C
    MAC_WORK = REAL_BITS // 32

cdef struct Layer:
    index n_in
    index n_out
    index offset  # of its weights in the parameters; its biases follow them
    Activation activation

cdef struct Model:
    Layer* layers
    int depth
    real* params
    index n_params
    index n_units
    Loss loss
    Link link
    const real* loss_parameters

cdef enum Purpose:
    PREDICTION
    DERIVATIVES
    TRAINING

cdef struct Level:  # the inputs, or one layer's outputs
    index width
    bint by_rows  # vectors run along a row's units; otherwise along the rows, for each unit
    index values_at
    index slopes_at  # 0 where backprop needs none
    index slice_units  # inputs to a task of the gradient of the layer below

cdef struct Job:
    const Model* model
    Table inputs
    SparseTable sparse
    Table targets
    Table weights
    bint labelled  # the targets are class indices
    double smoothing
    const double* dropout  # a rate for each layer, or NULL
    uint64_t seed
    uint64_t step
    bint check_inputs
    bint found_bad_input
    bint unit_major  # every level must run along the rows
    int n_threads

    Purpose purpose
    index row_work
    index round_rows
    index n_chunks
    index block_rows
    Level* levels
    index deltas_at[2]
    index row_weights_at
    index block_size
    index slice_size  # of a layer's gradient
    index thread_size
    real* blocks
    real* threads
    real* gradients

cdef struct Block:
    Job* job
    Selection rows
    index position  # of its first row in the batch
    int thread
    int n_threads  # that share each layer
    real* scratch
    Matrix inputs


cdef inline index even_size(index total, index limit, index multiple) noexcept nogil:
    """The size of the fewest equal parts that respect the limit, itself such a multiple."""
    return total if total <= limit else round_up(ceil_div(total, ceil_div(total, limit)), multiple)


cdef inline index gradient_slice(const Layer* layer, index rows) noexcept nogil:
    """How many input units' weights make one task."""
    cdef index count, size = layer.n_in * layer.n_out
    if size * (rows + 16) * MAC_WORK < 2 * TASK_WORK:
        return layer.n_in
    count = ceil_div(size, 32 * KIB)
    if rows > 3 * MAX_HEIGHT:
        count = min(count, ceil_div(layer.n_in, 16 * MAX_HEIGHT))  # each task reads all the deltas
    count = min(round_up(count, 2), <index>MAX_SLICES)
    return round_up(ceil_div(layer.n_in, count), LANES if layer.n_out < NARROW else MAX_HEIGHT)


cdef inline bint runs_by_rows(index width, index rows, bint softmax) noexcept nogil:
    if width >= NARROW:
        return True
    if softmax and rows >= LANES:
        return False
    # Turning a level costs transposes, so it must save more than a few idle lanes.
    return 7 * round_up(width, LANES) * rows <= 8 * round_up(rows, LANES) * width


cdef inline void cut_rows(Job* job, index rows) noexcept nogil:
    cdef const Model* m = job.model
    cdef index macs = m.n_params, row_size = m.n_units * (1 if job.purpose == PREDICTION else 3)
    cdef index limit = MAX_BLOCK_ROWS, n_rows = job.inputs.rows
    if job.sparse.starts:
        macs += (4 * job.sparse.starts[n_rows] // n_rows - job.inputs.cols) * m.layers[0].n_out
    else:
        row_size += job.inputs.cols
    job.row_work = (macs * (1 if job.purpose == PREDICTION else 3) + 32 * m.n_units + 64) * MAC_WORK
    job.round_rows = max(min(ROUND_WORK // job.row_work, 1 << 20) // limit, 1) * limit
    rows = min(rows, job.round_rows)

    job.n_chunks = 1
    if m.n_params <= SMALL_NETWORK or job.purpose != TRAINING:
        while (
            job.n_chunks < MAX_CHUNKS
            and rows >= 2 * job.n_chunks * (64 if job.n_chunks == 1 else 192)
            and rows * job.row_work >= 2 * job.n_chunks * TASK_WORK
        ):
            job.n_chunks *= 2
    if m.n_params <= SMALL_NETWORK and rows > 128:
        # Within the first-level cache if that leaves enough rows, or else within the second.
        limit = max(min(32 * KIB // row_size, limit), min(384 * KIB // row_size, 144), 48)
        limit = limit // 48 * 48
    limit = min(limit, max(MAX_BLOCK_SIZE // row_size // LANES, 1) * LANES)
    job.block_rows = min(limit, round_up(ceil_div(rows, job.n_chunks), LANES))
    if rows * job.row_work < TASK_WORK and m.n_params < FUSED_NETWORK:
        job.n_threads = 1


cdef inline bint needs_slopes(const Job* job, int layer) noexcept nogil:
    cdef Activation activation = job.model.layers[layer].activation
    if job.purpose == PREDICTION:
        return False
    return drops(job, layer) or (activation != relu_units and activation != identity_units)


cdef inline bint drops(const Job* job, int layer) noexcept nogil:
    return job.dropout != NULL and job.dropout[layer] > 0


cdef inline index reserve(Job* job, index size) noexcept nogil:
    job.block_size += round_up(size, LINE)
    return job.block_size - round_up(size, LINE)


cdef inline void lay_out(Job* job, index rows) noexcept nogil:
    cdef const Model* m = job.model
    cdef Level* level
    cdef index size, largest = 0
    cdef int i
    rows = min(rows, job.block_rows)
    job.block_size = job.slice_size = 0
    job.row_weights_at = reserve(job, job.block_rows)
    for i in range(m.depth, -1, -1):
        level = &job.levels[i]
        level.width = m.layers[i - 1].n_out if i else m.layers[0].n_in
        if job.unit_major:
            level.by_rows = False
        elif i == 0:
            level.by_rows = level.width >= LANES or job.levels[1].by_rows
        elif i == 1 and job.sparse.starts:
            level.by_rows = True
        else:
            level.by_rows = runs_by_rows(level.width, rows, i == m.depth and m.link == softmax_link)
        if level.by_rows:
            size = rows * padded_length(level.width)
        else:
            size = level.width * (job.block_rows + LINE)
        level.values_at = reserve(job, size if i or not job.sparse.starts else 0)
        level.slopes_at = reserve(job, size) if i and needs_slopes(job, i - 1) else 0
        if i and job.purpose != PREDICTION:
            largest = max(largest, size)
            level.slice_units = gradient_slice(&m.layers[i - 1], rows)
            size = (round_up(level.slice_units, LANES) + LINE) * level.width
            job.slice_size = max(job.slice_size, round_up(size, LINE))
    job.deltas_at[0], job.deltas_at[1] = reserve(job, largest), reserve(job, largest)
    job.thread_size = PACK_SIZE + 2 * job.slice_size


cdef inline index gradient_size(const Model* model) noexcept nogil:
    return round_up(model.n_params, LINE) + 2 * LINE  # apart, since threads write to neighbours
