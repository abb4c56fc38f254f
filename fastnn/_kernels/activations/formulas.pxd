"""Activations. Each turns a run of pre-activations into values, and gives their slopes."""

from fastnn._kernels.product.matrix cimport Matrix, as_lines, element, extent, shifted
from fastnn._kernels.simd.counting cimport index, round_up
from fastnn._kernels.simd.maths cimport (
    TOGETHER, Pair, exp_of_negative, expm1, log1p, negative_magnitude, normal_cdf_from, sigmoid,
    sigmoid_from, sine_and_cosine, tanh,
)
from fastnn._kernels.simd.vector cimport (
    LANES, at_least, bits, choose, keep, less, load, real, splat, store, vec,
)

cdef struct Run:
    real* values  # (count,)
    real* slopes  # (count,), or NULL when only predicting
    index count  # whole vectors' worth

ctypedef void (*Activation)(const Run* run) noexcept nogil
ctypedef Pair (*Formula)(vec z) noexcept nogil


cdef inline void apply_together(
    Formula formula, real* values, real* slopes, index at, int count
) noexcept nogil:
    cdef Pair results[TOGETHER]
    cdef int i
    for i in range(count):
        results[i] = formula(load(values + at + i * LANES))
    for i in range(count):
        store(values + at + i * LANES, results[i].value)
        if slopes:
            store(slopes + at + i * LANES, results[i].slope)


cdef inline void apply_formula(Formula formula, const Run* run) noexcept nogil:
    cdef real* values = run.values
    cdef real* slopes = run.slopes
    cdef index i, count = run.count, whole = count - count % (TOGETHER * LANES)
    for i from 0 <= i < whole by TOGETHER * LANES:
        apply_together(formula, values, slopes, i, TOGETHER)
    for i from whole <= i < count by LANES:
        apply_together(formula, values, slopes, i, 1)


cdef inline Pair identity_formula(vec z) noexcept nogil:
    return Pair(z, splat(1))


cdef inline void identity_units(const Run* run) noexcept nogil:
    apply_formula(identity_formula, run)


cdef inline Pair relu_formula(vec z) noexcept nogil:
    return Pair(at_least(z, splat(0)), keep(less(splat(0), z), splat(1)))


cdef inline void relu_units(const Run* run) noexcept nogil:
    apply_formula(relu_formula, run)


cdef inline Pair leaky_relu_formula(vec z) noexcept nogil:
    cdef vec slope = choose(less(splat(0), z), splat(1), splat(0.01))
    return Pair(z * slope, slope)


cdef inline void leaky_relu_units(const Run* run) noexcept nogil:
    apply_formula(leaky_relu_formula, run)


cdef inline Pair sigmoid_formula(vec z) noexcept nogil:
    cdef vec value = sigmoid(z)
    return Pair(value, value * (splat(1) - value))


cdef inline void sigmoid_units(const Run* run) noexcept nogil:
    apply_formula(sigmoid_formula, run)


cdef inline Pair tanh_formula(vec z) noexcept nogil:
    cdef vec value = tanh(z)
    return Pair(value, splat(1) - value * value)


cdef inline void tanh_units(const Run* run) noexcept nogil:
    apply_formula(tanh_formula, run)


cdef inline Pair selu_formula(vec z) noexcept nogil:
    cdef vec scale = splat(1.0507009873554805), depth = splat(1.7580993408473768)
    cdef vec below = depth * expm1(z)
    cdef bits positive = less(splat(0), z)
    return Pair(choose(positive, scale * z, below), choose(positive, scale, below + depth))


cdef inline void selu_units(const Run* run) noexcept nogil:
    apply_formula(selu_formula, run)


cdef inline Pair gelu_formula(vec z) noexcept nogil:
    cdef vec bell = exp_of_negative(z * z * splat(-0.5))
    cdef vec gate = normal_cdf_from(z, bell)
    return Pair(z * gate, gate + z * bell * splat(0.3989422804014327))


cdef inline void gelu_units(const Run* run) noexcept nogil:
    apply_formula(gelu_formula, run)


cdef inline Pair silu_formula(vec z) noexcept nogil:
    cdef vec gate = sigmoid(z)
    return Pair(z * gate, gate + z * gate * (splat(1) - gate))


cdef inline void silu_units(const Run* run) noexcept nogil:
    apply_formula(silu_formula, run)


cdef inline Pair softplus_formula(vec z) noexcept nogil:
    cdef vec decay = exp_of_negative(negative_magnitude(z))
    return Pair(at_least(z, splat(0)) + log1p(decay), sigmoid_from(z, decay))


cdef inline void softplus_units(const Run* run) noexcept nogil:
    apply_formula(softplus_formula, run)


cdef inline void sin_units(const Run* run) noexcept nogil:
    apply_formula(sine_and_cosine, run)


cdef inline dict activations_by_name():
    return {
        "identity": <size_t>identity_units,
        "relu": <size_t>relu_units,
        "leaky_relu": <size_t>leaky_relu_units,
        "sigmoid": <size_t>sigmoid_units,
        "tanh": <size_t>tanh_units,
        "selu": <size_t>selu_units,
        "gelu": <size_t>gelu_units,
        "silu": <size_t>silu_units,
        "softplus": <size_t>softplus_units,
        "sin": <size_t>sin_units,
    }


cdef inline void activate(Activation activation, Matrix values, real* slopes) noexcept nogil:
    """Apply an activation to a scratch matrix, or to a part of one."""
    cdef Matrix lines = as_lines(values)
    cdef index line, length = round_up(lines.cols, LANES)
    cdef Run run
    if length == lines.row_step:
        lines.rows, length = 1, extent(values)
    for line in range(lines.rows):
        run = Run(element(lines, line, 0), shifted(slopes, line * lines.row_step), length)
        activation(&run)
