"""Elementary functions on vectors. All pass NaN through.

Arguments are reduced as in Cody and Waite, "Software Manual for the Elementary Functions", 1980.
The polynomials have their highest power first. Those with two precisions are Chebyshev fits.
"""

from libc.math cimport cos, sin

from fastnn._kernels.simd.vector cimport (
    LANES, MANTISSA_BITS, REAL_BITS, REGISTERS, SINGLE, at_least, at_most, bits, choose, from_bits,
    keep, less, load, nonzero_lanes, real, splat, store, to_bits, vec,
)


cdef extern from *:
    """
    static const double EXP_32[] = {0.00139262508, 0.00836323288, 0.0416665542, 0.166665767, 0.5};
    static const double EXP_64[] = {
        2.5100472505694996e-08, 2.7620201591031547e-07, 2.7557268276905696e-06,
        2.4801521057868204e-05, 0.00019841269863171557, 0.0013888888917367081,
        0.008333333333330039, 0.041666666666623824, 0.16666666666666666, 0.5000000000000001};
    static const double LOG_32[] = {0.268514980, 0.282366198, 0.400075606, 0.666666403};
    static const double LOG_64[] = {
        0.1616404561194353, 0.08800738486144674, 0.12001072809590713, 0.13314144209654935,
        0.15385570064958623, 0.18181789436132859, 0.22222222717427864, 0.2857142856710876,
        0.40000000000014585, 0.6666666666666666};
    static const double TAIL_32[] = {
        4.06540789e-05, 3.23350308e-05, -0.00039393802, -0.000869049115, 0.00188031388,
        0.0150988284, 0.0466310461, 0.0967843899, 0.151974149, 0.188821282};
    static const double TAIL_64[] = {
        -4.434351260987277e-10, 3.211454717481317e-10, 4.1340111938766006e-09,
        -4.9020847852348786e-09, -1.997462688140565e-08, 4.057979420118391e-08,
        6.655819747208905e-08, -2.5677372017785853e-07, -1.5655171917399e-07,
        1.4807449569186901e-06, 1.7881843773272038e-07, -8.786411146455962e-06,
        -4.769768720984189e-07, 5.777378769692185e-05, 3.3336064725932094e-05,
        -0.0004077046219705911, -0.0008699230907225889, 0.0018850472422843282,
        0.0150991437226906, 0.046630464489891804, 0.09678435018555413, 0.15197416049297327,
        0.18882128260393788};
    static const double SINE[] = {
        1.9572941063391263e-20, -8.22063524662433e-18, 2.8114572543455206e-15,
        -7.647163731819816e-13, 1.6059043836821613e-10, -2.505210838544172e-08,
        2.7557319223985893e-06, -0.0001984126984126984, 0.008333333333333333,
        -0.16666666666666666};
    static const double COSINE[] = {
        -8.896791392450574e-22, 4.110317623312165e-19, -1.5619206968586225e-16,
        4.779477332387385e-14, -1.1470745597729725e-11, 2.08767569878681e-09,
        -2.755731922398589e-07, 2.48015873015873e-05, -0.001388888888888889,
        0.041666666666666664, -0.5};
    """
    # C arrays, since the compiler can only fold constants that Cython does not assign at import.
    const double[5] EXP_32
    const double[10] EXP_64  # (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2
    const double[4] LOG_32
    const double[10] LOG_64  # (2 atanh(s) / s - 2) / s**2, in s**2, for |s| <= 1 / 3
    const double[10] TAIL_32
    const double[23] TAIL_64  # Phi(-z) exp(z**2 / 2) / t, in 2 t - 1, for t = 4 / (4 + z)
    const double[10] SINE  # the Taylor series of (sin(r) - r) / r**3, in r**2
    const double[11] COSINE  # the same of (cos(r) - 1) / r**2

cdef enum:
    EXPONENT_BIAS = (1 << (REAL_BITS - MANTISSA_BITS - 2)) - 1
    # One vector's steps wait on each other, so loops give the compiler several to interleave.
    TOGETHER = REGISTERS // 8

