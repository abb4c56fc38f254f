"""The primitives of simd.h, and shuffles built on them.

Cython takes the vector types for scalars, so `a * b + c` is a vector FMA. Comparisons must go
through `less` and `equal`. Loops by LANES use `for ... from ... by`, since `range` becomes a C loop
only when Cython itself knows the step.
"""

from libc.stdint cimport uint64_t

from fastnn._kernels.simd.counting cimport index


cdef extern from "simd.h" nogil:
    ctypedef float real  # float or double, as the module was built
    ctypedef unsigned int real_bits
    ctypedef float vec  # LANES reals
    ctypedef unsigned int bits  # a vec's bits, lane by lane
    ctypedef unsigned int words  # 32 bits for each lane of a vec
    ctypedef double doubles  # running sums in double precision
    enum: LANES, REGISTERS, REAL_BITS, MANTISSA_BITS, VECTOR_BYTES, HAS_BFLOAT16

    vec splat(double x)
    vec load(const real* source)
    vec load_first(const real* source, index count)
    void store(real* target, vec v)
    void store_first(real* target, vec v, index count)
    void put_few(real* target, const real* source, int count, bint add)
    real first_lane(vec v)
    bits to_bits(vec v)
    vec from_bits(bits b)
    vec from_words(words w)
    doubles no_doubles()
    doubles add_as_doubles(doubles sums, vec v)
    double sum_doubles(doubles sums)
    words word_lanes()
    bits less(vec a, vec b)
    bits equal(vec a, vec b)
    bits first_lanes(index count)
    vec keep(bits mask, vec v)
    vec choose(bits mask, vec a, vec b)
    uint64_t nonzero_lanes(vec v)
    int lowest_bit(uint64_t marks)
    int count_bits(uint64_t marks)
    vec at_least(vec v, vec low)
    vec at_most(vec v, vec high)
    vec square_root(vec v)
    void prefetch(const void* address)
    void touch(real* element)
    void prefetch_far(const void* address)
    void trade_lanes(vec* a, vec* b, int size)
    void* opaque(const void* pointer)
    void* not_inlined(void* function)
    vec in_register(vec v)
    vec splat_pair(const real* source)
    vec pair_neighbours(vec low, vec high)
    vec pair_lanes(vec first, vec second)
    vec add_pair_products(vec sums, vec a, vec b)

cdef enum:
    SINGLE = REAL_BITS == 32
    LINE = 64 * 8 // REAL_BITS  # elements in a cache line


cdef inline real* advanced(const real* pointer, index step) noexcept nogil:
    return <real*>opaque(pointer + step)


cdef inline vec load_up_to(const real* source, index count) noexcept nogil:
    """Up to LANES elements. The lanes past `count` are zero, and their memory is not touched."""
    if count >= LANES:
        return load(source)
    return load_first(source, count) if count > 0 else splat(0)


cdef inline void transpose_step(vec* square, int size) noexcept nogil:
    cdef int i
    if size < LANES:
        for i in range(LANES):
            if not i & size:
                trade_lanes(&square[i], &square[i + size], size)


cdef inline void transpose(vec* square, bint few_wanted) noexcept nogil:
    """The steps commute. Their order lets the compiler drop those on unwanted or absent vectors."""
    transpose_step(square, 8 if few_wanted else 1)
    transpose_step(square, 4 if few_wanted else 2)
    transpose_step(square, 2 if few_wanted else 4)
    transpose_step(square, 1 if few_wanted else 8)


cdef inline void sum_step(vec* square, int size) noexcept nogil:
    cdef int i
    if size < LANES:
        for i in range(LANES):
            if i % (2 * size) == 0:
                trade_lanes(&square[i], &square[i + size], size)
                square[i] += square[i + size]


cdef inline vec sum_each(vec* square) noexcept nogil:
    """The sums of LANES vectors, one in each lane."""
    sum_step(square, 1)
    sum_step(square, 2)
    sum_step(square, 4)
    sum_step(square, 8)
    return square[0]


cdef inline vec fold(vec v, int size, bint largest) noexcept nogil:
    cdef vec other = v
    if size >= LANES:
        return v
    trade_lanes(&v, &other, size)
    return at_least(v, other) if largest else v + other


cdef inline vec across_lanes(vec v, bint largest) noexcept nogil:
    """The sum, or the maximum, of all lanes, in every lane."""
    v = fold(v, 8, largest)
    v = fold(v, 4, largest)
    v = fold(v, 2, largest)
    return fold(v, 1, largest)


cdef inline real sum_lanes(vec v) noexcept nogil:
    return first_lane(across_lanes(v, False))
