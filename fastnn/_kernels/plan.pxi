# Decides, from a problem's shape alone, how a pass is cut up and where its scratch lies.
#
# A block of rows goes through the whole network at once. With enough rows, each thread has its own
# blocks, and each chunk of them a gradient. Otherwise threads share each layer of one block.

cdef enum:
    SMALL_NETWORK = 512 * KIB  # parameters up to which a private gradient stays in cache
    FUSED_NETWORK = 64 * KIB  # parameters from which a whole gradient is not worth storing
    MAX_BLOCK_ROWS = 512
    CACHED_BLOCK_SIZE = 640 * KIB  # within the second-level cache
    MAX_BLOCK_SIZE = 8192 * KIB
    APART_SIZE = 256 * KIB  # of partial sums that a thread keeps to itself
    MAX_CHUNKS = 32
    FEWEST_ROWS = 8  # in a chunk
    AMPLE_ROWS = 64  # to fill the tiles, and make up for reading the weights once more
    MAX_GRADIENTS = 32768 * KIB  # of all the chunks
    MAX_SLICES = 256
    # Work is counted in single-precision multiply-adds.
    BRIEF_WORK = 20000  # less is done before the GIL could have changed hands
    TASK_WORK = 200000  # less is done before another thread could have helped
    ROUND_GIGAWORK = 4  # between two looks for Ctrl-C
    MAC_WORK = REAL_BITS // 32


cdef inline index even_size(index total, index limit, index multiple) noexcept nogil:
    """The size of the fewest equal parts that respect the limit, itself such a multiple."""
    return total if total <= limit else round_up(ceil_div(total, ceil_div(total, limit)), multiple)


cdef inline void cut_gradient(
    const Job* job, Level* level, const Layer* layer, index rows
) noexcept nogil:
    """Cut a layer's inputs into slices, whose weights each make a task."""
    cdef index count, grains, size = layer.n_in * layer.n_out
    cdef bint often_shared = job.n_chunks <= (2 if job.model.n_params > SMALL_NETWORK else 1)
    level.n_slices, level.slice_units, level.grain = 1, layer.n_in, 1
    if size * (rows + 16) * MAC_WORK < 2 * TASK_WORK:
        return
    count = ceil_div(size, 32 * KIB)
    if rows > 3 * MAX_HEIGHT:
        # Each task packs all the deltas. Slices that one thread takes in turn need not be small.
        count = min(count, ceil_div(layer.n_in, 128 if often_shared else 256))
    count = min(round_up(count, 2 if often_shared else 1), <index>MAX_SLICES)
    level.grain = LINE if layer.n_out < NARROW or layer.n_in >= 6 * LINE else 1
    grains = ceil_div(layer.n_in, level.grain)
    level.n_slices = count if count <= grains else max(grains - grains % 2, 1)
    level.slice_units = min(ceil_div(grains, level.n_slices) * level.grain, layer.n_in)


cdef inline index slice_start(const Level* level, const Layer* layer, index number) noexcept nogil:
    if number == 0 or number == level.n_slices:
        return layer.n_in if number else 0
    return ceil_div(layer.n_in, level.grain) * number // level.n_slices * level.grain


cdef inline bint slices_deltas(const Job* job, int layer) noexcept nogil:
    """Whether each task of a layer's gradient can make its own inputs' deltas, in whole vectors."""
    return job.levels[layer + 1].grain == LINE and job.levels[layer].by_rows


cdef inline index chunk_rows(const Job* job, index rows) noexcept nogil:
    """Whole vectors, unless that would leave the last chunk much the smallest."""
    rows = ceil_div(rows, job.n_chunks)
    return round_up(rows, LANES) if 8 * round_up(rows, LANES) <= 9 * rows else rows


