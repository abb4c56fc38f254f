# Backprop through one block: each layer's deltas, then its gradient.

cdef inline void set_delta_stage(Stage* stage, const Block* b, int layer) noexcept nogil:
    """From the deltas of a layer's outputs to those of its inputs, which are hidden units."""
    cdef const Model* m = b.job.model
    cdef Product* p = &stage.product
    stage.block, stage.layer = b, layer
    set_product(
        p, deltas_of(b, layer), deltas_of(b, layer + 1), transposed(weights_of(m, layer)), STORE
    )
    if slopes_of(b, layer):
        p.finish, p.gate = SCALE, slopes_of(b, layer)
    elif m.layers[layer - 1].activation == relu_units:
        p.finish, p.gate = GATE, values_of(b, layer).data


cdef inline bint choose_dots(const Product* p) noexcept nogil:
    """Whether dot products cost less than transposing b."""
    cdef index rows = p.c.rows, cols = p.c.cols, depth = p.b.rows
    cdef double slowdown = 1.1 if DOT_WIDTH > 2 else 1.4  # a narrow tile waits for its loads
    if p.a.col_step != 1 or p.b.row_step != 1 or depth < LANES:
        return False
    return slowdown * dots_cost(rows, cols, depth) < (
        product_cost(rows, cols, depth) * min(skipping_share(p.a, cols), 1.0)
        + turning_cost(depth, cols)
    )


cdef void multiply_deltas(Product* p, bint dotted, real* pack) noexcept nogil:
    cdef index row, col, at
    if not dotted:
        multiply(p, pack)
        return
    multiply_by_dots(p)
    if p.gate:
        for row in range(p.c.rows):
            for col from 0 <= col < p.c.cols by LANES:
                at = row * p.c.row_step + col
                store(p.c.data + at, gated(load(p.c.data + at), p.gate + at, p.finish))


cdef void delta_slice(void* context, index task, int thread) noexcept nogil:
    cdef Stage* stage = <Stage*>context
    cdef Product part
    multiply_deltas(stage_slice(stage, task, &part), stage.dotted, pack_of(stage.block, thread))


cdef inline void propagate(const Block* b, int layer) noexcept nogil:
    """Make the deltas of a layer's inputs, as a stage of their own."""
    cdef Stage stage
    set_delta_stage(&stage, b, layer)
    cut_stage(&stage)
    stage.dotted = choose_dots(&stage.product)
    run_stage(&stage, delta_slice)


cdef enum Skipped:  # the operand of a weight gradient whose zeros are skipped
    NEITHER
    INPUTS
    DELTAS


cdef inline Skipped choose_skipped(const Block* b, int layer) noexcept nogil:
    cdef Matrix inputs = values_of(b, layer), deltas = deltas_of(b, layer + 1)
    cdef double by_inputs = INFINITY, by_deltas = INFINITY
    if deltas.col_step == 1:
        by_inputs = skipping_share(transposed(inputs), deltas.cols)
    if inputs.col_step == 1:
        by_deltas = skipping_share(transposed(deltas), b.job.levels[layer + 1].slice_units)
        by_deltas += 2.0 * TURNING / deltas.rows if deltas.col_step == 1 else 0
    if by_inputs <= by_deltas or by_deltas >= 1:
        return INPUTS if by_inputs < 1 else NEITHER
    # Outside training, X is checked by whether it spoils the gradient.
    return DELTAS if layer or b.job.updates or all_finite(inputs) else NEITHER


cdef inline void weight_gradient(
    Matrix gradient, Matrix inputs, Matrix deltas, Skipped skipped, bint add,
    real* pack, real* spare,
) noexcept nogil:
    """gradient = inputs.T @ deltas, along whichever axis the two already run."""
    cdef Matrix turned = scratch_matrix(spare, gradient.rows, gradient.cols, False)
    cdef Product p
    set_product(&p, gradient, transposed(inputs), deltas, ADD_TO_C if add else STORE)
    p.skips = skipped != NEITHER
    if deltas.col_step == 1 and skipped != DELTAS:
        multiply(&p, pack)
    elif inputs.row_step == 1 and skipped != DELTAS:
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
    Skipped skipped
    const Stage* deltas  # to make slice by slice, while the weights are in cache; or NULL
    Destination to
    double* squares  # of each task's weights


cdef void gradient_task(void* context, index task, int thread) noexcept nogil:
    cdef const LayerGradient* g = <LayerGradient*>context
    cdef const Block* b = g.block
    cdef const Layer* layer = &b.job.model.layers[g.layer]
    cdef const Level* level = &b.job.levels[g.layer + 1]
    cdef index first = slice_start(level, layer, task), stop = slice_start(level, layer, task + 1)
    cdef Matrix inputs = col_range(values_of(b, g.layer), first, stop - first)
    cdef Matrix deltas = deltas_of(b, g.layer + 1)
    cdef index at = layer.offset + first * layer.n_out
    cdef real* pack = pack_of(b, thread)
    cdef real* fresh = spare_of(b, thread)
    cdef const Update* update = g.to.update
    cdef Product part

    if g.deltas:
        part = g.deltas.product
        keep_columns(&part, first, stop - first)
        multiply_deltas(&part, g.deltas.dotted, pack)
    weight_gradient(
        dense_matrix(fresh if update else g.to.gradient + at, inputs.cols, layer.n_out),
        inputs, deltas, g.skipped, g.to.add, pack, fresh + b.job.slice_size,
    )
    if update:
        if b.n_threads > 1 and not level.halves_at:
            claim(update.params + at, inputs.cols * layer.n_out)
        g.squares[task] = update_run(update, at, inputs.cols * layer.n_out, fresh, True)
    if stop == layer.n_in:
        sum_rows(fresh if update else g.to.gradient + biases_at(layer), deltas, g.to.add)
        if update:
            g.squares[task] += update_run(update, biases_at(layer), layer.n_out, fresh, False)


cdef double backward(const Block* b, Destination to) noexcept nogil:
    """With an update, returns what `update_run` does, over the whole network."""
    cdef const Model* m = b.job.model
    cdef double squares[MAX_SLICES]
    cdef double total = 0
    cdef LayerGradient g = LayerGradient(b, 0, NEITHER, NULL, to, &squares[0])
    cdef Stage stage
    cdef index task, n_tasks
    cdef int layer
    for layer in range(m.depth - 1, -1, -1):
        g.deltas = NULL
        if layer and slices_deltas(b.job, layer):
            set_delta_stage(&stage, b, layer)
            stage.dotted = choose_dots(&stage.product)
            stage.product.skips = (
                skipping_share(stage.product.a, b.job.levels[layer + 1].slice_units) < 1
            )
            g.deltas = &stage
        elif layer:
            propagate(b, layer)
        elif b.job.sparse.starts:
            if not to.add:
                memset(to.gradient, 0, biases_at(m.layers) * sizeof(real))
            add_sparse_gradient(to.gradient, &b.job.sparse, b.rows, deltas_of(b, 1))
            sum_rows(to.gradient + biases_at(m.layers), deltas_of(b, 1), to.add)
            break
        g.layer, g.skipped = layer, choose_skipped(b, layer)
        n_tasks = b.job.levels[layer + 1].n_slices
        run_tasks(gradient_task, &g, n_tasks, b.n_threads)
        if to.update:
            for task in range(n_tasks):
                total += squares[task]
    return total
