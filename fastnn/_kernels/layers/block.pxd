"""One pass over a network, and one block of rows within it."""

from libc.stdint cimport int32_t, uint64_t

from fastnn._kernels.activations.formulas cimport Activation
from fastnn._kernels.data.table cimport Selection, Table
from fastnn._kernels.losses.formulas cimport Link, Loss
from fastnn._kernels.plan.structs cimport LayerPlan, PassPlan, RowPlan, ScratchPlan, TensorPlan
from fastnn._kernels.product.contract cimport Workspace
from fastnn._kernels.product.matrix cimport Matrix, dense_matrix, scratch_matrix
from fastnn._kernels.product.tile cimport GATE
from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.vector cimport real
from fastnn._kernels.updates.rules cimport Update

cdef struct SparseRows:  # compressed sparse rows
    const index* starts  # (rows + 1,)
    const int32_t* columns  # (entries,)
    const real* values  # (entries,)

cdef struct Rescaling:  # of sparse or encoded inputs: x becomes scale * x - offset
    const real* scales  # (n_in,), or NULL
    index n_offsets  # that are not zero
    const index* columns  # (n_offsets,)
    const real* offsets  # (n_offsets,)

cdef struct Feature:  # see fastnn/spec/encoding.py
    bint is_number
    bint flags_gaps
    index first_input
    index n_flags
    double median
    double spread
    double bend
    index n_knots
    const double* knots  # (n_knots,)

cdef struct EncodedRows:  # features that stand for the inputs
    index n_features
    const Feature* features  # (n_features,)
    index max_entries  # that one row can have
    const double* values  # (rows, n_features)

cdef struct Problem:  # what is asked
    real* params  # (n_params,)
    Table inputs  # (rows, n_in); only the shape, if they are sparse or encoded
    SparseRows sparse
    EncodedRows encoded
    Rescaling rescaling
    bint checks_inputs
    Table targets  # (rows, n_out), or class indices (rows, 1)
    bint labelled  # the targets are class indices
    bint checks_targets
    double lowest_target
    double highest_target
    double smoothing
    Table weights  # (rows, 1) or (rows, n_out)
    const real* output_weights  # (n_out,), or NULL
    Loss loss
    Link link  # or NULL
    bint softmax  # whether the outputs are the classes of one label
    const real* loss_parameters  # (n_out,)
    Table given_deltas  # (rows, n_out): derivatives by the logits, in place of a loss
    double delta_scale  # multiplies the derivatives by the logits
    real* input_deltas  # (rows, n_in) to fill, or NULL
    const double* dropout  # a rate for each hidden layer, or NULL
    uint64_t seed

cdef struct Progress:  # what changes
    uint64_t step
    int n_threads  # fewer than planned, while that is found to be quicker
    bint found_bad_input
    bint inputs_loaded  # one block holds all the inputs, and they are in its scratch
    real* scratch
    real* packed_weights  # NULL where they have not been packed

cdef struct Destination:  # of a block's gradient
    real* gradient  # (n_params,)
    bint add  # to what it holds
    bint is_clear  # the tensors that the plan keeps clear are zero in it
    const Update* update  # to apply part by part instead, with no gradient kept
    double squares  # the sum of what that update has returned

cdef struct Job
cdef struct Block

ctypedef void (*PackStep)(const Job* job, int layer) noexcept nogil
ctypedef void (*LayerStep)(Block* b, int layer) noexcept nogil
ctypedef void (*GradientStep)(Block* b, int layer, Destination* to) noexcept nogil
ctypedef void (*RowGradientStep)(Block* b, int layer, real* result) noexcept nogil

# A layer's deltas are the derivatives by its outputs before their activation. Its tangents, in the
# same buffer, are the derivatives of its outputs, after their activation, by one input.
cdef struct LayerKind:
    PackStep pack  # from its weights to their packed form, if the plan has a place for that
    LayerStep forward  # from its inputs to its outputs
    LayerStep backward  # from its deltas to those of the layer before
    GradientStep gradient  # from its deltas to the gradient of its parameters
    LayerStep tangent  # from the tangents of the layer before to its own
    RowGradientStep row_gradients  # each row's own gradient, into (rows, n_params)

