"""Losses, and the output activations (links) that go with them.

Each loss works in place on scratch: the logits become each output's loss, and the targets become
its derivative by the logit.
"""

from fastnn._kernels.activations.formulas cimport activate, sigmoid_units
from fastnn._kernels.losses.softmax cimport softmax
from fastnn._kernels.product.matrix cimport Matrix, as_lines, extent
from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.maths cimport (
    TOGETHER, Pair, exp, exp_of_negative, log, log1p, magnitude, negative_magnitude, sigmoid_from,
)
from fastnn._kernels.simd.vector cimport (
    LANES, at_least, at_most, keep, less, load, load_first, real, splat, store, vec,
)

cdef struct Outputs:
    Matrix logits  # (rows, n_out)
    real* targets  # laid out as the logits
    const real* parameters  # (n_out,)
    index n_losses  # the first columns, into which a loss may gather those of a row

ctypedef void (*Link)(Matrix logits) noexcept nogil
ctypedef void (*Loss)(Outputs* o) noexcept nogil
ctypedef Pair (*LossFormula)(vec z, vec y, vec parameter) noexcept nogil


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
    """For a loss that has no parameter."""
    cdef vec parameter = splat(0)
    cdef index i, count = extent(o.logits), whole = count - count % (TOGETHER * LANES)
    for i from 0 <= i < whole by TOGETHER * LANES:
        score_together(formula, o.logits.data + i, o.targets + i, parameter, TOGETHER)
    for i from whole <= i < count by LANES:
        score_together(formula, o.logits.data + i, o.targets + i, parameter, 1)


cdef inline void score_by_output(LossFormula formula, Outputs* o) noexcept nogil:
    """For a loss with a parameter for each output."""
    cdef Matrix lines = as_lines(o.logits)
    cdef vec parameter
    cdef index line, i, at
    for line in range(lines.rows):
        for i from 0 <= i < lines.cols by LANES:
            if o.logits.col_step == 1:
                parameter = load_first(o.parameters + i, min(<index>LANES, lines.cols - i))
            else:
                parameter = splat(o.parameters[line])
            at = line * lines.row_step + i
            score_together(formula, lines.data + at, o.targets + at, parameter, 1)


cdef inline vec sign(vec x) noexcept nogil:
    return keep(less(splat(0), x), splat(1)) - keep(less(x, splat(0)), splat(1))


cdef inline Pair squared_error_formula(vec z, vec y, vec _parameter) noexcept nogil:
    return Pair(splat(0.5) * (z - y) * (z - y), z - y)


cdef inline void squared_error(Outputs* o) noexcept nogil:
    score_each(squared_error_formula, o)


cdef inline Pair absolute_error_formula(vec z, vec y, vec _parameter) noexcept nogil:
    return Pair(magnitude(z - y), sign(z - y))


cdef inline void absolute_error(Outputs* o) noexcept nogil:
    score_each(absolute_error_formula, o)


cdef inline Pair huber_formula(vec z, vec y, vec delta) noexcept nogil:
    cdef vec clipped = at_most(at_least(z - y, -delta), delta)
    return Pair(clipped * (z - y - splat(0.5) * clipped), clipped)


cdef inline void huber(Outputs* o) noexcept nogil:
    score_by_output(huber_formula, o)


cdef inline Pair quantile_formula(vec z, vec y, vec level) noexcept nogil:
    cdef vec slope = keep(less(y, z), splat(1)) - level
    return Pair(slope * (z - y), slope)


cdef inline void quantile(Outputs* o) noexcept nogil:
    score_by_output(quantile_formula, o)


cdef inline void exp_link(Matrix logits) noexcept nogil:
    cdef index i
    for i from 0 <= i < extent(logits) by LANES:
        store(logits.data + i, exp(load(logits.data + i)))


cdef inline Pair poisson_formula(vec z, vec y, vec _parameter) noexcept nogil:
    cdef vec excess = exp(z) - y
    return Pair(y * (log(at_least(y, splat(1e-30))) - z) + excess, excess)


cdef inline void poisson(Outputs* o) noexcept nogil:
    score_each(poisson_formula, o)


cdef inline void sigmoid_link(Matrix logits) noexcept nogil:
    activate(sigmoid_units, logits, NULL)


cdef inline Pair binary_cross_entropy_formula(vec z, vec y, vec _parameter) noexcept nogil:
    cdef vec decay = exp_of_negative(negative_magnitude(z))
    return Pair(at_least(z, splat(0)) - y * z + log1p(decay), sigmoid_from(z, decay) - y)


cdef inline void binary_cross_entropy(Outputs* o) noexcept nogil:
    score_each(binary_cross_entropy_formula, o)


cdef inline void softmax_link(Matrix logits) noexcept nogil:
    softmax(logits, NULL)


cdef inline void cross_entropy(Outputs* o) noexcept nogil:
    softmax(o.logits, o.targets)
    o.n_losses = LANES if o.logits.col_step == 1 else 1


cdef inline dict losses_by_name():
    """Each one's `Loss`, and its `Link` or 0."""
    return {
        "squared_error": (<size_t>squared_error, 0),
        "absolute_error": (<size_t>absolute_error, 0),
        "huber": (<size_t>huber, 0),
        "quantile": (<size_t>quantile, 0),
        "poisson": (<size_t>poisson, <size_t>exp_link),
        "binary_cross_entropy": (<size_t>binary_cross_entropy, <size_t>sigmoid_link),
        "cross_entropy": (<size_t>cross_entropy, <size_t>softmax_link),
    }
