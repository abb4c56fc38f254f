"""Describes the processor, in code that any processor can run."""

from fastnn._kernels.simd.machine cimport cache_bytes, has_avx2, has_avx512, has_bfloat16, is_amd


def instruction_sets():
    """The kernel variants that this processor can run, fastest first."""
    supported = {"avx512": has_avx512(), "avx2": has_avx2(), "baseline": True}
    return [name for name in supported if supported[name]]


def bfloat16_maker():
    """Who made this processor, "AMD" or "other", if it has bfloat16 instructions."""
    if not has_bfloat16():
        return None
    return "AMD" if is_amd() else "other"


def cache_size(int level):
    """In bytes, of the second or third level. It is 0 where the system does not say."""
    return max(cache_bytes(level), 0)