cdef struct Pair:
    vec value
    vec slope


cdef inline vec polynomial(vec x, const double* coefficients, int count) noexcept nogil:
    # Two interleaved chains halve the latency, which is what bounds these functions.
    cdef vec square = x * x
    cdef vec leading = splat(coefficients[0]), trailing = splat(coefficients[1])
    cdef int pair
    for pair in range(1, count // 2):
        leading = leading * square + splat(coefficients[2 * pair])
        trailing = trailing * square + splat(coefficients[2 * pair + 1])
    if count % 2:
        return trailing * x + (leading * square + splat(coefficients[count - 1]))
    return leading * x + trailing


cdef inline vec magnitude(vec x) noexcept nogil:
    return from_bits(to_bits(x) & ~to_bits(splat(-0.0)))


cdef inline vec negative_magnitude(vec x) noexcept nogil:
    return from_bits(to_bits(x) | to_bits(splat(-0.0)))


cdef inline vec rounder() noexcept nogil:
    """Adding this rounds to an integer, and leaves it in the low bits as a biased exponent."""
    return splat(1.5 * (1LL << MANTISSA_BITS) + EXPONENT_BIAS)


cdef inline vec power_of_two(vec rounded) noexcept nogil:
    return from_bits(to_bits(rounded) << MANTISSA_BITS)


cdef struct Exponential:  # exp(x) = 2**n * (1 + excess)
    vec rounded  # n + rounder()
    vec excess


cdef inline Exponential split_exp(vec x) noexcept nogil:
    cdef vec rounded = x * splat(1.4426950408889634) + rounder()
    cdef vec n = rounded - rounder()
    # log(2) in two parts, the first so short that its product with n is exact.
    cdef vec r = x - n * splat(0.693145751953125) - n * splat(1.4286068203094173e-06)
    cdef vec series = polynomial(r, EXP_32, 5) if SINGLE else polynomial(r, EXP_64, 10)
    return Exponential(rounded, r * r * series + r)


cdef inline vec exp_of_negative(vec x) noexcept nogil:
    """exp(x) for x <= 0. At the clamp, the power of two has all bits zero."""
    cdef Exponential e = split_exp(at_least(x, splat(-88 if SINGLE else -709)))
    cdef vec scale = power_of_two(e.rounded)
    return scale * e.excess + scale


cdef inline vec exp(vec x) noexcept nogil:
    cdef vec limit = splat(100 if SINGLE else 800)
    cdef Exponential e = split_exp(at_most(at_least(x, -limit), limit))
    # Two factors reach the ends of the range, where one power of two would overflow first.
    cdef vec half = (e.rounded - rounder()) * splat(0.5) + rounder()
    cdef vec scale = power_of_two(half)
    return (scale * e.excess + scale) * power_of_two(e.rounded - half + rounder())


cdef inline vec expm1(vec x) noexcept nogil:
    """exp(x) - 1, with x clamped to +-40."""
    cdef Exponential e = split_exp(at_most(at_least(x, splat(-40)), splat(40)))
    cdef vec scale = power_of_two(e.rounded)
    return scale * e.excess + (scale - splat(1))


cdef inline vec tanh(vec x) noexcept nogil:
    """tanh(n log(2) / 2 + r) by the addition formula, so one division serves a Padé form too."""
    cdef vec size = at_most(magnitude(x), splat(20))
    cdef vec rounded = size * splat(2.8853900817779268) + rounder()
    cdef vec r = size - (rounded - rounder()) * splat(0.34657359027997264)
    cdef vec t = r * r, power = power_of_two(rounded)
    cdef vec odd, even  # tanh(r) = (r + odd) / (1 + even)
    if SINGLE:
        odd, even = r * t * splat(1 / 15.0), t * splat(0.4)
    else:
        odd = r * t * (t * splat(1 / 495.0) + splat(4 / 33.0))
        even = t * (t * (t * splat(1 / 10395.0) + splat(2 / 99.0)) + splat(5 / 11.0))
    cdef vec minus = power - splat(1), plus = power + splat(1)
    # The small terms are summed first, so that only one sum rounds at full size.
    cdef vec above = minus + (plus * (r + odd) + minus * even)
    cdef vec result = above / (plus + (minus * (r + odd) + plus * even))
    return from_bits(to_bits(result) | (to_bits(x) & to_bits(splat(-0.0))))


cdef inline vec sigmoid_from(vec x, vec decay) noexcept nogil:
    """The sigmoid of x, given decay = exp(-|x|)."""
    return at_least(decay, keep(less(splat(0), x), splat(1))) / (splat(1) + decay)


cdef inline vec sigmoid(vec x) noexcept nogil:
    return sigmoid_from(x, exp_of_negative(negative_magnitude(x)))


cdef inline vec twice_atanh(vec s) noexcept nogil:
    """log((1 + s) / (1 - s)) for |s| <= 1 / 3."""
    cdef vec series = polynomial(s * s, LOG_32, 4) if SINGLE else polynomial(s * s, LOG_64, 10)
    return s * (s * s * series + splat(2))


cdef inline vec log1p(vec x) noexcept nogil:
    """log(1 + x) for 0 <= x <= 1."""
    return twice_atanh(x / (x + splat(2)))


cdef inline vec log(vec x) noexcept nogil:
    cdef bits exponent = to_bits(x * splat(1.4142135623730951)) >> MANTISSA_BITS
    cdef vec nearest = from_bits(exponent << MANTISSA_BITS)
    cdef vec offset = splat(1LL << MANTISSA_BITS)
    cdef vec n = from_bits(exponent | to_bits(offset)) - (offset + splat(EXPONENT_BIAS))
    return n * splat(0.6931471805599453) + twice_atanh((x - nearest) / (x + nearest))


cdef inline vec normal_cdf_from(vec x, vec bell) noexcept nogil:
    """The standard normal distribution function, given bell = exp(-x**2 / 2)."""
    cdef vec t = splat(4) / (splat(4) + magnitude(x))
    cdef vec u = t + t - splat(1)
    cdef vec tail = bell * t * (
        polynomial(u, TAIL_32, 10) if SINGLE else polynomial(u, TAIL_64, 23)
    )
    return choose(less(x, splat(0)), tail, splat(1) - tail)


cdef inline Pair sine_by_lane(vec x) noexcept nogil:
    cdef real sines[LANES]
    cdef real cosines[LANES]
    cdef int lane
    store(sines, x)
    for lane in range(LANES):
        cosines[lane] = cos(sines[lane])
        sines[lane] = sin(sines[lane])
    return Pair(load(sines), load(cosines))


cdef inline Pair sine_and_cosine(vec x) noexcept nogil:
    """From x = n pi + r, with |r| <= pi / 2."""
    cdef vec shifter = splat(1.5 * (1LL << MANTISSA_BITS))
    cdef vec rounded = x * splat(0.3183098861837907) + shifter
    cdef vec n = rounded - shifter
    cdef bits sign = to_bits(rounded) << (REAL_BITS - 1)  # set where n is odd
    # Pi in parts, the first so short that their products with n are exact.
    cdef vec r = x - n * splat(3.140625) - n * splat(0.0009675025939941406)
    r = r - n * splat(1.5099580252808664e-07) - n * splat(-3.4302489988857658e-15)
    cdef vec square = r * r
    cdef int unneeded = 4 if SINGLE else 0
    cdef vec sine = r + r * square * polynomial(square, &SINE[unneeded], 10 - unneeded)
    cdef vec cosine = splat(1) + square * polynomial(square, &COSINE[unneeded], 11 - unneeded)
    cdef Pair result = Pair(from_bits(to_bits(sine) ^ sign), from_bits(to_bits(cosine) ^ sign))

    cdef bits too_large = less(splat(8192), magnitude(x))  # for that reduction
    cdef Pair exact
    if nonzero_lanes(keep(too_large, splat(1))):
        exact = sine_by_lane(x)
        result.value = choose(too_large, exact.value, result.value)
        result.slope = choose(too_large, exact.slope, result.slope)
    return result