cdef struct Plan:  # what was planned
    PassPlan whole
    RowPlan rows
    ScratchPlan scratch
    int n_layers
    LayerPlan* layers  # (n_layers,), as are the next two
    LayerKind* kinds
    Activation* activations
    int n_tensors
    TensorPlan* tensors

cdef struct Job:
    Problem problem
    const Plan* plan
    Progress progress

cdef struct Block:
    Job* job
    Selection rows
    index position  # of its first row in the batch
    int thread  # the first of those that work on it
    int n_threads  # that share each layer
    real* scratch
    Matrix inputs  # (rows, n_in)
    real* entries  # of encoded rows
    bint entries_loaded
    bint saw_non_finite_sums
    real* logits  # (rows, n_out) to write them to, or NULL for scratch
    Matrix input_deltas  # (rows, n_in) to fill, if the plan says so


cdef inline void start_block(
    Block* b, Job* job, Selection rows, index position, int thread, index slot
) noexcept nogil:
    """`slot` says which of the blocks in scratch it is."""
    cdef const Plan* plan = job.plan
    cdef index n_in = job.problem.inputs.cols
    b.job, b.rows, b.position, b.thread = job, rows, position, thread
    b.n_threads = job.progress.n_threads if plan.rows.shares_layers else 1
    b.scratch = job.progress.scratch + plan.scratch.blocks_at + slot * plan.scratch.block_size
    b.inputs = scratch_matrix(
        b.scratch + plan.scratch.inputs_at, rows.count, n_in, plan.whole.inputs_row_major
    )
    b.entries, b.entries_loaded = b.inputs.data, False
    b.saw_non_finite_sums = False
    b.logits = NULL
    if job.problem.input_deltas:
        b.input_deltas = dense_matrix(job.problem.input_deltas + position * n_in, rows.count, n_in)


cdef inline const LayerPlan* plan_of(const Block* b, int layer) noexcept nogil:
    return &b.job.plan.layers[layer]


cdef inline int last_layer(const Block* b) noexcept nogil:
    return b.job.plan.n_layers - 1


cdef inline Matrix layer_buffer(const Block* b, int layer, index at) noexcept nogil:
    """(rows, n_out), in the layer's layout."""
    cdef const LayerPlan* plan = plan_of(b, layer)
    return scratch_matrix(b.scratch + at, b.rows.count, plan.n_out, plan.row_major)


cdef inline Matrix outputs_of(const Block* b, int layer) noexcept nogil:
    return layer_buffer(b, layer, plan_of(b, layer).values_at)


cdef inline Matrix inputs_of(const Block* b, int layer) noexcept nogil:
    return outputs_of(b, layer - 1) if layer else b.inputs


cdef inline Matrix deltas_of(const Block* b, int layer) noexcept nogil:
    return layer_buffer(b, layer, plan_of(b, layer).deltas_at)


cdef inline real* slopes_of(const Block* b, int layer) noexcept nogil:
    """Those of its activation, laid out as its outputs. NULL where the plan keeps none."""
    cdef index at = plan_of(b, layer).slopes_at
    return b.scratch + at if at >= 0 else NULL


cdef inline const real* gate_of(const Block* b, int layer) noexcept nogil:
    """What takes a derivative through the layer's activation, under the finish `plan.gate`."""
    if plan_of(b, layer).gate == GATE:
        return b.scratch + plan_of(b, layer).values_at
    return slopes_of(b, layer)


cdef inline real* thread_scratch(const Block* b, int thread) noexcept nogil:
    """That of the block's `thread`-th thread."""
    cdef const ScratchPlan* plan = &b.job.plan.scratch
    return b.job.progress.scratch + plan.threads_at + (b.thread + thread) * plan.thread_size


cdef inline Workspace workspace_of(const Block* b, int thread) noexcept nogil:
    cdef const ScratchPlan* plan = &b.job.plan.scratch
    cdef real* own = thread_scratch(b, thread)
    return Workspace(own + plan.packed_a_at, own + plan.packed_b_at)


cdef inline double* task_sums(const Job* job) noexcept nogil:
    """Where each task of an update leaves its sum, so that they are added in a fixed order."""
    return <double*>(job.progress.scratch + job.plan.scratch.task_sums_at)
