/* Vector primitives. The build sets REAL_BITS; the compiler's target sets the width. */
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if REAL_BITS == 32
typedef float real;
typedef uint32_t real_bits;
#define BY_PRECISION(single, double_) single
#else
typedef double real;
typedef uint64_t real_bits;
#define BY_PRECISION(single, double_) double_
#endif

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define REGISTERS 32
#define X86(name) BY_PRECISION(_mm512_##name##_ps, _mm512_##name##_pd)
#elif defined(VECTOR_BYTES) /* any width in portable C, to test its tiling on any processor */
#define REGISTERS 32
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define REGISTERS 16
#define X86(name) BY_PRECISION(_mm256_##name##_ps, _mm256_##name##_pd)
#elif defined(__x86_64__)
#define VECTOR_BYTES 16
#define REGISTERS 16
#define X86(name) BY_PRECISION(_mm_##name##_ps, _mm_##name##_pd)
#else
#define VECTOR_BYTES 16
#define REGISTERS 32
#endif

#define LANES (VECTOR_BYTES * 8 / REAL_BITS)
#define MANTISSA_BITS BY_PRECISION(23, 52)
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)
#define PRIMITIVE static inline __attribute__((always_inline))

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real loose_vec __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));
typedef real_bits bits __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t words __attribute__((vector_size(LANES * 4)));
typedef int32_t signed_words __attribute__((vector_size(LANES * 4)));
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));

PRIMITIVE vec splat(real x) { return x - (vec){0}; }
PRIMITIVE vec load(const real *from) { return *(const loose_vec *)from; }
PRIMITIVE void store(real *to, vec v) { *(loose_vec *)to = v; }
PRIMITIVE real first_lane(vec v) { return v[0]; }
PRIMITIVE bits to_bits(vec v) { return (bits)v; }
PRIMITIVE vec from_bits(bits b) { return (vec)b; }
PRIMITIVE vec from_words(words w) { return __builtin_convertvector((signed_words)w, vec); }
PRIMITIVE doubles no_doubles(void) { return (doubles){0}; }
PRIMITIVE doubles add_as_doubles(doubles sums, vec v) {
    typedef double wide __attribute__((vector_size(LANES * 8)));
    union { wide whole; doubles parts[64 / REAL_BITS]; } x = {__builtin_convertvector(v, wide)};
    return sums + BY_PRECISION(x.parts[0] + x.parts[1], x.parts[0]);
}
PRIMITIVE double sum_doubles(doubles sums) {
    double total = 0;
    for (int lane = 0; lane < VECTOR_BYTES / 8; lane++) total += sums[lane];
    return total;
}
PRIMITIVE words word_lanes(void) { words w; EACH_LANE w[lane] = lane; return w; }
PRIMITIVE bits bit_lanes(void) { bits b; EACH_LANE b[lane] = lane; return b; }

/* A comparison is false for NaN, and gives all ones or all zeros in each lane. */
PRIMITIVE bits less(vec a, vec b) { return (bits)(a < b); }
PRIMITIVE bits equal(vec a, vec b) { return (bits)(a == b); }
PRIMITIVE bits first_lanes(int count) { return less(from_words(word_lanes()), splat(count)); }
PRIMITIVE vec keep(bits mask, vec v) { return (vec)(mask & (bits)v); }
PRIMITIVE vec choose(bits mask, vec a, vec b) {
    return (vec)((mask & (bits)a) | (~mask & (bits)b));
}

/* One bit for each lane. NaN counts as non-zero. */
PRIMITIVE uint64_t nonzero_lanes(vec v) {
#if defined(X86) && VECTOR_BYTES == 64
    __auto_type marks = BY_PRECISION(_mm512_cmpneq_ps_mask, _mm512_cmpneq_pd_mask)(v, splat(0));
    __asm__("" : "+r"(marks)); /* GCC 12 would spill it short, and read it back wide */
    return marks;
#elif defined(X86)
    return X86(movemask)((vec)(v != 0));
#else
    uint64_t marks = 0;
    EACH_LANE marks |= (uint64_t)(v[lane] != 0) << lane;
    return marks;
#endif
}
#define lowest_bit __builtin_ctzll
#define count_bits __builtin_popcountll

/* A NaN in `v` passes through both clamps. */
#ifdef X86
PRIMITIVE vec at_least(vec v, vec low) { return X86(max)(low, v); }
PRIMITIVE vec at_most(vec v, vec high) { return X86(min)(high, v); }
PRIMITIVE vec square_root(vec v) { return X86(sqrt)(v); }
#else
PRIMITIVE vec at_least(vec v, vec low) { return choose(less(v, low), low, v); }
PRIMITIVE vec at_most(vec v, vec high) { return choose(less(high, v), high, v); }
PRIMITIVE vec square_root(vec v) {
    EACH_LANE v[lane] = BY_PRECISION(__builtin_sqrtf, __builtin_sqrt)(v[lane]);
    return v;
}
#endif

