"""Predicts with many networks on encoded rows. Each block is encoded once, for all of them."""

from libc.string cimport memset

from fastnn._kernels.data.table cimport Selection, part_of
from fastnn._kernels.layers.block cimport Block, Job, last_layer, outputs_of, start_block
from fastnn._kernels.passes.network cimport forward
from fastnn._kernels.product.matrix cimport Matrix, element
from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.vector cimport real

cimport libc.math

cdef enum OutputLink:
    IDENTITY
    EXP
    SIGMOID
    SOFTMAX

cdef struct Member:
    Job job  # all but its rows and its scratch
    bint ends_fold

cdef struct EnsemblePass:
    const Member* members  # (n_members,), fold by fold
    index n_members
    index n_folds
    index n_out
    OutputLink link
    const double* features  # (n_rows, n_features)
    double* outputs  # (n_rows, n_out), zero at first
    Selection rows
    index block_rows
    # Each thread has a fold's logits (block_rows, n_out), the entries, and one member's scratch.
    real* scratch
    index entries_at
    index member_at
    index thread_size


cdef inline void apply_link(double* logits, index n_out, OutputLink link) noexcept nogil:
    """To one row. Double precision keeps the tails of probabilities, and their sum."""
    cdef double top = 0, total = 0
    cdef index i
    if link == IDENTITY:
        return
    if link == SOFTMAX:
        top = logits[0]
        for i in range(n_out):
            top = max(top, logits[i])
    for i in range(n_out):
        if link == SIGMOID:
            logits[i] = 1 / (1 + libc.math.exp(-logits[i]))
        else:
            logits[i] = libc.math.exp(logits[i] - top)
            total += logits[i]
    if link == SOFTMAX:
        for i in range(n_out):
            logits[i] /= total


cdef inline void add_fold(const EnsemblePass* p, Selection rows, double* logits) noexcept nogil:
    """Add one fold's share to the outputs, and clear its logits for the next."""
    cdef double* outputs = p.outputs + rows.first * p.n_out
    cdef index i
    for i in range(rows.count):
        apply_link(logits + i * p.n_out, p.n_out, p.link)
    for i in range(rows.count * p.n_out):
        outputs[i] += logits[i] / p.n_folds
        logits[i] = 0


cdef inline void ensemble_task(void* context, index task, int thread) noexcept nogil:
    cdef const EnsemblePass* p = <EnsemblePass*>context
    cdef Selection rows = part_of(p.rows, task * p.block_rows, p.block_rows)
    cdef real* own = p.scratch + thread * p.thread_size
    cdef double* fold_logits = <double*>own
    cdef Matrix logits
    cdef index member, row, col
    cdef Job job
    cdef Block b
    memset(fold_logits, 0, rows.count * p.n_out * sizeof(double))
    for member in range(p.n_members):
        job = p.members[member].job
        job.problem.encoded.values, job.progress.scratch = p.features, own + p.member_at
        start_block(&b, &job, rows, rows.first, 0, 0)
        b.entries, b.entries_loaded = own + p.entries_at, member > 0
        forward(&b)
        logits = outputs_of(&b, last_layer(&b))
        for row in range(rows.count):
            for col in range(p.n_out):
                fold_logits[row * p.n_out + col] += element(logits, row, col)[0]
        if p.members[member].ends_fold:
            add_fold(p, rows, fold_logits)
