# Backprop through one block: each layer's deltas, then its gradient.

cdef enum:
    FEW_ROWS = 4  # up to here, transposing the weights would cost more than the product


cdef void delta_slice(void* context, index task, int thread) noexcept nogil:
    cdef Stage* stage = <Stage*>context
    cdef Product part
    cdef Product* p = stage_slice(stage, task, &part)
    cdef index row, col, at
    if p.c.rows > FEW_ROWS or p.a.col_step != 1 or p.b.row_step != 1 or p.b.rows < LANES:
        multiply(p, pack_of(stage.block, thread))
        return
    multiply_by_dots(p)
    if p.gate:
        for row in range(p.c.rows):
            for col from 0 <= col < p.c.cols by LANES:
                at = row * p.c.row_step + col
                store(p.c.data + at, gated(load(p.c.data + at), p.gate + at, p.finish))


cdef inline void propagate(const Block* b, int layer) noexcept nogil:
    """From the deltas of a layer's outputs to those of its inputs, which are hidden units."""
    cdef const Model* m = b.job.model
    cdef Stage stage
    cdef Product* p = &stage.product
    stage.block, stage.layer = b, layer
    set_product(
        p, deltas_of(b, layer), deltas_of(b, layer + 1), transposed(weights_of(m, layer)), STORE
    )
    if slopes_of(b, layer):
        p.finish, p.gate = SCALE, slopes_of(b, layer)
    elif m.layers[layer - 1].activation == relu_units:
        p.finish, p.gate = GATE, values_of(b, layer).data
    run_stage(&stage, delta_slice)


cdef inline void weight_gradient(
    Matrix gradient, Matrix inputs, Matrix deltas, bint add, real* pack, real* spare
) noexcept nogil:
    """gradient = inputs.T @ deltas, along whichever axis the two already run."""
    cdef Matrix turned = scratch_matrix(spare, gradient.rows, gradient.cols, False)
    cdef Product p
    set_product(&p, gradient, transposed(inputs), deltas, ADD_TO_C if add else STORE)
    if deltas.col_step == 1:
        multiply(&p, pack)
    elif inputs.row_step == 1:
        multiply_by_dots(&p)
    else:
        p.c, p.finish = turned, STORE
        multiply(&p, pack)
        if add:
            add_matrix(gradient, turned)
        else:
            copy_matrix(gradient, turned)


cdef struct Destination:  # of a block's gradient
    real* gradient
    bint add  # to what it holds
    const Update* update  # to apply slice by slice instead, with no gradient kept

cdef struct LayerGradient:
    const Block* block
    int layer
    index slice_units
    Destination to
    double* squares  # of each task's weights


cdef void gradient_task(void* context, index task, int thread) noexcept nogil:
    cdef const LayerGradient* g = <LayerGradient*>context
    cdef const Block* b = g.block
    cdef const Layer* layer = &b.job.model.layers[g.layer]
    cdef Matrix inputs = col_range(values_of(b, g.layer), task * g.slice_units, g.slice_units)
    cdef Matrix deltas = deltas_of(b, g.layer + 1)
    cdef index at = layer.offset + task * g.slice_units * layer.n_out
    cdef real* pack = pack_of(b, thread)
    cdef real* fresh = pack + PACK_SIZE
    cdef const Update* update = g.to.update

    weight_gradient(
        dense_matrix(fresh if update else g.to.gradient + at, inputs.cols, layer.n_out),
        inputs, deltas, g.to.add, pack, fresh + b.job.slice_size,
    )
    if update:
        g.squares[task] = update_run(update, at, inputs.cols * layer.n_out, fresh, True)
    if (task + 1) * g.slice_units >= layer.n_in:
        sum_rows(fresh if update else g.to.gradient + biases_at(layer), deltas, g.to.add)
        if update:
            g.squares[task] += update_run(update, biases_at(layer), layer.n_out, fresh, False)


cdef double backward(const Block* b, Destination to) noexcept nogil:
    """With an update, returns what `update_run` does, over the whole network."""
    cdef const Model* m = b.job.model
    cdef double squares[MAX_SLICES]
    cdef double total = 0
    cdef LayerGradient g = LayerGradient(b, 0, 0, to, &squares[0])
    cdef index task, n_tasks
    cdef int layer
    for layer in range(m.depth - 1, -1, -1):
        if layer:
            propagate(b, layer)
        elif b.job.sparse.starts:
            if not to.add:
                memset(to.gradient, 0, biases_at(m.layers) * sizeof(real))
            add_sparse_gradient(to.gradient, &b.job.sparse, b.rows, deltas_of(b, 1))
            sum_rows(to.gradient + biases_at(m.layers), deltas_of(b, 1), to.add)
            break
        g.layer, g.slice_units = layer, b.job.levels[layer + 1].slice_units
        n_tasks = 1
        if g.slice_units < m.layers[layer].n_in:
            n_tasks = ceil_div(m.layers[layer].n_in, g.slice_units)
        run_tasks(gradient_task, &g, n_tasks, b.n_threads)
        if to.update:
            for task in range(n_tasks):
                total += squares[task]
    return total
