"""The worker threads that all kernel variants share.

The caller never waits for a worker to arrive: it takes whatever tasks are left. A busy core or a
sleeping worker thus costs little, and a forked child needs only to forget the parent's workers.
OpenMP's barriers give neither.
"""

import os

from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from cpython.time cimport monotonic

from fastnn._kernels.simd.machine cimport (
    atomic_add,
    atomic_get,
    atomic_swap,
    flush_subnormals,
    spin_pause,
    yield_core,
)


cdef extern from "pythread.h" nogil:  # Cython's own declarations ask for the GIL; these need none
    PyThread_type_lock PyThread_allocate_lock()
    unsigned long PyThread_start_new_thread(void (*function)(void*) noexcept nogil, void* argument)

# Long enough to bridge a solver's own work between two evaluations.
cdef double SPIN_SECONDS = 1e-3

cdef enum:
    SPINS_PER_YIELD = 512
    CACHE_LINE_PAIR = 128

cdef struct Member:
    # Each thread starts on the same range of tasks every time, whose data is in its cache.
    Py_ssize_t next_task
    Py_ssize_t stop_task
    char apart_from_sleep[CACHE_LINE_PAIR]
    Py_ssize_t asleep
    PyThread_type_lock alarm
    char apart_from_next[CACHE_LINE_PAIR]

cdef struct Pool:
    Py_ssize_t taken
    int n_workers
    char apart_from_job[CACHE_LINE_PAIR]
    Py_ssize_t generation  # odd while a job is open
    Py_ssize_t n_threads
    Task task
    void* context
    char apart_from_count[CACHE_LINE_PAIR]
    Py_ssize_t workers_inside
    char apart_from_members[CACHE_LINE_PAIR]
    Member members[MAX_THREADS]

cdef Pool pool


cdef void take_tasks(int thread) noexcept nogil:
    """Finish this thread's range of tasks, then help with the others'."""
    cdef Py_ssize_t turn, number
    cdef Member* owner
    for turn in range(pool.n_threads):
        owner = &pool.members[(thread + turn) % pool.n_threads]
        while atomic_get(&owner.next_task) < owner.stop_task:
            number = atomic_add(&owner.next_task, 1)
            if number < owner.stop_task:
                pool.task(pool.context, number, thread)


cdef inline bint spin(Py_ssize_t* spins) noexcept nogil:
    """Wait a moment. True when the core was offered to other threads."""
    spin_pause()
    spins[0] += 1
    if spins[0] % SPINS_PER_YIELD:
        return False
    yield_core()
    return True


cdef Py_ssize_t await_job(int thread, Py_ssize_t last_job) noexcept nogil:
    cdef Py_ssize_t job, spins = 0
    cdef double sleep_at = 0
    while True:
        job = atomic_get(&pool.generation)
        if job & 1 and job != last_job and thread < atomic_get(&pool.n_threads):
            return job
        if not spin(&spins):
            continue
        if sleep_at == 0:
            sleep_at = monotonic() + SPIN_SECONDS
        elif monotonic() > sleep_at:
            atomic_swap(&pool.members[thread].asleep, True)
            PyThread_acquire_lock(pool.members[thread].alarm, WAIT_LOCK)
            sleep_at = 0


cdef void work(void* member) noexcept nogil:
    cdef int thread = <int>(<Member*>member - pool.members)
    cdef Py_ssize_t job = 0
    flush_subnormals()
    while True:
        job = await_job(thread, job)
        atomic_add(&pool.workers_inside, 1)
        if atomic_get(&pool.generation) == job:
            take_tasks(thread)
        atomic_add(&pool.workers_inside, -1)


cdef void start_workers(int n_workers) noexcept nogil:
    """Start workers until there are enough, or the system refuses."""
    cdef Member* member
    while pool.n_workers < n_workers:
        member = &pool.members[pool.n_workers + 1]
        member.asleep = False
        if member.alarm == NULL:
            member.alarm = PyThread_allocate_lock()
            if member.alarm == NULL:
                return
            PyThread_acquire_lock(member.alarm, WAIT_LOCK)
        if <long>PyThread_start_new_thread(work, member) == -1:
            return
        pool.n_workers += 1


cdef void share_tasks(Task task, void* context, Py_ssize_t n_tasks, int n_threads) noexcept nogil:
    cdef Py_ssize_t thread, spins = 0
    if atomic_swap(&pool.taken, True):
        run_tasks(task, context, n_tasks, 1)  # another Python thread has the workers
        return
    start_workers(n_threads - 1)
    pool.task, pool.context, pool.n_threads = task, context, n_threads
    for thread in range(n_threads):
        pool.members[thread].next_task = n_tasks * thread // n_threads
        pool.members[thread].stop_task = n_tasks * (thread + 1) // n_threads
    atomic_add(&pool.generation, 1)
    for thread in range(1, n_threads):
        if atomic_get(&pool.members[thread].asleep):
            atomic_swap(&pool.members[thread].asleep, False)
            PyThread_release_lock(pool.members[thread].alarm)
    take_tasks(0)
    atomic_add(&pool.generation, 1)
    while atomic_get(&pool.workers_inside):
        spin(&spins)
    atomic_swap(&pool.taken, False)


def _forget_workers():
    pool.taken = pool.n_workers = pool.generation = pool.workers_inside = 0
    for thread in range(MAX_THREADS):
        pool.members[thread].asleep, pool.members[thread].alarm = False, NULL


if os.name == "posix":
    os.register_at_fork(after_in_child=_forget_workers)
