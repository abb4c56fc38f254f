"""What the backends' interface promises beyond a plain pass, on every backend."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from problems import assert_close, descend, new_state, problem

from fastnn.backends.interface import Dataset, Rule, Units
from fastnn.model.dataset import as_dataset
from fastnn.model.passes import evaluate, passes_of

pytestmark = pytest.mark.usefixtures("backend")
# One block, several chunks, and a network large enough for its update to be fused.
each_shape = pytest.mark.parametrize(
    ("sizes", "n_rows"), [([5, 7, 7, 3], 9), ([20, 33, 33, 18], 700), ([130, 150, 150, 3], 20)]
)


def dataset(net, X, Y, **changes):
    return replace(as_dataset(net.architecture, net.dtype, X, Y), **changes)


def objective(net, data, l2=0.0):
    gradient = np.full_like(net.params, np.nan)
    return evaluate(net, data, data.total_weight, l2, gradient), gradient


def adam(batch_size, **options):
    return Rule("adam", batch_size, 1, 0.01, momentum=0.9, beta2=0.99, epsilon=1e-3, **options)


@each_shape
@pytest.mark.parametrize("sparse", [False, True])
def test_units_are_a_change_of_variables(sizes, n_rows, sparse):
    net, X, Y = problem(sizes, n_rows, loss="huber")
    rng, (n_in, *_, n_out) = np.random.default_rng(0), sizes
    shift, scale = rng.normal(size=n_in) * (np.arange(n_in) % 2), rng.uniform(1, 2, n_in)
    output_weights, penalties = rng.random(n_out), rng.random(len(net.params))
    units = Units(
        shift,
        scale,
        np.ones(n_out),
        np.full(n_out, 3.0),
        output_weights,
        np.full(n_out, 0.7),
        penalties,
    )
    data = dataset(net, scipy.sparse.csr_array(X) if sparse else X, Y, units=units)
    weights = np.broadcast_to(output_weights, Y.shape)
    by_hand = dataset(net, (X - shift) * scale, 3 * (Y - 1), weights=weights)

    value, gradient = objective(net, by_hand)
    for tensor in net.architecture.tensors:
        if tensor.penalized:
            pull = 2 / n_rows * penalties[tensor.span] * net.params[tensor.span]
            value += 0.5 * pull @ net.params[tensor.span]
            gradient[tensor.span] += pull
    for pair in zip(objective(net, data, l2=2), (value, gradient), strict=True):
        assert_close(*pair, 1e-12)
    expected = net.params - 0.1 * gradient
    assert_close(descend(net, data, Rule("plain", n_rows, 1, 2 / n_rows), [0.1]), [value], 1e-12)
    assert_close(net.params, expected, 1e-12)


@each_shape
def test_a_target_of_no_weight_may_be_missing(sizes, n_rows):
    net, X, Y = problem(sizes, n_rows)
    weights = np.random.default_rng(0).integers(3, size=Y.shape)
    data = Dataset(X, np.where(weights, Y, np.nan), False, weights, n_rows, 0.0)
    residuals = net.predict(X) - Y
    value, gradient = objective(net, data)
    assert value == pytest.approx(np.sum(weights * residuals**2) / 2 / n_rows, rel=1e-12)
    assert_close(gradient, net.vjp(X, weights * residuals / n_rows)[0], 1e-12)


@pytest.mark.parametrize("size", [1e-60, 1e60])
def test_the_size_of_weights_does_not_reach_float32(size):
    net, X, Y = problem([5, 7, 3], 30, dtype="float32")
    data = Dataset(X, Y, False, np.full(30, size), 30 * size, 0.0)
    assert_close(objective(net, data)[1], net.loss_and_grad(X, Y)[1], 1e-6)


@each_shape
@pytest.mark.parametrize("frozen", [{0}, {1}, {0, 1}, {2}])
def test_frozen_layers(sizes, n_rows, frozen):
    net, X, Y = problem(sizes, n_rows, residual=True, layer_norm=True)
    data, still = dataset(net, X, Y, frozen=frozenset(frozen)), np.zeros(len(net.params), bool)
    for tensor in net.architecture.tensors:
        still[tensor.span] = tensor.number in frozen
    value, gradient = net.loss_and_grad(X, Y, 2)
    for pair in zip(objective(net, data, 2), (value, np.where(still, 0, gradient)), strict=True):
        assert_close(*pair, 1e-12)
    before = net.params.copy()
    descend(net, data, adam(n_rows, weight_decay=0.1, clip_norm=0.1), [0.01])
    np.testing.assert_array_equal(net.params == before, still)


def test_rates_are_interpolated_within_an_epoch():
    net, X, Y = problem([5, 7, 3], 40)
    twin = net.copy()
    descend(net, dataset(net, X, Y), Rule("plain", 10, 1, 0), [[0.0, 0.2, 0.1]])
    for first, rate in zip(range(0, 40, 10), [0, 0.1, 0.2, 0.15], strict=True):
        twin.params -= rate * twin.loss_and_grad(X[first : first + 10], Y[first : first + 10])[1]
    assert_close(net.params, twin.params, 1e-13)


@each_shape
@pytest.mark.parametrize("sparse", [False, True])
def test_single_steps_are_those_of_an_epoch(sizes, n_rows, sparse):
    net, X, Y = problem(sizes, 2 * n_rows + 3, residual=True, layer_norm=True)
    X = scipy.sparse.csr_array(X) if sparse else X
    rule, stepped, by_hand = adam(n_rows, dropout=(0.2, 0.1)), net.copy(), net.copy()
    descend(net, dataset(net, X, Y), rule, [0.01])
    whole, halves = (
        passes_of(twin)[0].stepper(rule, new_state(twin, "adam"), frozenset())
        for twin in (stepped, by_hand)
    )
    for first in range(0, len(Y), n_rows):
        x, y = X[first : first + n_rows], Y[first : first + n_rows]
        if whole.step(x, y, 0.01, 2) is None:
            whole.step_checked(dataset(net, x, y), 0.01, 2)
        d_logits = (halves.forward(x, 2) - y) / len(y)
        assert halves.backward(np.nan * d_logits, 0.01, 2) is None
        assert halves.backward(d_logits, 0.01, 2) > 0
        assert halves.backward(d_logits, 0.01, 2) is None
    assert_close(stepped.params, net.params, 1e-12)
    assert_close(by_hand.params, net.params, 1e-12)


@pytest.mark.parametrize(
    ("loss", "Y"),
    [
        ("cross_entropy", np.array([0, 3])),
        ("cross_entropy", np.array([0, 0.5])),
        ("cross_entropy", np.array([0, np.nan])),
        ("cross_entropy", np.zeros(3)),
        ("squared_error", np.zeros(2)),
        ("squared_error", np.full((2, 3), np.inf)),
        ("poisson", np.full((2, 3), -1)),
        ("binary_cross_entropy", np.full((2, 3), 1.5)),
    ],
)
def test_the_short_cut_takes_no_bad_targets(loss, Y):
    net, X, _ = problem([4, 5, 3], 2, loss=loss)
    before, state = net.params.copy(), new_state(net, "adam")
    assert passes_of(net)[0].stepper(adam(2), state, frozenset()).step(X, Y, 0.1, 1) is None
    np.testing.assert_array_equal(net.params, before)
    assert state.n_steps == 0
