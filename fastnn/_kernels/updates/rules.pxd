"""One step of gradient descent on a run of parameters.

Momentum is as in Sutskever, Martens, Dahl and Hinton, 2013. Adam is from Kingma and Ba, 2015, and
its decoupled weight decay from Loshchilov and Hutter, 2019.
"""

from fastnn._kernels.product.moves cimport put
from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.vector cimport (
    LANES, add_as_doubles, bits, choose, doubles, equal, from_bits, load, load_first, no_doubles,
    not_inlined, real, splat, square_root, store_first, sum_doubles, sum_lanes, to_bits, vec,
)

cdef enum Method:
    PLAIN
    MOMENTUM
    NESTEROV
    ADAM

cdef struct Update:
    Method method
    real* params  # (n_params,), as are the next three
    real* velocity  # Adam's first moment
    real* variance
    const real* penalties  # a factor on each weight's penalty, or NULL
    double rate
    double momentum  # Adam's beta1
    double beta2
    double epsilon
    # The objective's gradient is scale * (sum over rows) + penalty * weight.
    double scale
    double penalty
    double shrink  # decoupled weight decay, as a factor

# Acts on params[first:first + count], given the sums over rows for them.
ctypedef double (*RunAction)(
    const Update* u, index first, index count, real* summed, bint penalized
) noexcept nogil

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


cdef inline vec penalty_slope(const Update* u, index at, vec weights, index lanes) noexcept nogil:
    return weights * load_first(u.penalties + at, lanes) if u.penalties else weights


cdef inline vec update_vector(
    Update u, Method method, Coefficients k, index at, vec summed, index lanes, bits* flaws
) noexcept nogil:
    """Update the parameters from `at` on, and return the penalised squares of what they were."""
    cdef vec old = load_first(u.params + at, lanes)
    cdef vec pull = penalty_slope(&u, at, old, lanes)
    cdef vec gradient = k.scale * summed + k.penalty * pull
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
    return old * pull


cdef inline double update_run_by(
    Update u, Method method, index first, index count, const real* summed, bint penalized
) noexcept nogil:
    cdef Coefficients k = Coefficients(
        splat(u.rate), splat(u.momentum), splat(1 - u.momentum),
        splat(u.beta2), splat(1 - u.beta2), splat(u.epsilon), splat(u.scale),
        splat(u.penalty if penalized else 0), splat(u.shrink if penalized else 1),
    )
    cdef vec squares = splat(0)
    cdef bits flaws = to_bits(splat(0))
    cdef index i, whole = count - count % LANES, rest = count - whole
    for i from 0 <= i < whole by LANES:
        squares += update_vector(u, method, k, first + i, load(summed + i), LANES, &flaws)
    if rest:
        squares += update_vector(
            u, method, k, first + whole, load_first(summed + whole, rest), rest, &flaws
        )
    return sum_lanes(from_bits(flaws) + (squares if penalized else splat(0)))


cdef inline double update_run(
    const Update* u, index first, index count, real* summed, bint penalized
) noexcept nogil:
    """Update params[first:first + count], and return the sum of the old weights' squares.

    A parameter that would stop being finite keeps its value, and the sum is then NaN.
    """
    if u.method == ADAM:
        return update_run_by(u[0], ADAM, first, count, summed, penalized)
    if u.method == NESTEROV:
        return update_run_by(u[0], NESTEROV, first, count, summed, penalized)
    if u.method == MOMENTUM:
        return update_run_by(u[0], MOMENTUM, first, count, summed, penalized)
    return update_run_by(u[0], PLAIN, first, count, summed, penalized)


cdef inline double squared_gradient(
    const Update* u, index first, index count, real* summed, bint penalized
) noexcept nogil:
    """The squared norm of the objective's gradient over the same run."""
    cdef vec scale = splat(u.scale), penalty = splat(u.penalty if penalized else 0)
    cdef vec weights, gradient, squares = splat(0)
    cdef index i, lanes
    for i from 0 <= i < count by LANES:
        lanes = min(<index>LANES, count - i)
        weights = load_first(u.params + first + i, lanes)
        weights = penalty_slope(u, first + i, weights, lanes)
        gradient = scale * load_first(summed + i, lanes) + penalty * weights
        squares += gradient * gradient
    return sum_lanes(squares)


cdef inline double add_penalty(
    const Update* u, index first, index count, real* summed, bint penalized
) noexcept nogil:
    """Add the penalty's gradient to `summed`, unless that is NULL. Returns the weights' squares."""
    cdef doubles squares = no_doubles()
    cdef vec weights, pull
    cdef index i, lanes
    if not penalized:
        return 0
    for i from 0 <= i < count by LANES:
        lanes = min(<index>LANES, count - i)
        weights = load_first(u.params + first + i, lanes)
        pull = penalty_slope(u, first + i, weights, lanes)
        squares = add_as_doubles(squares, weights * pull)
        if summed:
            put(summed + i, splat(u.penalty) * pull, lanes, True)
    return sum_doubles(squares)


cdef inline double apply_update(
    const Update* u, index first, index count, real* summed, bint penalized
) noexcept nogil:
    return (<RunAction>not_inlined(<void*>update_run))(u, first, count, summed, penalized)
