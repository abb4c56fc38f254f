# Activations. Each turns a run of pre-activations into values, and gives the slopes for backprop.

cdef struct Units:
    real* values
    real* slopes  # NULL when only predicting
    index count  # whole vectors' worth

ctypedef void (*Activation)(const Units* u) noexcept nogil
ctypedef Pair (*Formula)(vec z) noexcept nogil

cdef dict ACTIVATIONS = {}


cdef add_activation(str name, Activation activation):
    ACTIVATIONS[name] = <size_t>activation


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


cdef inline void apply_formula(Formula formula, const Units* u) noexcept nogil:
    cdef real* values = u.values
    cdef real* slopes = u.slopes
    cdef index i, count = u.count, whole = count - count % (TOGETHER * LANES)
    for i from 0 <= i < whole by TOGETHER * LANES:
        apply_together(formula, values, slopes, i, TOGETHER)
    for i from whole <= i < count by LANES:
        apply_together(formula, values, slopes, i, 1)


cdef inline Pair identity_formula(vec z) noexcept nogil:
    return Pair(z, splat(1))


cdef void identity_units(const Units* u) noexcept nogil:
    apply_formula(identity_formula, u)

add_activation("identity", identity_units)


cdef inline Pair relu_formula(vec z) noexcept nogil:
    return Pair(at_least(z, splat(0)), keep(less(splat(0), z), splat(1)))


cdef void relu_units(const Units* u) noexcept nogil:
    apply_formula(relu_formula, u)

add_activation("relu", relu_units)


cdef inline Pair leaky_relu_formula(vec z) noexcept nogil:
    cdef vec slope = choose(less(splat(0), z), splat(1), splat(0.01))
    return Pair(z * slope, slope)


cdef void leaky_relu_units(const Units* u) noexcept nogil:
    apply_formula(leaky_relu_formula, u)

add_activation("leaky_relu", leaky_relu_units)


cdef inline Pair sigmoid_formula(vec z) noexcept nogil:
    cdef vec value = sigmoid(z)
    return Pair(value, value * (splat(1) - value))


cdef void sigmoid_units(const Units* u) noexcept nogil:
    apply_formula(sigmoid_formula, u)

add_activation("sigmoid", sigmoid_units)


cdef inline Pair tanh_formula(vec z) noexcept nogil:
    cdef vec value = tanh(z)
    return Pair(value, splat(1) - value * value)


cdef void tanh_units(const Units* u) noexcept nogil:
    apply_formula(tanh_formula, u)

add_activation("tanh", tanh_units)


cdef inline Pair selu_formula(vec z) noexcept nogil:
    cdef vec scale = splat(1.0507009873554805), depth = splat(1.7580993408473768)
    cdef vec below = depth * expm1(z)
    cdef bits positive = less(splat(0), z)
    return Pair(choose(positive, scale * z, below), choose(positive, scale, below + depth))


cdef void selu_units(const Units* u) noexcept nogil:
    apply_formula(selu_formula, u)

add_activation("selu", selu_units)


cdef inline Pair gelu_formula(vec z) noexcept nogil:
    cdef vec bell = exp_of_negative(z * z * splat(-0.5))
    cdef vec gate = normal_cdf_from(z, bell)
    return Pair(z * gate, gate + z * bell * splat(0.3989422804014327))


cdef void gelu_units(const Units* u) noexcept nogil:
    apply_formula(gelu_formula, u)

add_activation("gelu", gelu_units)


cdef inline Pair silu_formula(vec z) noexcept nogil:
    cdef vec gate = sigmoid(z)
    return Pair(z * gate, gate + z * gate * (splat(1) - gate))


cdef void silu_units(const Units* u) noexcept nogil:
    apply_formula(silu_formula, u)

add_activation("silu", silu_units)


cdef inline Pair softplus_formula(vec z) noexcept nogil:
    cdef vec decay = exp_of_negative(negative_magnitude(z))
    return Pair(at_least(z, splat(0)) + log1p(decay), sigmoid_from(z, decay))


cdef void softplus_units(const Units* u) noexcept nogil:
    apply_formula(softplus_formula, u)

add_activation("softplus", softplus_units)


cdef inline index extent(Matrix scratch) noexcept nogil:
    scratch = as_lines(scratch)
    return scratch.rows * scratch.row_step


cdef inline void activate(Activation activation, Matrix values, real* slopes) noexcept nogil:
    """Apply an activation to a scratch matrix, or to a range of its columns."""
    cdef Matrix lines = as_lines(values)
    cdef index line, length = round_up(lines.cols, LANES)
    cdef Units u
    if length == lines.row_step:
        lines.rows, length = 1, extent(values)
    for line in range(lines.rows):
        u = Units(element(lines, line, 0), shifted(slopes, line * lines.row_step), length)
        activation(&u)
