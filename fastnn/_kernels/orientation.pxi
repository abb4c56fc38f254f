# Chooses, for each level, whether vectors run along a row's units or along the rows. The first
# wastes lanes on narrow layers, the second on few rows, and each change costs a transpose. Costs
# are estimates, in vector multiply-adds.

cdef enum:
    NARROW = 64  # units below which a level may always run along the rows
    COMPACT = 128 * KIB  # weights up to which the levels beside them may too
    TURNING = 7  # for each vector transposed
    LATENCY = 4  # of a multiply-add, which bounds a tile of fewer sums
    LANE_SUM = 3  # for each dot product


cdef inline double product_cost(index rows, index cols, index depth) noexcept nogil:
    cdef index vectors = ceil_div(cols, LANES)
    return depth * max(rows * vectors * (1.4 if vectors == 1 else 1), LATENCY) + 4 * rows * vectors


cdef inline double sparing_cost(index rows, index cols, index depth, bint rectified) noexcept nogil:
    """Of a product whose broadcast operand may have come through a ReLU."""
    cdef double share = strips_share(rows, cols, depth, 0.5) if rectified else 1
    return product_cost(rows, cols, depth) * min(share, 1.0)


cdef inline bint follows_relu(const Layer* layer) noexcept nogil:
    return layer.offset != 0 and (layer - 1).activation == relu_units


cdef inline double turning_cost(index rows, index cols) noexcept nogil:
    cdef index shorter = min(rows, cols)
    cdef double squares = shorter // LANES + (shorter % LANES > 0) * (
        0.4 if shorter % LANES <= THIN else 1
    )
    return squares * round_up(max(rows, cols), LANES) * TURNING


cdef inline double dots_cost(index rows, index cols, index depth) noexcept nogil:
    return rows * cols * (ceil_div(depth, LANES) + LANE_SUM)


cdef inline double dotted_forward_cost(const Layer* layer, index rows) noexcept nogil:
    return dots_cost(rows, layer.n_out, layer.n_in) + turning_cost(layer.n_in, layer.n_out)


cdef inline double reading_cost(const Layer* layer, index rows) noexcept nogil:
    """Of transposing a layer's inputs. The first layer's have yet to come from memory."""
    return turning_cost(rows, layer.n_in) * (1 if layer.offset else 2)


cdef inline double direct_forward_cost(const Layer* layer, index rows) noexcept nogil:
    return product_cost(layer.n_out, rows, layer.n_in) + reading_cost(layer, rows)


cdef inline double forward_cost(
    const Layer* layer, index rows, bint inputs_by_rows, bint outputs_by_rows
) noexcept nogil:
    if outputs_by_rows:
        return sparing_cost(rows, layer.n_out, layer.n_in, follows_relu(layer))
    if inputs_by_rows:
        return min(dotted_forward_cost(layer, rows), direct_forward_cost(layer, rows))
    return product_cost(layer.n_out, rows, layer.n_in)


cdef inline double backward_cost(
    const Layer* layer, index rows, bint inputs_by_rows, bint outputs_by_rows
) noexcept nogil:
    cdef index n_in = layer.n_in, n_out = layer.n_out
    cdef bint gated = layer.activation == relu_units
    cdef double cost
    if outputs_by_rows:
        cost = sparing_cost(n_in, n_out, rows, follows_relu(layer))
    elif inputs_by_rows:
        cost = sparing_cost(n_out, n_in, rows, gated) + turning_cost(n_in, n_out)
    else:
        cost = dots_cost(n_in, n_out, rows)
    if layer.offset == 0:
        return cost
    if inputs_by_rows:
        return cost + sparing_cost(rows, n_in, n_out, gated) + turning_cost(n_in, n_out)
    return cost + product_cost(n_in, rows, n_out) + outputs_by_rows * turning_cost(rows, n_out)


cdef inline double level_cost(const Job* job, int level, index rows, bint by_rows) noexcept nogil:
    cdef const Model* m = job.model
    cdef index width = job.levels[level].width
    cdef index vectors = rows * ceil_div(width, LANES) if by_rows else width * ceil_div(rows, LANES)
    if not by_rows and (level <= 1 and job.sparse.starts or is_bulky(job, level)):
        return INFINITY
    if level == 0:
        return 2 * vectors if by_rows else reading_cost(m.layers, rows)
    if level < m.depth:
        return vectors * (2 if is_cheap(m.layers[level - 1].activation) else 16)
    if by_rows:
        return 30 * vectors + (100 if m.link == softmax_link else 4) * rows
    return 30 * vectors + turning_cost(rows, width)


cdef inline bint is_bulky(const Job* job, int level) noexcept nogil:
    cdef index width = job.levels[level].width
    cdef index below = job.levels[level - 1].width if level else 0
    cdef index above = job.levels[level + 1].width if level < job.model.depth else 0
    return width >= NARROW and width * max(below, above) > COMPACT


cdef void choose_cheapest(Job* job, index rows) noexcept nogil:
    """The shortest path through the levels' two orientations."""
    cdef const Layer* layer
    cdef double totals[2]
    cdef double reaching[2][2]
    cdef int level, below, by_rows
    for by_rows in range(2):
        totals[by_rows] = level_cost(job, 0, rows, by_rows)
    for level in range(1, job.model.depth + 1):
        layer = &job.model.layers[level - 1]
        for by_rows in range(2):
            for below in range(2):
                reaching[by_rows][below] = totals[below] + forward_cost(layer, rows, below, by_rows)
                if job.purpose != PREDICTION:
                    reaching[by_rows][below] += backward_cost(layer, rows, below, by_rows)
        for by_rows in range(2):
            below = reaching[by_rows][1] <= reaching[by_rows][0]
            job.levels[level].best_below[by_rows] = below
            totals[by_rows] = reaching[by_rows][below] + level_cost(job, level, rows, by_rows)
    by_rows = totals[1] <= totals[0]
    for level in range(job.model.depth, 0, -1):
        layer, below = &job.model.layers[level - 1], job.levels[level].best_below[by_rows]
        job.levels[level].by_rows = by_rows
        job.levels[level].dotted = below and not by_rows and (
            dotted_forward_cost(layer, rows) < direct_forward_cost(layer, rows)
        )
        by_rows = below
    job.levels[0].by_rows = by_rows


cdef inline bint has_funnel(const Model* m) noexcept nogil:
    """Whether a wide level feeds a narrow one. If not, a few rows are not worth the choosing."""
    cdef const Layer* layer
    for layer in m.layers[:m.depth]:
        if layer.n_in >= 256 and layer.n_out <= LANES // 2:
            return True
    return False


cdef inline void orient(Job* job, index rows) noexcept nogil:
    cdef const Model* m = job.model
    cdef int level
    for level in range(m.depth + 1):
        job.levels[level].width = m.layers[level - 1].n_out if level else m.layers[0].n_in
        job.levels[level].by_rows, job.levels[level].dotted = not job.unit_major, False
    if (rows > THIN or job.updates or has_funnel(m)) and not job.unit_major:
        choose_cheapest(job, rows)
