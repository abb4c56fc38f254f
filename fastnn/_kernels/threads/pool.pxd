"""Runs tasks on the threads of pool.pyx."""

cdef enum:
    MAX_THREADS = 256

ctypedef void (*Task)(void* context, Py_ssize_t task, int thread) noexcept nogil

cdef void share_tasks(Task task, void* context, Py_ssize_t n_tasks, int n_threads) noexcept nogil


cdef inline void run_tasks(
    Task task, void* context, Py_ssize_t n_tasks, int n_threads
) noexcept nogil:
    """Run every task once, in no fixed order, on threads numbered from 0 (the caller's)."""
    cdef Py_ssize_t number
    if n_threads > 1 and n_tasks > 1:
        share_tasks(task, context, n_tasks, <int>min(n_threads, n_tasks))
    else:
        for number in range(n_tasks):
            task(context, number, 0)
