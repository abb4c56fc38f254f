# Losses. Each works in place on scratch: the logits become each output's loss, and the targets its
# derivative by the logit.

cdef struct Outputs:
    Matrix logits
    real* targets  # laid out as the logits
    const real* parameters  # one for each output
    index n_losses  # the first columns, into which a loss may gather those of a row

ctypedef void (*Link)(Matrix logits) noexcept nogil
ctypedef void (*Loss)(Outputs* o) noexcept nogil
ctypedef Pair (*LossFormula)(vec z, vec y, vec parameter) noexcept nogil

cdef dict LOSSES = {}


cdef add_loss(str name, Loss loss, Link link):
    LOSSES[name] = (<size_t>loss, <size_t>link)


cdef inline void score_together(
    LossFormula formula, real* logits, real* targets, vec parameter, int count
) noexcept nogil:
    cdef Pair results[TOGETHER]
    cdef int i
    for i in range(count):
        results[i] = formula(load(logits + i * LANES), load(targets + i * LANES), parameter)
    for i in range(count):
        store(logits + i * LANES, results[i].value)
        store(targets + i * LANES, results[i].slope)


cdef inline void score_each(LossFormula formula, Outputs* o) noexcept nogil:
    """For a loss that treats all outputs alike."""
    cdef vec parameter = splat(o.parameters[0])
    cdef index i, count = extent(o.logits), whole = count - count % (TOGETHER * LANES)
    for i from 0 <= i < whole by TOGETHER * LANES:
        score_together(formula, o.logits.data + i, o.targets + i, parameter, TOGETHER)
    for i from whole <= i < count by LANES:
        score_together(formula, o.logits.data + i, o.targets + i, parameter, 1)


cdef inline vec sign(vec x) noexcept nogil:
    return keep(less(splat(0), x), splat(1)) - keep(less(x, splat(0)), splat(1))


cdef inline Pair squared_error_formula(vec z, vec y, vec _parameter) noexcept nogil:
    return Pair(splat(0.5) * (z - y) * (z - y), z - y)


cdef void squared_error(Outputs* o) noexcept nogil:
    score_each(squared_error_formula, o)

add_loss("squared_error", squared_error, NULL)


cdef inline Pair absolute_error_formula(vec z, vec y, vec _parameter) noexcept nogil:
    return Pair(magnitude(z - y), sign(z - y))


cdef void absolute_error(Outputs* o) noexcept nogil:
    score_each(absolute_error_formula, o)

add_loss("absolute_error", absolute_error, NULL)


cdef inline Pair huber_formula(vec z, vec y, vec delta) noexcept nogil:
    cdef vec clipped = at_most(at_least(z - y, -delta), delta)
    return Pair(clipped * (z - y - splat(0.5) * clipped), clipped)


cdef void huber(Outputs* o) noexcept nogil:
    score_each(huber_formula, o)

add_loss("huber", huber, NULL)


cdef inline Pair quantile_formula(vec z, vec y, vec level) noexcept nogil:
    cdef vec slope = keep(less(y, z), splat(1)) - level
    return Pair(slope * (z - y), slope)


cdef void quantile(Outputs* o) noexcept nogil:
    cdef Matrix lines = as_lines(o.logits)
    cdef vec level
    cdef index line, i, at
    for line in range(lines.rows):
        for i from 0 <= i < lines.cols by LANES:
            if o.logits.col_step == 1:
                level = load_first(o.parameters + i, min(<index>LANES, lines.cols - i))
            else:
                level = splat(o.parameters[line])
            at = line * lines.row_step + i
            score_together(quantile_formula, lines.data + at, o.targets + at, level, 1)

add_loss("quantile", quantile, NULL)


cdef void exp_link(Matrix logits) noexcept nogil:
    cdef index i
    for i from 0 <= i < extent(logits) by LANES:
        store(logits.data + i, exp(load(logits.data + i)))


cdef inline Pair poisson_formula(vec z, vec y, vec _parameter) noexcept nogil:
    cdef vec excess = exp(z) - y
    return Pair(y * (log(at_least(y, splat(1e-30))) - z) + excess, excess)


cdef void poisson(Outputs* o) noexcept nogil:
    score_each(poisson_formula, o)

add_loss("poisson", poisson, exp_link)


cdef void sigmoid_link(Matrix logits) noexcept nogil:
    activate(sigmoid_units, logits, NULL)


cdef inline Pair binary_cross_entropy_formula(vec z, vec y, vec _parameter) noexcept nogil:
    cdef vec decay = exp_of_negative(negative_magnitude(z))
    return Pair(at_least(z, splat(0)) - y * z + log1p(decay), sigmoid_from(z, decay) - y)


cdef void binary_cross_entropy(Outputs* o) noexcept nogil:
    score_each(binary_cross_entropy_formula, o)

add_loss("binary_cross_entropy", binary_cross_entropy, sigmoid_link)


cdef inline void softmax_group(
    real* logits, real* targets, index count, index step, bint one_row
) noexcept nogil:
    """Softmax over `count` vectors: those of one row, or one class each of LANES rows.

    With targets, the first vector becomes losses and the targets derivatives.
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


cdef void cross_entropy(Outputs* o) noexcept nogil:
    softmax(o.logits, o.targets)
    o.n_losses = LANES if o.logits.col_step == 1 else 1

add_loss("cross_entropy", cross_entropy, softmax_link)


cdef inline double sum_losses(Matrix losses) noexcept nogil:
    cdef Matrix lines = as_lines(losses)
    cdef doubles sums = no_doubles()
    cdef index line, i, whole = (lines.cols - 1) // LANES * LANES
    for line in range(lines.rows):
        for i from 0 <= i < whole by LANES:
            sums = add_as_doubles(sums, load(element(lines, line, 0) + i))
        sums = add_as_doubles(sums, load_first(element(lines, line, 0) + whole, lines.cols - whole))
    return sum_doubles(sums)


cdef inline void weigh_rows(Matrix m, const real* weights) noexcept nogil:
    """A row of weight zero counts for nothing, even where its loss has overflowed."""
    cdef Matrix lines = as_lines(m)
    cdef index line, i
    cdef real* at
    cdef vec weight
    for line in range(lines.rows):
        for i from 0 <= i < lines.cols by LANES:
            at = element(lines, line, 0) + i
            weight = splat(weights[line]) if m.col_step == 1 else load(weights + i)
            store(at, keep(less(splat(0), weight), load(at) * weight))
