# The arithmetic limit that the benchmarks set the kernels against.

def fma_peak():
    """Floating-point operations a second on one core, from multiply-adds in registers alone."""
    cdef vec sums[12]
    cdef double start = monotonic()
    cdef vec factor = splat(1 / (2 + start)), term = splat(start), total = splat(0)
    cdef int i, _turn, n_turns = 5000000
    for i in range(12):
        sums[i] = splat(i)
    for _turn in range(n_turns):
        for i in range(12):
            sums[i] = sums[i] * factor + term
    for i in range(12):
        total += sums[i]
    # The test keeps the compiler from dropping the loop.
    return 24.0 * LANES * n_turns / (monotonic() - start) if sum_lanes(total) > 0 else NAN
