"""The matrix product alone, against the contract in _kernels/product/contract.pxd."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import EDGES, LARGE_EDGES

from fastnn._kernels.plan.plan import MAX_HEIGHT, PACKED_WIDTH, Blocking, Kernel
from fastnn._kernels.plan.products import Shape, plan_kernels
from fastnn.backends import kernel_module, machine_for
from fastnn.spec.precision import to_bfloat16

FROM_ZERO, FROM_C, FROM_COLUMN_BIAS, FROM_ROW_BIAS = STARTS = range(4)
STORE, RECTIFY, GATE, SCALE = FINISHES = range(4)
sizes = st.sampled_from(EDGES + LARGE_EDGES[:6])


def among_nan(values, row_major=True):
    """A view of the values in a buffer that is otherwise NaN, with room for whole vectors."""
    lines = values if row_major else values.T
    buffer = np.full((len(lines) + 2, lines.shape[1] // 16 * 16 + 32), np.nan, values.dtype)
    view = buffer[1:-1, : lines.shape[1]]
    view[:] = lines
    return view if row_major else view.T


class Product:
    def __init__(self, backend, dtype, shape, start, finish, whole_numbers):
        (rows, cols, depth), rng = shape, np.random.default_rng(0)

        def draw(*shape):
            values = rng.integers(-3, 4, shape) if whole_numbers else rng.normal(size=shape)
            return values.astype(dtype)

        self.machine = machine_for(backend, np.dtype(dtype).itemsize)
        self.module = kernel_module(backend, 8 * np.dtype(dtype).itemsize)
        self.a = draw(rows, depth) * (rng.random((rows, depth)) < 0.6)
        self.b, self.c, self.gate = draw(depth, cols), draw(rows, cols), draw(rows, cols)
        self.bias = draw(rows if start == FROM_ROW_BIAS else cols)
        self.shape, self.start, self.finish = Shape(rows, cols, depth, 0), start, finish

    def expected(self):
        starts = [0, self.c, self.bias, self.bias[:, None]]
        sums = starts[self.start] + self.a.astype(float) @ self.b
        return [sums, np.maximum(sums, 0), sums * (self.gate > 0), sums * self.gate][self.finish]

    def run(self, plan, blocking, layouts=(True, True), in_advance=False):
        """Also checks that nothing is written outside c and the plan's buffers."""
        c, is_scratch = among_nan(self.c), self.finish != STORE
        buffers = [
            np.full(size + 64, np.nan, c.dtype)
            for size in (plan.packed_a_size, plan.packed_b_size, 2 * self.b.size + 2**17)
        ]
        self.module.multiply_arrays(
            c,
            among_nan(self.a, layouts[0]),
            among_nan(self.b, layouts[1]),
            blocking,
            *buffers[:2],
            start=self.start,
            finish=self.finish,
            bias=self.bias,
            gate=among_nan(self.gate),
            c_is_scratch=is_scratch,
            packed_in_advance=buffers[2] if in_advance else None,
        )
        writable = (
            self.machine.vectors(c.shape[1]) * self.machine.lanes if is_scratch else c.shape[1]
        )
        assert np.isnan(c.base[[0, -1]]).all()
        assert np.isnan(c.base[:, writable:]).all()
        assert all(np.isnan(buffer[-64:]).all() for buffer in buffers)
        return c


products = st.tuples(
    st.tuples(sizes, sizes, sizes), st.sampled_from(STARTS), st.sampled_from(FINISHES)
)
layouts = st.tuples(st.booleans(), st.booleans())


@given(
    products, layouts, st.sampled_from(["tiles", "skipping", "dots", "packed", "packed skipping"])
)
def test_whole_numbers_are_exact(native_backend, dtype, drawn, layouts, way):
    product = Product(native_backend, dtype, *drawn, whole_numbers=True)
    shape = replace(product.shape, by_dots=way == "dots", b_is_packed="packed" in way)
    plan = plan_kernels(product.machine, shape)
    blocking = plan.skipping if "skipping" in way else plan.dense
    layouts = layouts[0], layouts[1] and way != "dots"
    result = product.run(plan, blocking, layouts, in_advance="packed" in way)
    np.testing.assert_array_equal(result, product.expected())


@given(products, layouts, st.integers(1, 64), st.integers(1, 3), st.booleans())
def test_blocking_changes_no_bit(native_backend, dtype, drawn, layouts, depth, n_panels, skips):
    product = Product(native_backend, dtype, *drawn, whole_numbers=False)
    machine, plan = product.machine, plan_kernels(product.machine, product.shape)
    expected = product.run(plan, plan.dense)
    width = 1 + depth % (PACKED_WIDTH if skips else (machine.registers - 1) // (MAX_HEIGHT + 1))
    kernel = Kernel.SKIPPING if skips else Kernel.TILES
    blocking = Blocking(kernel, width, depth, n_panels * width * machine.lanes, depth % 3 == 0)
    plan.packed_b_size = blocking.depth * blocking.cols
    np.testing.assert_array_equal(product.run(plan, blocking, layouts), expected)


def test_terms_are_added_in_order_of_depth(native_backend):
    """In float32, 2**24 + 1 is 2**24. Any other order of these terms would keep some ones."""
    product = Product(native_backend, "float32", (7, 20, 600), FROM_C, STORE, whole_numbers=True)
    product.a[:], product.b[:], product.c[:] = 1, 1, 2**24
    plan = plan_kernels(product.machine, product.shape)
    for blocking in (replace(plan.dense, depth=100), plan.skipping):
        assert (product.run(plan, blocking) == 2**24).all()


@given(products, layouts, st.booleans())
def test_bfloat16_rounds_the_operands_alone(native_backend, drawn, layouts, in_advance):
    if not machine_for(native_backend, 4, "bfloat16").bfloat16:
        pytest.skip("this backend runs no bfloat16 here")
    (rows, cols, depth), *options = drawn
    product = Product(native_backend, "float32", (rows + 1, cols + 1, depth + 1), *options, False)
    shape = replace(product.shape, bfloat16=True, b_is_packed=in_advance)
    plan = plan_kernels(product.machine, shape)
    result = product.run(
        plan, replace(plan.dense, depth=min(plan.dense.depth, 100)), layouts, in_advance
    )
    product.a, product.b = to_bfloat16(product.a), to_bfloat16(product.b)
    np.testing.assert_allclose(result, product.expected(), rtol=1e-5, atol=1e-4)
