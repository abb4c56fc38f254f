# The passes that give a result for each row: outputs, hidden values and derivatives.

ctypedef void (*Report)(const Block* b, void* results) noexcept nogil

cdef struct RowPass:
    Job* job
    Report report
    void* results
    Selection rows
    index block_rows


cdef inline bint writes_in_place(const Job* job) noexcept nogil:
    """Whether the last product can go straight into the result."""
    cdef int depth = job.model.depth
    return job.levels[depth].by_rows and not (depth == 1 and job.sparse.starts)


cdef void row_task(void* context, index task, int thread) noexcept nogil:
    cdef const RowPass* p = <RowPass*>context
    cdef Block b
    start_block(&b, p.job, part_of(p.rows, task * p.block_rows, p.block_rows), 0, thread)
    if p.report == report_logits and writes_in_place(p.job):
        b.logits = <real*>p.results + b.rows.first * p.job.levels[p.job.model.depth].width
    forward(&b)
    if not b.logits:
        p.report(&b, p.results)


cdef int report_rows(Job* job, Report report, void* results, Pacer* pacer) except -1 nogil:
    cdef RowPass p = RowPass(job, report, results, Selection(NULL, 0, 0), 0)
    while p.rows.first < job.inputs.rows and not job.found_bad_input:
        p.rows.count = min(job.round_rows, job.inputs.rows - p.rows.first)
        p.block_rows = even_size(chunk_rows(job, p.rows.count), job.block_rows, LANES)
        run_tasks(row_task, &p, ceil_div(p.rows.count, p.block_rows), blocks_at_once(job))
        out_of_time(pacer, p.rows.count * job.row_work)
        p.rows.first += p.rows.count
    return 0


cdef inline void write_level(const Block* b, int level, real* array) noexcept nogil:
    cdef Matrix values = values_of(b, level)
    copy_matrix(dense_matrix(array + b.rows.first * values.cols, values.rows, values.cols), values)


cdef void report_logits(const Block* b, void* array) noexcept nogil:
    write_level(b, b.job.model.depth, <real*>array)


cdef void report_outputs(const Block* b, void* array) noexcept nogil:
    if b.job.model.link:
        b.job.model.link(values_of(b, b.job.model.depth))
    report_logits(b, array)


cdef void report_layers(const Block* b, void* addresses) noexcept nogil:
    cdef int layer, last = b.job.model.depth - 1
    for layer in range(last):
        write_level(b, layer + 1, (<real**>addresses)[layer])
    report_outputs(b, (<real**>addresses)[last])


cdef inline void seed_deltas(const Block* b, index output) noexcept nogil:
    cdef Matrix deltas = deltas_of(b, b.job.model.depth)
    cdef index row
    clear_scratch(deltas)
    for row in range(deltas.rows):
        element(deltas, row, output)[0] = 1


cdef void report_input_jacobian(const Block* b, void* array) noexcept nogil:
    """Fills (rows, outputs, inputs)."""
    cdef const Model* m = b.job.model
    cdef index output, n_in = m.layers[0].n_in, n_out = m.layers[m.depth - 1].n_out
    cdef Matrix result = dense_matrix(
        <real*>array + b.rows.first * n_out * n_in, b.rows.count, n_out * n_in
    )
    cdef Product p
    cdef int layer
    for output in range(n_out):
        seed_deltas(b, output)
        for layer in range(m.depth - 1, 0, -1):
            propagate(b, layer)
        set_product(
            &p, col_range(result, output * n_in, n_in),
            deltas_of(b, 1), transposed(weights_of(m, 0)), STORE,
        )
        multiply(&p, pack_of(b, 0))


cdef inline void write_products(
    real* target, const real* deltas, const real* inputs, index count
) noexcept nogil:
    cdef index i
    for i from 0 <= i < count by LANES:
        store_first(
            target + i, load(deltas + i) * load(inputs + i) if inputs else load(deltas + i),
            min(<index>LANES, count - i),
        )


cdef void report_parameter_jacobian(const Block* b, void* array) noexcept nogil:
    """Fills (parameters, outputs, rows), from levels that all run along the rows."""
    cdef const Model* m = b.job.model
    cdef index output, i, j, n_rows = b.job.inputs.rows, n_out = m.layers[m.depth - 1].n_out
    cdef Matrix inputs, deltas
    cdef real* target
    cdef int layer
    for output in range(n_out):
        seed_deltas(b, output)
        for layer in range(m.depth - 1, -1, -1):
            inputs, deltas = values_of(b, layer), deltas_of(b, layer + 1)
            target = <real*>array + (m.layers[layer].offset * n_out + output) * n_rows
            for i in range(inputs.cols + 1):
                for j in range(deltas.cols):
                    write_products(
                        target + (i * deltas.cols + j) * n_out * n_rows + b.rows.first,
                        element(deltas, 0, j), element(inputs, 0, i) if i < inputs.cols else NULL,
                        b.rows.count,
                    )
            if layer:
                propagate(b, layer)
