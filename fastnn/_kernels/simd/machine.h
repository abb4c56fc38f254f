/* Primitives of the processor: features, atomics and the floating-point mode. */
#include <stddef.h>
#include <stdint.h>

#define atomic_get(at) __atomic_load_n(at, __ATOMIC_SEQ_CST)
#define atomic_add(at, amount) __atomic_fetch_add(at, amount, __ATOMIC_SEQ_CST)
#define atomic_swap(at, value) __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST)

#ifdef _WIN32
__declspec(dllimport) int __stdcall SwitchToThread(void);
#define yield_core SwitchToThread
#else
#include <sched.h>
#include <unistd.h>
#define yield_core sched_yield
#endif

#ifdef _SC_LEVEL2_CACHE_SIZE
#define cache_bytes(level) sysconf(level == 2 ? _SC_LEVEL2_CACHE_SIZE : _SC_LEVEL3_CACHE_SIZE)
#else
#define cache_bytes(level) 0
#endif

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#define FLUSH_SUBNORMALS 0x8040
#define get_float_mode _mm_getcsr
#define set_float_mode _mm_setcsr
#define spin_pause _mm_pause
#define has_avx2() \
    (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") \
     && __builtin_cpu_supports("bmi"))
#define has_avx512() \
    (has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") \
     && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
#define is_amd() __builtin_cpu_is("amd")
static inline int has_bfloat16(void) {
    unsigned a, b, c, d;
    return has_avx512() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 5 & 1;
}
#else
#define is_amd() 0
#define has_bfloat16() 0
#define has_avx2() 0
#define has_avx512() 0
#if defined(__aarch64__)
#define FLUSH_SUBNORMALS (1 << 24)
static inline uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
#define set_float_mode(mode) __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)(mode)) : "memory")
#define spin_pause() __asm__ volatile("yield")
#else
#define FLUSH_SUBNORMALS 0
#define get_float_mode() 0
#define set_float_mode(mode) (void)(mode)
#define spin_pause() (void)0
#endif
#endif
