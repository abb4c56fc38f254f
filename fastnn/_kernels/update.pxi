# One step of gradient descent on a run of parameters.

cdef enum Method:
    PLAIN
    MOMENTUM
    NESTEROV
    ADAM

cdef dict METHODS = {"plain": PLAIN, "momentum": MOMENTUM, "nesterov": NESTEROV, "adam": ADAM}

cdef struct Update:
    Method method
    real* params
    real* velocity  # Adam's first moment
    real* variance
    double rate
    double momentum  # Adam's beta1
    double beta2
    double epsilon
    # The objective's gradient is scale * (sum over rows) + penalty * weight.
    double scale
    double penalty
    double shrink  # decoupled weight decay, as a factor


cdef struct Coefficients:
    vec rate
    vec momentum
    vec fresh  # 1 - momentum
    vec beta2
    vec fresh2  # 1 - beta2
    vec epsilon
    vec scale
    vec penalty
    vec shrink


cdef inline vec update_vector(
    Update u, Method method, Coefficients k, index at, vec summed, index lanes, bits* flaws
) noexcept nogil:
    """Update the parameters from `at` on, and return what they were."""
    cdef vec old = load_first(u.params + at, lanes)
    cdef vec gradient = k.scale * summed + k.penalty * old
    cdef vec velocity, variance = splat(0), change = -k.rate * gradient, updated, flaw
    if method == ADAM:
        velocity = k.momentum * load_first(u.velocity + at, lanes) + k.fresh * gradient
        variance = k.beta2 * load_first(u.variance + at, lanes) + k.fresh2 * gradient * gradient
        change = -k.rate * velocity / (square_root(variance) + k.epsilon)
        store_first(u.velocity + at, velocity, lanes)
        store_first(u.variance + at, variance, lanes)
    elif method != PLAIN:
        velocity = k.momentum * load_first(u.velocity + at, lanes) + change
        change = k.momentum * velocity + change if method == NESTEROV else velocity
        store_first(u.velocity + at, velocity, lanes)
    updated = k.shrink * old + change
    flaw = (updated + variance if method == ADAM else updated) * splat(0)
    flaws[0] |= to_bits(flaw)
    store_first(u.params + at, choose(equal(flaw, flaw), updated, old), lanes)
    return old


cdef inline double update_run_by(
    Update u, Method method, index first, index count, const real* summed, bint are_weights
) noexcept nogil:
    cdef Coefficients k = Coefficients(
        splat(u.rate), splat(u.momentum), splat(1 - u.momentum),
        splat(u.beta2), splat(1 - u.beta2), splat(u.epsilon), splat(u.scale),
        splat(u.penalty if are_weights else 0), splat(u.shrink if are_weights else 1),
    )
    cdef vec old, squares = splat(0)
    cdef bits flaws = to_bits(splat(0))
    cdef index i, whole = count - count % LANES, rest = count - whole
    for i from 0 <= i < whole by LANES:
        old = update_vector(u, method, k, first + i, load(summed + i), LANES, &flaws)
        squares += old * old
    if rest:
        old = update_vector(
            u, method, k, first + whole, load_first(summed + whole, rest), rest, &flaws
        )
        squares += old * old
    return sum_lanes(from_bits(flaws) + (squares if are_weights else splat(0)))


cdef double update_run(
    const Update* u, index first, index count, const real* summed, bint are_weights
) noexcept nogil:
    """Update params[first:first + count], and return the sum of the old weights' squares.

    A parameter that would stop being finite keeps its value, and the sum is then NaN.
    """
    if u.method == ADAM:
        return update_run_by(u[0], ADAM, first, count, summed, are_weights)
    if u.method == NESTEROV:
        return update_run_by(u[0], NESTEROV, first, count, summed, are_weights)
    if u.method == MOMENTUM:
        return update_run_by(u[0], MOMENTUM, first, count, summed, are_weights)
    return update_run_by(u[0], PLAIN, first, count, summed, are_weights)


cdef double squared_gradient(
    const Update* u, index first, index count, const real* summed, bint are_weights
) noexcept nogil:
    """The squared norm of the objective's gradient over the same run."""
    cdef vec scale = splat(u.scale), penalty = splat(u.penalty if are_weights else 0)
    cdef vec weights, gradient, squares = splat(0)
    cdef index i, lanes
    for i from 0 <= i < count by LANES:
        lanes = min(<index>LANES, count - i)
        weights = load_first(u.params + first + i, lanes)
        gradient = scale * load_first(summed + i, lanes) + penalty * weights
        squares += gradient * gradient
    return sum_lanes(squares)