#define prefetch __builtin_prefetch
/* Writes an element back as it is. */
PRIMITIVE void touch(real *at) { *(volatile real *)at = *(volatile real *)at; }
/* Into the second-level cache, which can have more lines under way. */
#define prefetch_far(address) __builtin_prefetch(address, 0, 2)

/* These touch only `count` elements, 1 to LANES. The other lanes load as zero. */
PRIMITIVE vec load_first(const real *from, int count) {
    if (__builtin_constant_p(count) && count == LANES) return load(from);
#if defined(X86) && VECTOR_BYTES == 64
    return X86(maskz_loadu)((1u << count) - 1, from);
#elif defined(X86) && VECTOR_BYTES == 32
    return X86(maskload)(from, (__m256i)first_lanes(count));
#else
    if (count == LANES) return load(from);
    vec v = {0};
    EACH_LANE if (lane < count) v[lane] = from[lane];
    return v;
#endif
}

PRIMITIVE void store_first(real *to, vec v, int count) {
    if (count == LANES) { store(to, v); return; }
#if defined(X86) && VECTOR_BYTES == 64
    X86(mask_storeu)(to, (1u << count) - 1, v);
#elif defined(X86) && VECTOR_BYTES == 32
    X86(maskstore)(to, (__m256i)first_lanes(count), v);
#else
    EACH_LANE if (lane < count) to[lane] = v[lane];
#endif
}

/* Copies or adds up to four elements, as one short vector where it can. */
PRIMITIVE void put_few(real *to, const real *from, int count, int add) {
    typedef real four __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real))));
    if (count == 4 && add) *(four *)to += *(const four *)from;
    else if (count == 4) *(four *)to = *(const four *)from;
    else for (int i = 0; i < count; i++) to[i] = add ? to[i] + from[i] : from[i];
}

/* Trades the odd groups of `size` lanes in `a` for the even ones in `b`: a step of a transpose. */
PRIMITIVE void trade_lanes(vec *a, vec *b, int size) {
    vec low, high;
#ifdef __clang__
    EACH_LANE low[lane] = lane & size ? (*b)[lane ^ size] : (*a)[lane];
    EACH_LANE high[lane] = lane & size ? (*b)[lane] : (*a)[lane ^ size];
#else
    bits lanes = bit_lanes(), odd = (bits)((lanes & size) != 0);
    low = __builtin_shuffle(*a, *b, lanes + (odd & (LANES - size)));
    high = __builtin_shuffle(*a, *b, lanes + size + (odd & (LANES - size)));
#endif
    *a = low;
    *b = high;
}

/* Identities that the optimiser cannot see through. It would otherwise read a vector again for each
   use, and work out all of a tile's addresses beforehand, only to keep them on the stack. */
#define opaque(pointer) ({ __auto_type p_ = (pointer); __asm__ volatile("" : "+r"(p_)); p_; })
/* Every function of a .pxd file is inlined. A call through this keeps a large one out of line. */
#define not_inlined(function) opaque(function)
PRIMITIVE vec in_register(vec v) {
#ifdef X86
    __asm__("" : "+v"(v));
#endif
    return v;
}

/* Pairs of bfloat16, each in the 32 bits of one float lane. Compilers emit these instructions only
   where asked, and the plan asks only on processors that have them. */
#if defined(__AVX512BF16__) && REAL_BITS == 32
#define HAS_BFLOAT16 1
PRIMITIVE vec splat_pair(const real *from) { return _mm512_set1_ps(*from); }
/* Rounds the 2 LANES elements of `low` and `high`, and pairs the neighbours. */
PRIMITIVE vec pair_neighbours(vec low, vec high) { return (vec)_mm512_cvtne2ps_pbh(high, low); }
/* Rounds both, and pairs each lane of `first` with the same lane of `second`. */
PRIMITIVE vec pair_lanes(vec first, vec second) {
    words places = word_lanes() * 0x10001 + (LANES << 16);
    __m512i rounded = (__m512i)pair_neighbours(first, second);
    return (vec)_mm512_permutexvar_epi16((__m512i)places, rounded);
}
PRIMITIVE vec add_pair_products(vec sums, vec a, vec b) {
    return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
}
#else
#define HAS_BFLOAT16 0
#define splat_pair(from) (__builtin_trap(), splat(0))
#define pair_neighbours(low, high) (__builtin_trap(), (low) + (high))
#define pair_lanes pair_neighbours
#define add_pair_products(sums, a, b) (__builtin_trap(), (sums) + (a) * (b))
#endif
