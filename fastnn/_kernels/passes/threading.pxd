"""How many threads a pass runs on."""

from cpython.time cimport monotonic

from fastnn._kernels.layers.block cimport Job, Plan
from fastnn._kernels.simd.counting cimport ceil_div, index, round_up
from fastnn._kernels.simd.vector cimport LANES
from fastnn._kernels.threads.trial cimport Trial, record_time, runs_alone


cdef inline int threads_for_blocks(const Job* job) noexcept nogil:
    """Threads either take a block each, or all work on one."""
    return 1 if job.plan.rows.shares_layers else job.progress.n_threads


cdef inline double start_timing(Job* job, const Trial* trial) noexcept nogil:
    """Choose the threads for a pass. Returns the time, for `end_timing`."""
    job.progress.n_threads = job.plan.whole.n_threads
    if not job.plan.whole.times_threads:
        return 0
    if runs_alone(trial):
        job.progress.n_threads = 1
    return monotonic()


cdef inline void end_timing(const Job* job, Trial* trial, double start, index rows) noexcept nogil:
    if job.plan.whole.times_threads:
        record_time(trial, monotonic() - start, rows)


cdef inline index chunk_rows(const Plan* plan, index rows) noexcept nogil:
    """Whole vectors, unless that would leave the last chunk much the smallest."""
    rows = ceil_div(rows, plan.rows.n_chunks)
    return round_up(rows, LANES) if 8 * round_up(rows, LANES) <= 9 * rows else rows
