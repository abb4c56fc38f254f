# Keeps a long native loop answering to Ctrl-C and to its deadline.

cdef double SIGNAL_SECONDS = 0.05

cdef enum:
    CLOCK_WORK = 20000000  # between two looks at the clock

cdef struct Pacer:
    uint64_t callers_mode
    double deadline
    double next_signal_check
    index work


cdef inline Pacer enter_kernels(double deadline) noexcept nogil:
    return Pacer(flush_subnormals(), deadline, 0, 0)


cdef inline void leave_kernels(const Pacer* pacer) noexcept nogil:
    set_float_mode(pacer.callers_mode)


cdef int out_of_time(Pacer* pacer, index work) except -1 nogil:
    """Count some finished work. Raises what a signal handler raises."""
    cdef double now
    pacer.work += work
    if pacer.work < CLOCK_WORK:
        return False
    now, pacer.work = monotonic(), 0
    if pacer.next_signal_check == 0:
        pacer.next_signal_check = now + SIGNAL_SECONDS
    elif now > pacer.next_signal_check:
        pacer.next_signal_check = now + SIGNAL_SECONDS
        leave_kernels(pacer)
        with gil:
            PyErr_CheckSignals()
        flush_subnormals()
    if now > pacer.deadline:
        pacer.work = CLOCK_WORK  # so that the next call says so too
    return now > pacer.deadline
