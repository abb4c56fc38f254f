"""Keeps a long native loop answering to Ctrl-C and to its deadline."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport monotonic
from libc.stdint cimport uint64_t

from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.machine cimport flush_subnormals, set_float_mode

cdef enum:
    CLOCK_WORK = 20000000  # multiply-adds between two looks at the clock
    SIGNAL_CHECKS = 20  # a second

cdef struct Pacer:
    uint64_t callers_mode
    double deadline
    double next_signal_check
    index work  # since the last look
    index n_polls  # looks so far


cdef inline Pacer enter_kernels(double deadline) noexcept nogil:
    return Pacer(flush_subnormals(), deadline, 0, 0, 0)


cdef inline void leave_kernels(const Pacer* pacer) noexcept nogil:
    set_float_mode(pacer.callers_mode)


cdef inline int out_of_time(Pacer* pacer, index work) except -1 nogil:
    """Count some finished work. Raises what a signal handler raises."""
    cdef double now
    pacer.work += work
    if pacer.work < CLOCK_WORK:
        return False
    now, pacer.work = monotonic(), 0
    pacer.n_polls += 1
    if pacer.next_signal_check == 0:
        pacer.next_signal_check = now + 1.0 / SIGNAL_CHECKS
    elif now > pacer.next_signal_check:
        pacer.next_signal_check = now + 1.0 / SIGNAL_CHECKS
        leave_kernels(pacer)
        with gil:
            PyErr_CheckSignals()
        flush_subnormals()
    if now > pacer.deadline:
        pacer.work = CLOCK_WORK  # so that the next call says so too
    return now > pacer.deadline
