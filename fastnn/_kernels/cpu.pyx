"""Detects the instruction sets, in code that any processor can run."""

from fastnn._kernels.machine cimport has_avx2, has_avx512


def instruction_sets():
    """The kernel variants that this processor can run, fastest first."""
    supported = {"avx512": has_avx512(), "avx2": has_avx2(), "baseline": True}
    return [name for name in supported if supported[name]]
