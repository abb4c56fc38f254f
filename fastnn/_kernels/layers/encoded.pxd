"""A first dense layer whose inputs are a table's features, encoded as in fastnn/spec/encoding.py.

No row is ever expanded. The weights are packed with each number's ramps as running sums, so that a
number is at most three entries, and a category one. The outputs are row-major.

A block's entries are (rows, max_entries) values, as many int32 columns, and (rows,) int32 counts.
"""

from libc.stdint cimport int32_t
from libc.string cimport memset

from fastnn._kernels.data.table cimport selected
from fastnn._kernels.layers.block cimport (
    Block, Destination, EncodedRows, Feature, Job, LayerKind, deltas_of, outputs_of, plan_of,
    thread_scratch,
)
from fastnn._kernels.layers.entries cimport (
    Entries, finish_sparse_gradient, gather_row, offset_biases, scatter_row,
)
from fastnn._kernels.layers.shared cimport activate_part, share_rows
from fastnn._kernels.plan.structs cimport LayerPlan
from fastnn._kernels.product.matrix cimport Matrix, dense_matrix, element, row_range
from fastnn._kernels.product.moves cimport clear_scratch, put
from fastnn._kernels.simd.counting cimport Span, index, round_up
from fastnn._kernels.simd.vector cimport LANES, load, load_up_to, real, splat, store, vec

cimport libc.math


cdef inline int32_t* entry_columns(const Block* b) noexcept nogil:
    return <int32_t*>(b.entries + b.rows.count * b.job.problem.encoded.max_entries)


cdef inline int32_t* entry_counts(const Block* b) noexcept nogil:
    return entry_columns(b) + b.rows.count * b.job.problem.encoded.max_entries


cdef inline Entries encoded_row(const Block* b, index row) noexcept nogil:
    cdef index first = row * b.job.problem.encoded.max_entries
    return Entries(entry_counts(b)[row], entry_columns(b) + first, b.entries + first, NULL)


cdef inline index first_ramp(const Feature* feature) noexcept nogil:
    return feature.first_input + 1 + feature.flags_gaps


cdef inline index ramp_under(const Feature* feature, double x) noexcept nogil:
    """The last ramp that starts at or below x, or else the first. A search with no branch on x."""
    cdef index half, low = 0, count = feature.n_knots - 1
    while count > 1:
        half = count // 2
        low += half * (feature.knots[low + half] <= x)
        count -= half
    return low


cdef inline int append(
    int32_t* columns, real* values, int count, index column, real value
) noexcept nogil:
    """Returns the new count. A zero is written too, but then overwritten by the next."""
    columns[count], values[count] = column, value
    return count + (value != 0)


cdef inline int append_number(
    int32_t* columns, real* values, int count, const Feature* feature, double x
) noexcept nogil:
    cdef bint is_gap = x != x
    x = feature.median if is_gap else x
    cdef double z = min(max((x - feature.median) / feature.spread, -1e6), 1e6)
    cdef double bent = feature.bend * z
    count = append(columns, values, count, feature.first_input, z / libc.math.sqrt(1 + bent * bent))
    if feature.flags_gaps:
        count = append(columns, values, count, feature.first_input + 1, is_gap)
    if feature.n_knots == 0:
        return count

    cdef index ramp = ramp_under(feature, x)
    cdef const double* knots = feature.knots + ramp
    cdef double risen = min(max((x - knots[0]) / (knots[1] - knots[0]), 0.0), 1.0)
    count = append(columns, values, count, first_ramp(feature) + ramp - 1, (1 - risen) * (ramp > 0))
    return append(columns, values, count, first_ramp(feature) + ramp, risen)


cdef inline void encode_rows(const Block* b, Span rows) noexcept nogil:
    """Feature by feature, so that the branches repeat and the rows' searches overlap."""
    cdef const EncodedRows* source = &b.job.problem.encoded
    cdef int32_t* columns = entry_columns(b)
    cdef int32_t* counts = entry_counts(b)
    cdef Feature feature
    cdef index i, row, first
    cdef double x
    memset(counts + rows.first, 0, rows.count * sizeof(int32_t))
    for i in range(source.n_features):
        feature = source.features[i]
        for row in range(rows.first, rows.first + rows.count):
            x = source.values[selected(b.rows, row) * source.n_features + i]
            first = row * source.max_entries
            if feature.is_number:
                counts[row] = append_number(
                    columns + first, b.entries + first, counts[row], &feature, x
                )
            elif 0 <= x < feature.n_flags:
                counts[row] = append(
                    columns + first, b.entries + first, counts[row],
                    feature.first_input + <index>x, 1,
                )


