"""Looks for NaN and infinity in a whole table, before training changes anything."""

from fastnn._kernels.data.table cimport Selection, Table, holds_reals, view_rows
from fastnn._kernels.product.matrix cimport Matrix, as_lines, row_range
from fastnn._kernels.product.reductions cimport all_finite
from fastnn._kernels.simd.counting cimport ceil_div, index
from fastnn._kernels.threads.pool cimport run_tasks

cdef enum:
    SCAN_SIZE = 1 << 16  # elements in a task

cdef struct Scan:
    Matrix lines
    index slice_rows
    bint found_flaw


cdef inline void scan_task(void* context, index task, int _thread) noexcept nogil:
    cdef Scan* s = <Scan*>context
    if not all_finite(row_range(s.lines, task * s.slice_rows, s.slice_rows)):
        s.found_flaw = True


cdef inline bint scan(const Table* t, int n_threads) noexcept nogil:
    """Whether the table holds reals along memory, all of them finite."""
    if not holds_reals(t) or (t.col_stride != t.itemsize and t.row_stride != t.itemsize):
        return False
    cdef Matrix lines = as_lines(view_rows(t, Selection(NULL, 0, t.rows)))
    cdef Scan s = Scan(lines, ceil_div(SCAN_SIZE, lines.cols), False)
    run_tasks(scan_task, &s, ceil_div(lines.rows, s.slice_rows), n_threads)
    return not s.found_flaw
