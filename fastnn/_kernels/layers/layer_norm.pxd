"""Layer normalisation: outputs = activation(gains * standardised + shifts), all row-major.

The inputs are standardised where they lie, and stay so for the backward pass. The plan has the
gains at `weights_at` and the shifts at `biases_at`.
"""

from fastnn._kernels.layers.block cimport (
    Block, Destination, LayerKind, deltas_of, inputs_of, outputs_of, plan_of, thread_scratch,
)
from fastnn._kernels.layers.shared cimport activate_part, deliver, gate_rows, share_rows
from fastnn._kernels.plan.structs cimport LayerPlan
from fastnn._kernels.product.matrix cimport Matrix, element, row_range
from fastnn._kernels.simd.counting cimport Span, index
from fastnn._kernels.simd.vector cimport (
    LANES, across_lanes, bits, first_lane, first_lanes, keep, load, load_up_to, real, splat,
    square_root, store, store_first, vec,
)


cdef inline vec mean_of_lanes(vec sums, index count) noexcept nogil:
    """In every lane."""
    return across_lanes(sums, False) * splat(1.0 / count)


cdef inline vec standardise(real* x, index n) noexcept nogil:
    """Give a line of scratch mean 0 and variance 1, with zero padding. Returns the factor used."""
    cdef index i, last = (n - 1) // LANES * LANES
    cdef bits inside = first_lanes(n - last)
    cdef vec sums = keep(inside, load(x + last))
    for i from 0 <= i < last by LANES:
        sums += load(x + i)
    cdef vec mean = mean_of_lanes(sums, n)

    cdef vec centred, tail = keep(inside, load(x + last) - mean)
    sums = tail * tail
    for i from 0 <= i < last by LANES:
        centred = load(x + i) - mean
        sums += centred * centred
    cdef vec scale = splat(1) / square_root(mean_of_lanes(sums, n) + splat(1e-5))

    for i from 0 <= i < last by LANES:
        store(x + i, (load(x + i) - mean) * scale)
    store(x + last, tail * scale)
    return scale


cdef inline vec scaled_by(const real* line, const real* gains, index i, index n) noexcept nogil:
    """Elements from i on of line * gains, or of the line alone if `gains` is NULL."""
    cdef vec v = load_up_to(line + i, n - i)
    return v * load_up_to(gains + i, n - i) if gains else v


cdef inline void through_standardising(
    real* target, const real* source, const real* standardised, real scale, index n,
    const real* gains_before, const real* gains_after,
) noexcept nogil:
    """Multiply a line by the Jacobian of `standardise`. It is symmetric, so serves both ways."""
    cdef vec v, sums = splat(0), products = splat(0)
    cdef index i
    for i from 0 <= i < n by LANES:
        v = scaled_by(source, gains_before, i, n)
        sums += v
        products += v * load(standardised + i)
    cdef vec mean = mean_of_lanes(sums, n), alignment = mean_of_lanes(products, n)
    for i from 0 <= i < n by LANES:
        v = scaled_by(source, gains_before, i, n) - mean - alignment * load(standardised + i)
        v *= splat(scale)
        store(target + i, v * load_up_to(gains_after + i, n - i) if gains_after else v)


cdef inline void normalise_rows(Block* b, int layer, Span rows) noexcept nogil:
    cdef const LayerPlan* plan = plan_of(b, layer)
    cdef const real* gains = b.job.problem.params + plan.weights_at
    cdef const real* shifts = b.job.problem.params + plan.biases_at
    cdef real* scales = b.scratch + plan.row_scales_at + rows.first
    cdef Matrix x = row_range(inputs_of(b, layer), rows.first, rows.count)
    cdef Matrix outputs = row_range(outputs_of(b, layer), rows.first, rows.count)
    cdef index row, col, n = plan.n_out
    cdef vec gain, shift
    for row in range(x.rows):
        scales[row] = first_lane(standardise(element(x, row, 0), n))
    for col from 0 <= col < n by LANES:
        gain, shift = load_up_to(gains + col, n - col), load_up_to(shifts + col, n - col)
        for row in range(x.rows):
            store(element(outputs, row, col), gain * load(element(x, row, col)) + shift)
    activate_part(b, layer, outputs)


cdef inline void differentiate_rows(
    Block* b, int layer, Span rows, Matrix target, Matrix source, bint is_backward
) noexcept nogil:
    cdef const LayerPlan* plan = plan_of(b, layer)
    cdef real* gains = b.job.problem.params + plan.weights_at
    cdef Matrix x = inputs_of(b, layer)
    cdef index row
    for row in range(rows.first, rows.first + rows.count):
        through_standardising(
            element(target, row, 0), element(source, row, 0), element(x, row, 0),
            b.scratch[plan.row_scales_at + row], plan.n_out,
            gains if is_backward else NULL, NULL if is_backward else gains,
        )


cdef inline void norm_backward_rows(Block* b, int layer, Span rows) noexcept nogil:
    """The layer before is dense, and has no activation of its own."""
    differentiate_rows(b, layer, rows, deltas_of(b, layer - 1), deltas_of(b, layer), True)


cdef inline void norm_tangent_rows(Block* b, int layer, Span rows) noexcept nogil:
    differentiate_rows(b, layer, rows, deltas_of(b, layer), deltas_of(b, layer - 1), False)
    gate_rows(b, layer, deltas_of(b, layer), rows)


cdef inline void norm_forward(Block* b, int layer) noexcept nogil:
    share_rows(b, layer, normalise_rows)


cdef inline void norm_backward(Block* b, int layer) noexcept nogil:
    share_rows(b, layer, norm_backward_rows)


cdef inline void norm_tangent(Block* b, int layer) noexcept nogil:
    share_rows(b, layer, norm_tangent_rows)


cdef inline void sum_norm_gradient(
    Block* b, int layer, Span rows, real* of_gains, real* of_shifts
) noexcept nogil:
    cdef Matrix x = inputs_of(b, layer), deltas = deltas_of(b, layer)
    cdef vec delta, gain_sums, shift_sums
    cdef index row, col
    for col from 0 <= col < x.cols by LANES:
        gain_sums = shift_sums = splat(0)
        for row in range(rows.first, rows.first + rows.count):
            delta = load(element(deltas, row, col))
            gain_sums += delta * load(element(x, row, col))
            shift_sums += delta
        store_first(of_gains + col, gain_sums, min(<index>LANES, x.cols - col))
        store_first(of_shifts + col, shift_sums, min(<index>LANES, x.cols - col))


cdef inline void norm_gradient(Block* b, int layer, Destination* to) noexcept nogil:
    cdef const LayerPlan* plan = plan_of(b, layer)
    cdef real* of_gains = thread_scratch(b, 0) + b.job.plan.scratch.gradient_part_at
    cdef real* of_shifts = of_gains + plan.n_out
    sum_norm_gradient(b, layer, Span(0, b.rows.count), of_gains, of_shifts)
    to.squares += deliver(to, plan.weights_at, plan.n_out, of_gains)
    to.squares += deliver(to, plan.biases_at, plan.n_out, of_shifts)


cdef inline void norm_row_gradients(Block* b, int layer, real* result) noexcept nogil:
    cdef const LayerPlan* plan = plan_of(b, layer)
    cdef index row
    for row in range(b.rows.count):
        sum_norm_gradient(b, layer, Span(row, 1), result + plan.weights_at, result + plan.biases_at)
        result += b.job.plan.whole.n_params


cdef inline LayerKind layer_norm_kind() noexcept nogil:
    return LayerKind(
        NULL, norm_forward, norm_backward, norm_gradient, norm_tangent, norm_row_gradients
    )
