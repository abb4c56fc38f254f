"""Every kernel variant against the numpy backend, on shapes that cross every tile edge."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import assume, given
from hypothesis import strategies as st
from problems import (
    EDGES,
    SMOOTH_ACTIVATIONS,
    SMOOTH_LOSSES,
    TOLERANCE,
    assert_close,
    descend,
    on_numpy,
    problem,
    problems,
)

import fastnn
from fastnn.backends.interface import Rule
from fastnn.model.dataset import as_dataset
from fastnn.model.passes import passes_of

pytestmark = pytest.mark.usefixtures("native_backend")


def without_ties(dtype, **options):
    """In float32, rounding can put a unit on the other side of a kink, which is no fault."""
    if dtype == "float64":
        return problems(dtype, **options)
    return problems(dtype, SMOOTH_ACTIVATIONS, SMOOTH_LOSSES, **options)


@given(st.data())
def test_predictions(dtype, data):
    net, X, _ = data.draw(problems(dtype))
    expected = on_numpy(net.layer_outputs, X)
    for ours, theirs in zip(net.layer_outputs(X), expected, strict=True):
        assert ours.dtype == dtype
        assert_close(ours, theirs, TOLERANCE[dtype])
    assert_close(net.predict(X), expected[-1], TOLERANCE[dtype])
    assert_close(
        net.predict(X, logits=True), on_numpy(net.predict, X, logits=True), TOLERANCE[dtype]
    )


@given(st.data(), st.booleans())
def test_loss_and_gradient(dtype, data, weighted):
    net, X, Y = data.draw(without_ties(dtype))
    weights = np.arange(1, len(X) + 1) % 3 * 0.7 if weighted else None
    loss, gradient = net.loss_and_grad(X, Y, 0.3, weights)
    expected_loss, expected_gradient = on_numpy(net.loss_and_grad, X, Y, 0.3, weights)
    assert_close(loss, expected_loss, TOLERANCE[dtype])
    assert_close(gradient, expected_gradient, TOLERANCE[dtype])


@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "selu"])
@pytest.mark.parametrize("loss", ["absolute_error", "quantile"])
@pytest.mark.parametrize("sizes", [[5, 7, 3], [33, 65, 17, 20]])
def test_kinks_in_single_precision(activation, loss, sizes):
    net, X, Y = problem(sizes, 50, activation, loss, "float32")
    assert_close(net.loss_and_grad(X, Y)[1], on_numpy(net.loss_and_grad, X, Y)[1], 1e-5)


@given(st.data())
def test_relu_gradients_in_single_precision(data):
    """Rows that put a unit within rounding of its kink get no weight."""
    net, X, Y = data.draw(problems("float32", ("relu",), SMOOTH_LOSSES))
    weights = clear_of_kinks(net, X)
    assume(weights.any())
    expected = on_numpy(net.loss_and_grad, X, Y, 0.3, weights)[1]
    assert_close(net.loss_and_grad(X, Y, 0.3, weights)[1], expected, TOLERANCE["float32"])


def clear_of_kinks(net, X):
    """For each row, whether the same units are on when all are nudged one way and the other."""
    states = []
    for nudge in (-1e-4, 1e-4):
        for number in range(len(net.activations)):
            nudged = net.copy("float64")
            (nudged.shifts or nudged.biases)[number][:] += nudge
            inputs = nudged.layer_outputs(X)
            skips = (
                net.architecture.residual and number and net.sizes[number] == net.sizes[number + 1]
            )
            states.append(inputs[number] - (inputs[number - 1] if skips else 0) > 0)
    lower, upper = states[: len(states) // 2], states[len(states) // 2 :]
    same = [(low == high).all(axis=1) for low, high in zip(lower, upper, strict=True)]
    return np.all([np.ones(len(X), bool), *same], axis=0)


@given(st.data(), st.booleans())
def test_vector_jacobian_products(dtype, data, sparse):
    net, X, _ = data.draw(without_ties(dtype))
    d_logits = np.random.default_rng(0).normal(size=(len(X), net.sizes[-1]))
    ours = net.vjp(scipy.sparse.csr_array(X) if sparse else X, d_logits)
    for pair in zip(ours, on_numpy(net.vjp, X, d_logits), strict=True):
        assert_close(*pair, TOLERANCE[dtype])


@given(st.data())
def test_jacobians(dtype, data):
    net, X, _ = data.draw(without_ties(dtype, widths=EDGES[:17]))
    X = X[:130]

    def jacobians():
        return net.jacobian(X, logits=True), passes_of(net)[0].parameter_jacobian(X, None, 2)

    for ours, theirs in zip(jacobians(), on_numpy(jacobians), strict=True):
        assert_close(ours, theirs, TOLERANCE[dtype])


@given(st.data())
def test_sparse_inputs(dtype, data):
    net, X, Y = data.draw(without_ties(dtype))
    X[np.abs(X) < 1] = 0
    sparse = scipy.sparse.csr_array(X)
    assert_close(net.predict(sparse), on_numpy(net.predict, X), TOLERANCE[dtype])
    expected = on_numpy(net.loss_and_grad, X, Y, 0.1)[1]
    assert_close(net.loss_and_grad(sparse, Y, 0.1)[1], expected, TOLERANCE[dtype])


@given(
    st.lists(st.sampled_from([3, 25, 49, 64, 65, 97, 113, 128, 129, 270]), min_size=3, max_size=4),
    st.sampled_from([1, 4, 5, 31, 64, 131, 700]),
    st.sampled_from([0.0, 0.3, 1.0]),
)
def test_products_that_skip_zeros(dtype, sizes, n_rows, density):
    """Whole numbers keep the sums exact, so no unit falls on the other side of its kink."""
    net, X, Y = problem(sizes, n_rows, "relu", "squared_error", dtype)
    rng = np.random.default_rng(0)
    net.params = rng.integers(-1, 2, net.params.shape)
    X = np.sign(X) * (rng.random(X.shape) < density)
    np.testing.assert_array_equal(net.predict(X), on_numpy(net.predict, X))
    expected = on_numpy(net.loss_and_grad, X, Y)[1]
    assert_close(net.loss_and_grad(X, Y)[1], expected, TOLERANCE[dtype])
    twin, data = net.copy(), as_dataset(net.architecture, net.dtype, X, Y)
    descend(net, data, Rule("plain", n_rows, 1, 0), [1.0])
    on_numpy(descend, twin, data, Rule("plain", n_rows, 1, 0), [1.0])
    assert_close(net.params, twin.params, TOLERANCE[dtype])


def test_a_row_has_the_same_outputs_among_zeros(dtype):
    net, X, _ = problem([200, 300, 130, 70], 100, "relu", "squared_error", dtype)
    expected = net.predict(X)[7]
    X[:7] = X[8:] = 0
    np.testing.assert_array_equal(net.predict(X)[7], expected)


@pytest.mark.parametrize("flaw", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("density", [0.1, 1.0])
def test_skipping_zeros_hides_no_flaw_in_the_inputs(dtype, flaw, density):
    net, X, Y = problem([200, 300, 3], 100, "relu", "squared_error", dtype)
    net.weights[0][5] = 1
    X[np.random.default_rng(0).random(X.shape) > density] = 0
    X[50, 5] = flaw
    with pytest.raises(ValueError, match="row 50, column 5"):
        net.loss_and_grad(X, Y)


descent_options = st.fixed_dictionaries(
    {"batch_size": st.sampled_from([1, 2, 5, 16, 19, 64, 200, 2000])},
    optional={
        "dropout": st.just(0.25),
        "clip_norm": st.just(0.5),
        "weight_decay": st.just(0.1),
        "l2_per_batch": st.booleans(),
        "shuffle": st.booleans(),
    },
)
methods = st.sampled_from(
    [
        {"solver": "adam", "epsilon": 1e-2},
        {"solver": "sgd", "learning_rate": 1e-4},
        {"solver": "sgd", "learning_rate": 1e-4, "nesterov": True},
    ]
)


@given(st.data(), methods, descent_options, st.booleans())
def test_epochs(dtype, data, method, options, sparse):
    net, X, Y = data.draw(without_ties(dtype))
    n_rows = min(len(X), 3 * options["batch_size"] + 1)
    X, Y = scipy.sparse.csr_array(X[:n_rows]) if sparse else X[:n_rows], Y[:n_rows]
    twin = net.copy()
    options = options | method | {"l2": 0.1, "max_iter": 2, "seed": 1}
    options["sample_weight"] = 1 + np.arange(n_rows) % 2
    if "cross_entropy" in net.loss:
        options["label_smoothing"] = 0.1
    ours, theirs = fastnn.train(net, X, Y, **options), on_numpy(fastnn.train, twin, X, Y, **options)
    assert_close(ours.loss_curve, theirs.loss_curve, TOLERANCE[dtype])
    assert_close(net.params, twin.params, TOLERANCE[dtype])
    velocities = net.optimizer_state.velocity, twin.optimizer_state.velocity
    assert_close(*velocities, 10 * TOLERANCE[dtype])


@pytest.mark.parametrize(
    ("sizes", "n_rows", "batch_size"),
    [
        ([3, 5, 2], 30_000, 9000),
        ([20, 100, 3], 1000, 200),
        ([300, 257, 129, 10], 700, 128),
        ([520, 700, 3], 1300, 600),
        ([900, 1100, 40], 9, 2),
        ([400, 400, 3], 1000, 800),
        ([1500, 8], 98, 49),
        ([30, 200, 900], 150, 75),
        ([600, 600, 300, 3], 1700, 1600),
        ([20, 300, 300, 2], 90, 45),
        ([9000, 20, 3], 40, 13),
        ([40, 30, 5000], 70, 35),
    ],
)
@pytest.mark.parametrize("activation", ["gelu", "relu"])
def test_the_same_bits_on_any_number_of_threads(dtype, sizes, n_rows, batch_size, activation):
    deep = len(sizes) > 3 and sizes[1] == sizes[2]
    kinds = {"residual": deep, "layer_norm": deep and activation == "gelu"}
    start, X, Y = problem(sizes, n_rows, activation, "cross_entropy", dtype, **kinds)
    options = {"batch_size": batch_size, "dropout": 0.1, "l2": 0.5, "max_iter": 2, "seed": 0}

    def results(n_threads):
        net = start.copy()
        with fastnn.config_context(n_threads=n_threads):
            curve = fastnn.train(net, X, Y, "adam", **options).loss_curve
            outputs = net.predict(X)
            return net.params, curve, outputs, *net.loss_and_grad(X, Y, 1.0), *net.vjp(X, outputs)

    alone = results(1)
    for n_threads in (2, 7, 64):
        for ours, expected in zip(results(n_threads), alone, strict=True):
            np.testing.assert_array_equal(ours, expected)


def test_a_pass_ignores_what_the_last_one_left_in_scratch(dtype):
    poison, X, Y = problem([40, 70, 70, 5], 600, "silu", "cross_entropy", dtype)
    poison.params[:] = np.nan
    for sizes, n_rows in [([3, 5, 3], 7), ([17, 33, 19], 1), ([9, 65, 2], 50)]:
        net, small_X, small_Y = problem(sizes, n_rows, "tanh", "cross_entropy", dtype)
        expected = on_numpy(net.loss_and_grad, small_X, small_Y)[1]
        poison.loss_and_grad(X, Y)
        assert_close(net.loss_and_grad(small_X, small_Y)[1], expected, TOLERANCE[dtype])
