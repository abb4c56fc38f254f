"""The primitives of machine.h."""

from libc.stdint cimport uint64_t


cdef extern from "machine.h" nogil:
    Py_ssize_t atomic_get(Py_ssize_t* at)
    Py_ssize_t atomic_add(Py_ssize_t* at, Py_ssize_t amount)
    Py_ssize_t atomic_swap(Py_ssize_t* at, Py_ssize_t value)
    void yield_core()
    void spin_pause()
    bint has_avx2()
    bint has_avx512()
    bint has_bfloat16()
    bint is_amd()
    long cache_bytes(int level)
    const uint64_t FLUSH_SUBNORMALS
    uint64_t get_float_mode()
    void set_float_mode(uint64_t mode)


cdef inline uint64_t flush_subnormals() noexcept nogil:
    """Make subnormals count as zero on this thread, and return the mode to restore."""
    cdef uint64_t mode = get_float_mode()
    set_float_mode(mode | FLUSH_SUBNORMALS)
    return mode