cdef inline Matrix packed_table(const Job* job) noexcept nogil:
    """(n_in + 1, n_out): the weights by entry, then the biases."""
    cdef const LayerPlan* plan = job.plan.layers
    cdef index row_step = round_up(plan.n_out, LANES)
    cdef real* table = job.progress.packed_weights + plan.packed_at
    return Matrix(table, plan.n_in + 1, row_step, row_step, 1, NULL)


cdef inline real input_scale(const Job* job, index row) noexcept nogil:
    return job.problem.rescaling.scales[row] if job.problem.rescaling.scales else 1


cdef inline void encoded_pack(const Job* job, int layer) noexcept nogil:
    cdef const LayerPlan* plan = &job.plan.layers[layer]
    cdef const EncodedRows* source = &job.problem.encoded
    cdef Matrix weights = dense_matrix(job.problem.params + plan.weights_at, plan.n_in, plan.n_out)
    cdef Matrix table = packed_table(job)
    cdef const Feature* feature
    cdef index i, row, col, stop
    cdef bint continues
    cdef vec scaled
    offset_biases(element(table, plan.n_in, 0), job, weights)
    for i in range(source.n_features):
        feature = &source.features[i]
        stop = feature[1].first_input if i + 1 < source.n_features else plan.n_in
        for row in range(feature.first_input, stop):
            continues = feature.is_number and row > first_ramp(feature)
            for col from 0 <= col < plan.n_out by LANES:
                scaled = load_up_to(element(weights, row, col), plan.n_out - col)
                scaled *= splat(input_scale(job, row))
                if continues:
                    scaled += load(element(table, row - 1, col))
                store(element(table, row, col), scaled)


cdef inline void encoded_forward_rows(Block* b, int layer, Span rows) noexcept nogil:
    cdef Matrix outputs = row_range(outputs_of(b, layer), rows.first, rows.count)
    cdef Matrix table = packed_table(b.job)
    cdef Entries x
    cdef index row
    if not b.entries_loaded:
        encode_rows(b, rows)
    for row in range(rows.count):
        x = encoded_row(b, rows.first + row)
        gather_row(element(outputs, row, 0), &x, table, element(table, table.rows - 1, 0))
    activate_part(b, layer, outputs)


cdef inline void encoded_forward(Block* b, int layer) noexcept nogil:
    share_rows(b, layer, encoded_forward_rows)
    b.entries_loaded = True


cdef inline void unpack_gradient(
    const Job* job, Matrix gradient, Matrix of_table, bint add
) noexcept nogil:
    """The transpose of `encoded_pack`: running sums from each number's last ramp to its first."""
    cdef const EncodedRows* source = &job.problem.encoded
    cdef const Feature* feature
    cdef index i, row, col, stop = gradient.rows
    cdef bint continues
    cdef vec sums
    for i in range(source.n_features - 1, -1, -1):
        feature = &source.features[i]
        for row in range(stop - 1, feature.first_input - 1, -1):
            continues = feature.is_number and first_ramp(feature) <= row < stop - 1
            for col from 0 <= col < gradient.cols by LANES:
                sums = load(element(of_table, row, col))
                if continues:
                    sums += load(element(of_table, row + 1, col))
                    store(element(of_table, row, col), sums)
                put(
                    element(gradient, row, col), sums * splat(input_scale(job, row)),
                    min(<index>LANES, gradient.cols - col), add,
                )
        stop = feature.first_input


cdef inline void encoded_gradient(Block* b, int layer, Destination* to) noexcept nogil:
    cdef const LayerPlan* plan = plan_of(b, layer)
    cdef Matrix gradient = dense_matrix(to.gradient + plan.weights_at, plan.n_in, plan.n_out)
    cdef Matrix deltas = deltas_of(b, layer), of_table = packed_table(b.job)
    cdef Entries x
    cdef index row
    of_table.data = thread_scratch(b, 0) + b.job.plan.scratch.table_gradient_at
    clear_scratch(of_table)
    for row in range(deltas.rows):
        x = encoded_row(b, row)
        scatter_row(of_table, &x, element(deltas, row, 0))
    unpack_gradient(b.job, gradient, of_table, to.add)
    finish_sparse_gradient(b, gradient, to)


cdef inline LayerKind encoded_kind() noexcept nogil:
    return LayerKind(encoded_pack, encoded_forward, NULL, encoded_gradient, NULL, NULL)
