"""An epoch's row order: a keyed bijection on a power of two, less the values past the last row.

Unlike a chain of swaps it has no step that waits for another, and numpy can compute the same.
"""

from libc.stdint cimport uint64_t

from fastnn._kernels.simd.counting cimport index

cdef enum:
    SHUFFLE_ROUNDS = 4
    SHUFFLE_RUN = 256


cdef inline uint64_t random_key(uint64_t seed, uint64_t step, uint64_t stream) noexcept nogil:
    """SplitMix64 (Steele, Lea and Flood, 2014) of the three."""
    cdef uint64_t x = seed + step * 0x9E3779B97F4A7C15ULL + stream * 0xD1B54A32D192ED03ULL
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline void shuffle(index* order, index n_rows, uint64_t seed, uint64_t step) noexcept nogil:
    """Fill order[:n_rows]. The element after them is overwritten too."""
    cdef uint64_t keys[SHUFFLE_ROUNDS]
    cdef uint64_t run[SHUFFLE_RUN]
    cdef uint64_t x, mask, first = 0
    cdef index filled = 0
    cdef int i, turn, n_bits = 8
    while (<index>1 << n_bits) < n_rows:
        n_bits += 1
    mask = (<uint64_t>1 << n_bits) - 1
    for turn in range(SHUFFLE_ROUNDS):
        keys[turn] = random_key(seed, step, -1 - turn)
    while filled < n_rows:
        for i in range(SHUFFLE_RUN):
            x = first + i
            for turn in range(SHUFFLE_ROUNDS):
                x = (x * (keys[turn] >> 32 | 1) + keys[turn]) & mask
                x ^= x >> (n_bits // 2)
            run[i] = x
        for i in range(SHUFFLE_RUN):
            order[filled] = run[i]
            filled += run[i] < <uint64_t>n_rows
        first += SHUFFLE_RUN
