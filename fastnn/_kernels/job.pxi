# A network, and one pass over it.

cdef struct Layer:
    index n_in
    index n_out
    index offset  # of its weights in the parameters; its biases follow them
    Activation activation

cdef struct Model:
    Layer* layers
    int depth
    real* params
    index n_params
    index n_units
    Loss loss
    Link link
    const real* loss_parameters

cdef enum Purpose:
    PREDICTION
    DERIVATIVES
    TRAINING

cdef struct Level:  # the inputs, or one layer's outputs
    index width
    bint by_rows  # vectors run along a row's units; otherwise along the rows, for each unit
    bint dotted  # made by dot products, from a level that runs the other way
    bint best_below[2]  # for each value of by_rows, that of the level below
    index halves_at  # where the layer below cuts its inputs between two threads, or 0
    index values_at
    index slopes_at  # 0 where backprop needs none
    index n_slices  # of its inputs, into which the layer below cuts its gradient
    index slice_units  # inputs in the largest
    index grain  # every slice starts at a multiple of this

cdef struct Job:
    const Model* model
    Table inputs
    SparseTable sparse
    Table targets
    Table weights
    bint labelled  # the targets are class indices
    double smoothing
    const double* dropout  # a rate for each layer, or NULL
    uint64_t seed
    uint64_t step
    bint updates  # the weights change between blocks
    bint inputs_kept  # one block holds them all, and they are in its scratch
    bint check_inputs
    bint found_bad_input
    bint unit_major  # every level must run along the rows
    int n_threads

    Purpose purpose
    index row_work
    index update_work
    index round_rows
    index n_chunks
    bint shares_layers  # threads work on one block together
    index block_rows
    Level* levels
    index deltas_at[2]
    index labels_at
    index row_weights_at
    index block_size
    index slice_size  # of a layer's gradient
    index thread_size
    real* blocks
    real* threads
    real* gradients

cdef struct Block:
    Job* job
    Selection rows
    index position  # of its first row in the batch
    int thread
    int n_threads  # that share each layer
    real* scratch
    Matrix inputs
    real* logits  # where they are wanted, if not in scratch


cdef inline bint drops(const Job* job, int layer) noexcept nogil:
    return job.dropout != NULL and job.dropout[layer] > 0


cdef inline bint is_cheap(Activation activation) noexcept nogil:
    """Whether a product can apply it on the way out, and backprop needs no slopes for it."""
    return activation == relu_units or activation == identity_units


cdef inline index biases_at(const Layer* layer) noexcept nogil:
    return layer.offset + layer.n_in * layer.n_out
