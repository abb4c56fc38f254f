"""Losses written in Python, weights for each output, frozen layers, and deeper kinds of network."""

import numpy as np
import pytest
import scipy.sparse
from problems import assert_close, problem
from sklearn.linear_model import Ridge

import fastnn

pytestmark = pytest.mark.usefixtures("backend")
SOLVERS = list(fastnn.solvers.SOLVERS)


def squares(logits, Y):
    return 0.5 * ((logits - Y) ** 2).sum(axis=1), logits - Y


def cross_entropy(logits, Y):
    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return -np.log(shares[range(len(Y)), Y]), shares - np.eye(logits.shape[1])[Y]


def gaussian(logits, y):
    error, precision = logits[:, 0] - y, np.exp(-logits[:, 1])
    slopes = np.column_stack([error * precision, 0.5 - 0.5 * error**2 * precision])
    return 0.5 * (logits[:, 1] + error**2 * precision), slopes


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("solver", sorted(set(SOLVERS) - {"lm"}))
def test_a_function_trains_as_the_same_named_loss(solver, form):
    net, X, _ = problem([4, 6, 3], 150, loss="cross_entropy")
    X, Y, twin = form(X * [1, 1, 1, 20] + [0, 0, 3, 0]), np.arange(150) % 3, net.copy()
    options = {"l2": 0.5, "sample_weight": np.arange(150) % 4, "max_iter": 3, "validation": 0.2}
    if solver in ("auto", "adam", "sgd"):
        options |= {"batch_size": 32, "dropout": 0.2, "weight_decay": 0.1, "clip_norm": 1}
    ours = fastnn.train(net, X, Y, solver, loss=cross_entropy, seed=0, **options)
    named = fastnn.train(twin, X, Y, solver, seed=0, **options)
    tolerance = 1e-4 if solver in ("tnc", "soap") else 1e-9
    assert_close(net.params, twin.params, tolerance)
    assert_close(ours.loss_curve, named.loss_curve, tolerance)
    assert_close(ours.validation_curve, named.validation_curve, tolerance)


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "tnc"])
def test_a_mean_and_a_variance_from_one_column(solver):
    y = np.random.default_rng(0).normal(1, 0.1, 500)  # the loss ends below zero
    net = fastnn.Network([1, 2], seed=0)
    fastnn.train(net, np.zeros((500, 1)), y, solver, loss=gaussian, seed=0)
    assert net.biases[0] == pytest.approx([y.mean(), np.log(y.var())], rel=0.01)


def test_the_objective_spans_many_tiles():
    net, X, Y = problem([300, 3, 2], 2500)
    ours = fastnn.Objective(net, X, Y, 2, loss=squares)(net.params)
    for pair in zip(ours, net.loss_and_grad(X, Y, 2), strict=True):
        assert_close(*pair, 1e-12)


def test_check_gradient_finds_a_wrong_derivative():
    net, X, Y = problem([4, 6, 2], 30)

    def wrong(logits, y):
        losses, slopes = gaussian(logits, y)
        return losses, slopes * [1, 2]

    assert fastnn.check_gradient(net, X, Y[:, 0], loss=gaussian) < 1e-7
    assert fastnn.check_gradient(net, X, Y[:, 0], loss=wrong) > 0.01


@pytest.mark.parametrize("solver", ["auto", "adam", "lbfgs"])
@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        ("huber", "must be a function"),
        (lambda z, Y: z.sum(), "must return a pair"),
        (lambda z, Y: (z.sum(), z), r"losses of shape \(\)"),
        (lambda z, Y: (z[:, 0], z.T), "derivative of shape"),
        (lambda z, Y: (z[:, 0] * np.nan, z), "NaN as the loss"),
        (lambda z, Y: (z[:, 0], z * np.nan), "NaN as the derivative"),
        (lambda z, Y: Y.fill(0), "read-only"),
    ],
)
def test_a_bad_function_is_named_and_changes_nothing(solver, loss, cause):
    net, X, Y = problem([4, 6, 2], 30)
    before = net.params.copy()
    with pytest.raises(ValueError, match=cause):
        fastnn.train(net, X, Y, solver, loss=loss)
    np.testing.assert_array_equal(net.params, before)


