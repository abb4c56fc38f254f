"""Dropout (Srivastava, Hinton, Krizhevsky, Sutskever and Salakhutdinov, 2014).

A unit's fate is a hash of the seed, the step, the layer and its place in the batch. So it depends
on neither the layout nor the threads, and the numpy backend can compute the same.
"""

from libc.stdint cimport uint32_t

from fastnn._kernels.product.matrix cimport Matrix
from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.vector cimport (
    LANES, from_words, keep, less, load, real, splat, store, vec, word_lanes, words,
)


cdef inline vec draw_24_bits(words counter) noexcept nogil:
    counter = (counter ^ (counter >> 16)) * 0x21F0AAADU
    counter = (counter ^ (counter >> 15)) * 0x735A2D97U
    return from_words(counter >> 8)


cdef inline void drop_units(
    Matrix lines, real* slopes, double rate, uint32_t first, uint32_t per_line, uint32_t per_lane
) noexcept nogil:
    """Drop from scratch whose element (line, i) has counter first + line per_line + i per_lane."""
    cdef vec threshold = splat(<index>(rate * (1 << 24)) - 0.5), boost = splat(1 / (1 - rate))
    cdef vec factor
    cdef words counter
    cdef index line, i, at
    for line in range(lines.rows):
        counter = word_lanes() * per_lane + (first + <uint32_t>line * per_line)
        for i from 0 <= i < lines.cols by LANES:
            at = line * lines.row_step + i
            factor = keep(less(threshold, draw_24_bits(counter)), boost)
            store(lines.data + at, load(lines.data + at) * factor)
            store(slopes + at, load(slopes + at) * factor)
            counter += <uint32_t>LANES * per_lane
