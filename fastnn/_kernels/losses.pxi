# Losses. Each works in place on scratch: the logits become each output's loss, and the targets its
# derivative by the logit.

cdef struct Outputs:
    Matrix logits
    real* targets  # laid out as the logits
    const real* parameters  # one for each output

ctypedef void (*Link)(Matrix logits) noexcept nogil
ctypedef void (*Loss)(Outputs o) noexcept nogil

cdef dict LOSSES = {}


cdef add_loss(str name, Loss loss, Link link):
    LOSSES[name] = (<size_t>loss, <size_t>link)


cdef inline index extent(Matrix logits) noexcept nogil:
    return all_units(logits, NULL).count


cdef inline vec residual(Outputs o, index i) noexcept nogil:
    return load(o.logits.data + i) - load(o.targets + i)


cdef inline void score(Outputs o, index i, vec loss, vec derivative) noexcept nogil:
    store(o.logits.data + i, loss)
    store(o.targets + i, derivative)


cdef inline vec sign(vec x) noexcept nogil:
    return keep(less(splat(0), x), splat(1)) - keep(less(x, splat(0)), splat(1))


cdef void squared_error(Outputs o) noexcept nogil:
    cdef vec r
    cdef index i
    for i from 0 <= i < extent(o.logits) by LANES:
        r = residual(o, i)
        score(o, i, splat(0.5) * r * r, r)

add_loss("squared_error", squared_error, NULL)


cdef void absolute_error(Outputs o) noexcept nogil:
    cdef vec r
    cdef index i
    for i from 0 <= i < extent(o.logits) by LANES:
        r = residual(o, i)
        score(o, i, magnitude(r), sign(r))

add_loss("absolute_error", absolute_error, NULL)


cdef void huber(Outputs o) noexcept nogil:
    cdef vec delta = splat(o.parameters[0])
    cdef vec r, clipped
    cdef index i
    for i from 0 <= i < extent(o.logits) by LANES:
        r = residual(o, i)
        clipped = at_most(at_least(r, -delta), delta)
        score(o, i, clipped * (r - splat(0.5) * clipped), clipped)

add_loss("huber", huber, NULL)


cdef void quantile(Outputs o) noexcept nogil:
    cdef Matrix lines = as_lines(o.logits)
    cdef vec level, r, slope
    cdef index line, i
    for line in range(lines.rows):
        for i from 0 <= i < lines.cols by LANES:
            if o.logits.col_step == 1:
                level = load_first(o.parameters + i, min(<index>LANES, lines.cols - i))
            else:
                level = splat(o.parameters[line])
            r = residual(o, line * lines.row_step + i)
            slope = keep(less(splat(0), r), splat(1)) - level
            score(o, line * lines.row_step + i, slope * r, slope)

add_loss("quantile", quantile, NULL)


cdef void exp_link(Matrix logits) noexcept nogil:
    cdef index i
    for i from 0 <= i < extent(logits) by LANES:
        store(logits.data + i, exp(load(logits.data + i)))


cdef void poisson(Outputs o) noexcept nogil:
    cdef vec z, y, excess
    cdef index i
    for i from 0 <= i < extent(o.logits) by LANES:
        z, y = load(o.logits.data + i), load(o.targets + i)
        excess = exp(z) - y
        score(o, i, y * (log(at_least(y, splat(1e-30))) - z) + excess, excess)

add_loss("poisson", poisson, exp_link)


cdef void sigmoid_link(Matrix logits) noexcept nogil:
    activate(sigmoid_units, logits, NULL)


cdef void binary_cross_entropy(Outputs o) noexcept nogil:
    cdef vec z, y, decay
    cdef index i
    for i from 0 <= i < extent(o.logits) by LANES:
        z, y = load(o.logits.data + i), load(o.targets + i)
        decay = exp_of_negative(negative_magnitude(z))
        score(o, i, at_least(z, splat(0)) - y * z + log1p(decay), sigmoid_from(z, decay) - y)

add_loss("binary_cross_entropy", binary_cross_entropy, sigmoid_link)


cdef inline void softmax_group(
    real* logits, real* targets, index count, index step, bint one_row
) noexcept nogil:
    """Softmax over `count` vectors: those of one row, or one class each of LANES rows.

    With targets, the logits become losses and the targets derivatives.
    """
    cdef vec top = load(logits), total = splat(0), mass = splat(0), loss = splat(0)
    cdef vec lowered, y, share
    cdef index i
    for i in range(1, count):
        top = at_least(load(logits + i * step), top)
    if one_row:
        top = across_lanes(top, True)
    for i in range(count):
        lowered = load(logits + i * step) - top
        share = exp_of_negative(lowered)
        store(logits + i * step, share)
        total += share
        if targets:
            y = load(targets + i * step)
            mass += y
            loss -= y * lowered
    if one_row:
        total = across_lanes(total, False)
    if not targets:
        share = splat(1) / total
        for i in range(count):
            store(logits + i * step, load(logits + i * step) * share)
        return
    loss += mass * log(total)
    share = (across_lanes(mass, False) if one_row else mass) / total
    for i in range(count):
        store(targets + i * step, load(logits + i * step) * share - load(targets + i * step))
        store(logits + i * step, splat(0))
    store(logits, loss)


cdef inline void softmax(Matrix logits, real* targets) noexcept nogil:
    cdef index row, at, last = (logits.cols - 1) // LANES * LANES
    cdef bits classes = first_lanes(logits.cols - last)
    if logits.col_step != 1:
        for row from 0 <= row < logits.rows by LANES:
            softmax_group(
                logits.data + row, shifted(targets, row), logits.cols, logits.col_step, False
            )
        return
    for row in range(logits.rows):
        at = row * logits.row_step
        # The padding becomes classes that never occur.
        store(
            logits.data + at + last,
            choose(classes, load(logits.data + at + last), splat(-1e38 if SINGLE else -1e308)),
        )
        if targets:
            store(targets + at + last, keep(classes, load(targets + at + last)))
        softmax_group(logits.data + at, shifted(targets, at), last // LANES + 1, LANES, True)


cdef void softmax_link(Matrix logits) noexcept nogil:
    softmax(logits, NULL)


cdef void cross_entropy(Outputs o) noexcept nogil:
    softmax(o.logits, o.targets)

add_loss("cross_entropy", cross_entropy, softmax_link)


cdef double weigh_rows(Outputs o, const real* weights) noexcept nogil:
    """Weight a loss's derivatives by row, and return its weighted sum.

    A row of weight zero counts for nothing, even where its loss has overflowed.
    """
    cdef Matrix lines = as_lines(o.logits)
    cdef double[LANES] sums
    cdef real[LANES] losses
    cdef double total = 0
    cdef index line, i, at, lane
    cdef vec weight = splat(1)
    cdef bits counted
    for lane in range(LANES):
        sums[lane] = 0
    for line in range(lines.rows):
        for i from 0 <= i < lines.cols by LANES:
            at = line * lines.row_step + i
            counted = first_lanes(lines.cols - i)
            if weights:
                weight = splat(weights[line]) if o.logits.col_step == 1 else load(weights + i)
                counted &= less(splat(0), weight)
                store(o.targets + at, keep(counted, load(o.targets + at) * weight))
            store(losses, keep(counted, load(lines.data + at) * weight))
            for lane in range(LANES):
                sums[lane] += losses[lane]
    for lane in range(LANES):
        total += sums[lane]
    return total