cdef inline index least_chunk_rows(const Job* job) noexcept nogil:
    """The fewest rows worth giving a thread for itself, in place of a share of each layer."""
    cdef const Model* m = job.model
    cdef bint small = m.n_params <= SMALL_NETWORK
    cdef index most = 6 * AMPLE_ROWS
    # From these rows on, a gradient is less to move between the cores than values and deltas are.
    cdef index even = ceil_div(m.n_params, 2 * (m.n_units + job.inputs.cols))
    if job.purpose == TRAINING and not small:
        if 2 * job.n_chunks * m.n_params > MAX_GRADIENTS or job.sparse.starts:
            return PY_SSIZE_T_MAX
        return clamp(even, AMPLE_ROWS // 2, most) if job.n_chunks == 1 else most
    if job.n_chunks > 1:
        return 3 * AMPLE_ROWS
    if job.purpose == TRAINING:
        return clamp(ceil_div(even, 2), FEWEST_ROWS, AMPLE_ROWS)
    return FEWEST_ROWS if small else AMPLE_ROWS // 2 if m.n_params < CACHED_SIZE else AMPLE_ROWS


cdef inline void cut_rows(Job* job, index rows) noexcept nogil:
    cdef const Model* m = job.model
    cdef index macs = m.n_params, row_size = m.n_units * (1 if job.purpose == PREDICTION else 3)
    cdef index limit = MAX_BLOCK_ROWS, n_rows = job.inputs.rows, halved
    if job.sparse.starts:
        macs += (4 * job.sparse.starts[n_rows] // n_rows - job.inputs.cols) * m.layers[0].n_out
    else:
        row_size += job.inputs.cols
    job.row_work = (macs * (1 if job.purpose == PREDICTION else 3) + 32 * m.n_units + 64) * MAC_WORK
    job.update_work = 16 * m.n_params * MAC_WORK if job.updates else 0
    job.round_rows = min((<index>ROUND_GIGAWORK << 30) // job.row_work, 1 << 20)
    job.round_rows = max(job.round_rows // limit, 1) * limit
    rows = min(rows, job.round_rows)

    job.n_chunks = 1
    while job.n_chunks < MAX_CHUNKS:
        halved = rows // (2 * job.n_chunks)
        if halved * job.row_work < TASK_WORK or halved < least_chunk_rows(job):
            break
        job.n_chunks *= 2
    if m.n_params <= SMALL_NETWORK and rows > 128:
        limit = max(min(CACHED_BLOCK_SIZE // row_size, limit) // 32, 2) * 32
    limit = min(limit, max(MAX_BLOCK_SIZE // row_size // LANES, 1) * LANES)
    job.block_rows = min(limit, round_up(chunk_rows(job, rows), LANES))
    if rows * job.row_work < TASK_WORK and m.n_params < FUSED_NETWORK:
        job.n_threads = 1
    # This alone depends on the threads, and changes no sum.
    job.shares_layers = job.n_chunks == 1 or (
        job.n_threads >= 2 * job.n_chunks and m.n_params > SMALL_NETWORK
    )


cdef inline int blocks_at_once(const Job* job) noexcept nogil:
    return 1 if job.shares_layers else <int>min(job.n_chunks, job.n_threads)


cdef inline bint needs_slopes(const Job* job, int layer) noexcept nogil:
    cdef Activation activation = job.model.layers[layer].activation
    if job.purpose == PREDICTION:
        return False
    return drops(job, layer) or not is_cheap(activation)


cdef inline bint shares_weights(const Job* job, int layer, index rows) noexcept nogil:
    """Whether to sum a layer's forward product in two halves of its inputs.

    Threads then read the weights that they updated, which moves less between them than the halves'
    sums do. A single thread does the same, to get the same bits.
    """
    cdef const Layer* shape = &job.model.layers[layer]
    return (
        job.updates and job.n_chunks == 1 and job.levels[layer + 1].by_rows
        and job.levels[layer + 1].n_slices > 1 and shape.n_in >= 2 * rows
        and not (layer == 0 and job.sparse.starts)
    )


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
    job.labels_at, job.row_weights_at = reserve(job, job.block_rows), reserve(job, job.block_rows)
    orient(job, rows)
    for i in range(m.depth + 1):
        level = &job.levels[i]
        level.halves_at = 0
        if level.by_rows:
            size = rows * padded_length(level.width)
        else:
            size = level.width * (job.block_rows + LINE)
        level.values_at = reserve(job, size if i or not job.sparse.starts else 0)
        level.slopes_at = reserve(job, size) if i and needs_slopes(job, i - 1) else 0
        if level.dotted:
            largest = max(largest, level.width * padded_length(m.layers[i - 1].n_in))
        if i and job.purpose != PREDICTION:
            largest = max(largest, size)
            cut_gradient(job, level, &m.layers[i - 1], rows)
            size = (round_up(level.slice_units, LANES) + LINE) * level.width
            job.slice_size = max(job.slice_size, round_up(size, LINE))
            if shares_weights(job, i - 1, rows):
                level.halves_at = slice_start(level, &m.layers[i - 1], level.n_slices // 2)
    job.deltas_at[0], job.deltas_at[1] = reserve(job, largest), reserve(job, largest)
    job.thread_size = PACK_SIZE + max(2 * job.slice_size, min(job.block_size, <index>APART_SIZE))


cdef inline index gradient_size(const Model* model) noexcept nogil:
    return round_up(model.n_params, LINE) + 2 * LINE  # apart, since threads write to neighbours
