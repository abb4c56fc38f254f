# The arithmetic limit that the benchmarks set the kernels against.

cdef inline double multiply_adds_a_second(bint bfloat16) noexcept:
    cdef vec sums[14]
    cdef double start = monotonic()
    cdef vec factor = splat(1 / (2 + start)), term = splat(start), total = splat(0)
    cdef int i, _turn, n_turns = 5000000
    for i in range(14):
        sums[i] = splat(i)
    for _turn in range(n_turns):
        for i in range(14):
            if bfloat16:
                sums[i] = add_pair_products(sums[i], factor, factor)
            else:
                sums[i] = sums[i] * factor + term
    cdef double seconds = monotonic() - start
    for i in range(14):
        total += sums[i]
    if sum_lanes(total) == -1:  # keeps the compiler from dropping the loop
        return NAN
    return 14.0 * n_turns * LANES * (2 if bfloat16 else 1) / seconds


def fma_peak(bint bfloat16=False):
    """Floating-point operations a second on one core, from multiply-adds in registers alone."""
    if HAS_BFLOAT16 and bfloat16:
        return 2 * multiply_adds_a_second(True)
    return 2 * multiply_adds_a_second(False)
