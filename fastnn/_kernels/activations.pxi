# Activations. Each turns a run of pre-activations into values, and gives the slopes for backprop.

cdef struct Units:
    real* values
    real* slopes  # NULL when only predicting
    index count  # whole vectors' worth

ctypedef void (*Activation)(Units u) noexcept nogil

cdef dict ACTIVATIONS = {}


cdef add_activation(str name, Activation activation):
    ACTIVATIONS[name] = <size_t>activation


cdef inline void emit(Units u, index i, vec value, vec slope) noexcept nogil:
    store(u.values + i, value)
    if u.slopes:
        store(u.slopes + i, slope)


cdef void identity_units(Units u) noexcept nogil:
    cdef index i
    for i from 0 <= i < u.count by LANES:
        emit(u, i, load(u.values + i), splat(1))

add_activation("identity", identity_units)


cdef void relu_units(Units u) noexcept nogil:
    cdef vec z
    cdef index i
    for i from 0 <= i < u.count by LANES:
        z = load(u.values + i)
        emit(u, i, at_least(z, splat(0)), keep(less(splat(0), z), splat(1)))

add_activation("relu", relu_units)


cdef void leaky_relu_units(Units u) noexcept nogil:
    cdef vec z, slope
    cdef index i
    for i from 0 <= i < u.count by LANES:
        z = load(u.values + i)
        slope = choose(less(splat(0), z), splat(1), splat(0.01))
        emit(u, i, z * slope, slope)

add_activation("leaky_relu", leaky_relu_units)


cdef void sigmoid_units(Units u) noexcept nogil:
    cdef vec value
    cdef index i
    for i from 0 <= i < u.count by LANES:
        value = sigmoid(load(u.values + i))
        emit(u, i, value, value * (splat(1) - value))

add_activation("sigmoid", sigmoid_units)


cdef void tanh_units(Units u) noexcept nogil:
    cdef vec value
    cdef index i
    for i from 0 <= i < u.count by LANES:
        value = tanh(load(u.values + i))
        emit(u, i, value, splat(1) - value * value)

add_activation("tanh", tanh_units)


cdef void selu_units(Units u) noexcept nogil:
    cdef vec scale = splat(1.0507009873554805), depth = splat(1.7580993408473768)
    cdef vec z, below
    cdef bits positive
    cdef index i
    for i from 0 <= i < u.count by LANES:
        z = load(u.values + i)
        below, positive = depth * expm1(z), less(splat(0), z)
        emit(u, i, choose(positive, scale * z, below), choose(positive, scale, below + depth))

add_activation("selu", selu_units)


cdef void gelu_units(Units u) noexcept nogil:
    cdef vec z, bell, gate
    cdef index i
    for i from 0 <= i < u.count by LANES:
        z = load(u.values + i)
        bell = exp_of_negative(z * z * splat(-0.5))
        gate = normal_cdf_from(z, bell)
        emit(u, i, z * gate, gate + z * bell * splat(0.3989422804014327))

add_activation("gelu", gelu_units)


cdef void silu_units(Units u) noexcept nogil:
    cdef vec z, gate
    cdef index i
    for i from 0 <= i < u.count by LANES:
        z = load(u.values + i)
        gate = sigmoid(z)
        emit(u, i, z * gate, gate + z * gate * (splat(1) - gate))

add_activation("silu", silu_units)


cdef void softplus_units(Units u) noexcept nogil:
    cdef vec z, decay
    cdef index i
    for i from 0 <= i < u.count by LANES:
        z = load(u.values + i)
        decay = exp_of_negative(negative_magnitude(z))
        emit(u, i, at_least(z, splat(0)) + log1p(decay), sigmoid_from(z, decay))

add_activation("softplus", softplus_units)


cdef inline Units all_units(Matrix values, real* slopes) noexcept nogil:
    values = as_lines(values)
    return Units(values.data, slopes, values.rows * values.row_step)


cdef void activate(Activation activation, Matrix values, real* slopes) noexcept nogil:
    """Apply an activation to a scratch matrix, or to a range of its columns."""
    cdef Matrix lines = as_lines(values)
    cdef index line, offset, length = round_up(lines.cols, LANES)
    if length == lines.row_step:
        activation(all_units(values, slopes))
        return
    for line in range(lines.rows):
        offset = line * lines.row_step
        activation(Units(lines.data + offset, shifted(slopes, offset), length))