@pytest.mark.parametrize("solver", SOLVERS)
def test_each_output_is_fitted_to_its_own_targets(solver):
    net, X, Y = problem([4, 2], 80)
    weights = np.random.default_rng(0).integers(3, size=(80, 2))
    options = {"learning_rate": 0.02} if solver == "adam" else {}
    gaps = np.where(weights, Y, np.nan)
    fastnn.train(net, X, gaps, solver, sample_weight=weights, l2=3, max_iter=400, seed=0, **options)
    exact = [Ridge(3).fit(X, y, w).coef_ for y, w in zip(Y.T, weights.T, strict=True)]
    assert_close(net.weights[0].T, exact, 0.01)


@pytest.mark.parametrize(
    ("loss", "Y", "weights", "cause"),
    [
        ("squared_error", [[1, 1], [1, np.nan]], [[0, 1], [1, 1]], "NaN in row 1, column 1"),
        ("squared_error", np.ones((2, 2)), np.ones((2, 3)), "2 outputs.*shape"),
        ("cross_entropy", [0, 1], np.ones((2, 2)), "no losses of their own"),
    ],
)
def test_bad_weights_for_outputs(loss, Y, weights, cause):
    with pytest.raises(ValueError, match=cause):
        fastnn.train(fastnn.Network([1, 2], loss=loss), [[0], [1]], Y, sample_weight=weights)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("frozen", [[0], [1], [0, -1]])
@pytest.mark.parametrize("loss", [None, squares])
def test_frozen_layers_keep_their_bits(solver, frozen, loss):
    if solver == "lm" and loss:
        pytest.skip("lm takes no function")
    _, X, Y = problem([4, 2], 60)
    net = fastnn.Network([4, 6, 6, 2], "tanh", layer_norm=True, residual=True, seed=0)
    before, options = net.params.copy(), {"l2": 1, "max_iter": 3, "frozen": frozen, "loss": loss}
    if solver in ("auto", "adam", "sgd", "soap"):
        options["weight_decay"] = 0.1
    fastnn.train(net, 30 * X + 7, 20 * Y, solver, **options)
    for tensor in net.architecture.tensors:
        kept = (tensor.view(net.params) == tensor.view(before)).all()
        assert kept == (tensor.number in np.mod(frozen, 3))


@pytest.mark.parametrize("frozen", [[2], [0.5], [True, False], "0", [0, 1]])
def test_bad_frozen_layers(frozen):
    with pytest.raises(ValueError, match="frozen"):
        fastnn.train(*problem([4, 6, 2], 30), frozen=frozen)


KINDS = [{"residual": True}, {"layer_norm": True}, {"residual": True, "layer_norm": True}]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_in", [3, 20])
def test_the_gradient_of_deeper_networks(kind, n_in):
    _, X, Y = problem([n_in, 2], 20)
    net = fastnn.Network([n_in, 5, 5, 5, 2], "silu", dtype="float64", seed=0, **kind)
    assert fastnn.check_gradient(net, X, Y, 0.5, np.abs(Y), step=1e-5) < 1e-7


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_trains_deeper_networks(kind, solver):
    _, X, _ = problem([3, 1], 200)
    y, net = np.tanh(X[:, 0] - X[:, 1]), fastnn.Network([3, 8, 8, 8, 1], "tanh", seed=0, **kind)
    options = {"learning_rate": 0.01} if solver == "adam" else {}
    fastnn.train(
        net, X, y, solver, max_iter=10 if solver in ("lm", "tnc") else 100, seed=0, **options
    )
    assert np.mean((net.predict(X)[:, 0] - y) ** 2) < 0.1 * y.var()
