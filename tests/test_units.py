"""The solvers that work in any units, and the change of variables behind them."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from problems import assert_close, problem
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import fastnn
from fastnn.objectives.twin import Twin

pytestmark = pytest.mark.usefixtures("backend")
each_solver = pytest.mark.parametrize("solver", ["auto", "soap", "lbfgs", "lm"])
SHORT = {"auto": {}, "soap": {"max_iter": 40}, "lbfgs": {"max_iter": 100}, "lm": {"max_iter": 10}}


def air(n_rows=2000):
    kelvin, pascals = np.random.default_rng(0).uniform([230, 5e4], [320, 1.05e5], (n_rows, 2)).T
    return np.column_stack([kelvin, pascals]), pascals / (287.05 * kelvin)


@each_solver
@pytest.mark.parametrize(("of_X", "of_y"), [(1, 1), ([1e-5, 1e6], 1e-14), ([1e25, 1e-25], 1e25)])
def test_air_density_in_any_units(solver, of_X, of_y):
    X, y = air()
    X, y = (X * of_X).astype("float32"), (y * of_y).astype("float32")
    net = fastnn.Network([2, 16, 1], "tanh", seed=0)
    fastnn.train(net, X[:1500], y[:1500], solver, seed=0, **SHORT[solver])
    assert r2_score(y[1500:].astype(float), net.predict(X[1500:]).astype(float)) > 0.999


@each_solver
def test_units_change_no_prediction(solver):
    X, y = air(300)
    X = np.column_stack([X, np.arange(300) % 10 == 0])
    first, second = (fastnn.Network([3, 8, 1], "tanh", dtype="float64", seed=0) for _ in "ab")
    other_X = X * [1.8, 1e-9, 3] + [-459.67, 3e-3, -0.3]
    fastnn.train(first, X, y, solver, seed=0, max_iter=3)
    fastnn.train(second, other_X, 1e7 * y - 5e8, solver, seed=0, max_iter=3)
    assert_close((second.predict(other_X) + 5e8) / 1e7, first.predict(X), 1e-6)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("sizes", [[3, 2], [3, 5, 4, 2]])
@pytest.mark.parametrize(
    "loss", ["squared_error", "absolute_error", "huber", "quantile", "poisson", "cross_entropy"]
)
def test_the_twins_objective_is_the_stated_one(loss, sizes, sparse):
    net, X, Y = problem(sizes, 60, loss=loss)
    X = X * [1e3, 1e-2, 5] + [2e4, 1, 0]
    X[5:, 2] = 0
    net.weights[0] /= [[1e4], [1], [1]]
    X = scipy.sparse.csr_array(X) if sparse else X
    Y = Y if loss == "cross_entropy" else Y * [30, 7] + 40
    stated = fastnn.Objective(net, X, Y, 0.3, np.arange(60) % 4)
    twin = Twin.if_needed(stated, 1.25)
    for _ in range(2):
        value = twin.loss_scale * twin.objective.value(twin.network)
        assert value == pytest.approx(stated.value(net), rel=1e-10)
        twin.network.params += 0.1
        twin.write()


@each_solver
def test_the_penalty_is_on_the_users_weights(solver):
    net, X, Y = problem([3, 2], 200)
    X, Y = X * [100, 0.1, 1] + [500, 1, 0], (X[:, :2] + Y) * [300, 40] + 1000
    length = {"max_iter": 600, "batch_size": 200} if solver in ("auto", "soap") else {"tol": 0}
    result = fastnn.train(net, X, Y, solver, l2=5, seed=0, **length)
    assert_close(net.predict(X), Ridge(5).fit(X, Y).predict(X), 1e-3)
    assert result.loss == pytest.approx(net.loss_and_grad(X, Y, 5)[0], rel=0.01)


@pytest.mark.parametrize("solver", ["auto", "soap"])
def test_weights_that_are_not_our_draw_keep_their_function(solver):
    X, y = air(300)
    net = fastnn.Network([2, 8, 1], "tanh", dtype="float64", seed=0)
    net.weights[0] /= [[300], [1e5]]
    before = net.params.copy()
    fastnn.train(net, X, y, solver, learning_rate=1e-12, max_iter=1)
    assert_close(net.params, before, 1e-9)
    fastnn.train(net, X, y, solver, learning_rate=lambda _: 0, max_iter=1)
    assert_close(net.params, before, 1e-9)


@each_solver
def test_sparse_rows_train_as_dense_ones(solver):
    X, y = air(300)
    X = np.column_stack([X, 1e9 * (np.arange(300) % 9 == 0), np.zeros(300), np.full(300, 0.1)])
    nets = [fastnn.Network([5, 8, 1], "tanh", dtype="float64", seed=0) for _ in "ab"]
    for net, rows in zip(nets, (X, scipy.sparse.csr_array(X)), strict=True):
        fastnn.train(net, rows, y, solver, max_iter=2, seed=0)
    assert_close(nets[0].predict(X), nets[1].predict(X), 1e-5)


def test_a_value_that_no_sample_would_meet_sets_the_scale():
    X, y = air(20_000)
    X = np.column_stack([X, 1e30 * (np.arange(20_000) == 77)])
    net = fastnn.Network([3, 16, 1], seed=0)
    fastnn.train(net, X, y, max_iter=3, seed=0)
    assert r2_score(y, net.predict(X)) > 0.99


@each_solver
def test_an_input_that_was_constant_in_training_has_no_effect(solver):
    X, y = air(300)
    X, net = np.column_stack([X, np.full(300, -0.01), np.zeros(300)]), fastnn.Network([4, 8, 1])
    fastnn.train(net, X, y, solver, max_iter=5)
    assert_close(net.predict(X + np.array([0, 0, 60, 60])), net.predict(X), 1e-5)


@pytest.mark.parametrize(
    ("of_X", "of_y", "cause"), [(1, 1, "sums are huge"), (1e-5, 1e-9, "far from")]
)
def test_given_weights_that_do_not_suit_the_units_are_named(of_X, of_y, cause):
    (X, y), net = air(300), fastnn.Network([2, 8, 1], "tanh", seed=0)
    net.biases[0] = np.zeros(8)
    with pytest.warns(UserWarning, match=cause):
        fastnn.train(net, of_X * X, of_y * y, max_iter=1)


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile"])
@pytest.mark.parametrize("wild_rows", [[77], slice(None, None, 10)])
def test_wild_targets_do_not_set_the_scale_of_a_robust_loss(loss, wild_rows):
    (X, y), net = air(5000), fastnn.Network([2, 16, 1], loss=loss, huber_delta=0.01, seed=0)
    spoilt = y.copy()
    spoilt[wild_rows] = 1e9
    assert fastnn.train(net, X, spoilt, seed=0).status is fastnn.Status.FINISHED
    assert r2_score(y, net.predict(X)) > 0.99


def test_rows_of_no_weight_do_not_set_the_scale():
    X, y = air()
    X[:10], y[:10], net = 1e12, np.nan, fastnn.Network([2, 16, 1], "tanh", seed=0)
    fastnn.train(net, X, y, "lbfgs", sample_weight=np.arange(2000) >= 10, max_iter=50)
    assert r2_score(y[10:], net.predict(X[10:])) > 0.999


def test_an_offset_beyond_the_precision_is_refused():
    X = 1.7e9 + np.arange(100.0)[:, None]
    with pytest.raises(ValueError, match=r"column 0 of X.*float64"):
        fastnn.train(fastnn.Network([1, 4, 1]), X, np.arange(100))
    net = fastnn.Network([1, 1], dtype="float64")
    fastnn.train(net, X, np.arange(100), "lbfgs")
    assert net.predict(X)[:, 0] == pytest.approx(np.arange(100), abs=1e-3)


def test_outputs_of_very_different_sizes():
    X, y = air()
    Y, net = np.column_stack([1e6 * y, 1e-6 * X[:, 0]]), fastnn.Network([2, 16, 2], "tanh", seed=0)
    with pytest.warns(UserWarning, match=r"outputs \[1\].*sample_weight"):
        fastnn.train(net.copy(), X, Y, "lbfgs", max_iter=1)
    weights = 1 / Y.var(axis=0, keepdims=True)
    fastnn.train(net, X, Y, "lbfgs", sample_weight=weights, max_iter=100)
    assert r2_score(Y, net.predict(X), multioutput="raw_values").min() > 0.999


@each_solver
def test_watchers_see_the_users_units(solver):
    (X, y), seen = air(300), []
    net = fastnn.Network([2, 8, 1], "tanh", dtype="float64", seed=0)
    result = fastnn.train(
        net,
        X,
        1e5 * y,
        solver,
        max_iter=3,
        validation=(X[:50], 1e5 * y[:50]),
        callback=lambda progress: seen.append(progress.network.loss_and_grad(X[:50], 1e5 * y[:50])),
    )
    assert_close(result.validation_curve, [loss for loss, _ in seen], 1e-9)


def test_what_a_callback_writes_is_trained_on():
    (X, y), net = air(300), fastnn.Network([2, 8, 1], "tanh", dtype="float64", seed=0)

    def prune(progress):
        if progress.n_iter == 1:
            progress.network.weights[0][0] = 0

    fastnn.train(
        net, X, y, max_iter=2, learning_rate=lambda epoch: 0.01 * (not epoch), callback=prune
    )
    assert not net.weights[0][0].any()


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_the_rows_are_not_copied(solver):
    X = np.random.default_rng(0).integers(100, 200, (400_000, 100), "uint8")
    tracemalloc.start()
    fastnn.train(fastnn.Network([100, 2, 1]), X, X[:, 0], solver, max_iter=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_inputs_whose_squares_are_beyond_float64(form):
    X, y = air(300)
    first, second = (fastnn.Network([2, 8, 1], "tanh", dtype="float64", seed=0) for _ in "ab")
    extreme = form(X * [1e200, 1e-200])
    fastnn.train(first, X, y, seed=0, max_iter=3)
    fastnn.train(second, extreme, y, seed=0, max_iter=3)
    assert_close(second.predict(extreme), first.predict(X), 1e-6)


@pytest.mark.parametrize("of_y", [1e200, 1e-200])
def test_targets_whose_loss_is_beyond_float64_are_refused(of_y):
    X, y = air(300)
    with pytest.raises(ValueError, match="beyond the range of float64: scale Y"):
        fastnn.train(fastnn.Network([2, 8, 1], dtype="float64"), X, of_y * y)


@each_solver
@pytest.mark.parametrize("value", [0, 3e-9, -7e8])
def test_a_constant_target_is_predicted_exactly(solver, value):
    X, _ = air(300)
    net = fastnn.Network([2, 8, 1], seed=0)
    fastnn.train(net, X, np.full(300, value), solver, max_iter=5)
    np.testing.assert_allclose(net.predict(X), value, rtol=1e-6)


@each_solver
def test_a_constant_target_does_not_drown_the_others(solver):
    X, y = air()
    net = fastnn.Network([2, 16, 2], "tanh", seed=0)
    fastnn.train(net, X, np.column_stack([y, np.full(len(y), 1e6)]), solver, **SHORT[solver])
    assert r2_score(y, net.predict(X)[:, 0]) > 0.999
    np.testing.assert_allclose(net.predict(X)[:, 1], 1e6, rtol=1e-6)


def with_wild_inputs(value, n_wild):
    X = np.random.default_rng(0).normal(size=(1000, 2))
    y = np.sin(X[:, 0]) + 0.3 * X[:, 1]
    X[:n_wild, 0] = value
    return X, y


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("activation", "value", "n_wild"), [("tanh", 1e9, 1), ("tanh", -9999, 10), ("relu", -999, 10)]
)
def test_a_few_wild_inputs_do_not_squash_the_rest(form, activation, value, n_wild):
    X, y = with_wild_inputs(value, n_wild)
    net = fastnn.Network([2, 16, 1], activation, seed=0)
    fastnn.train(net, form(X), y, seed=0)
    assert r2_score(y[n_wild:], net.predict(X[n_wild:])) > 0.8


def test_inputs_too_wild_for_the_network_are_named():
    X, y = with_wild_inputs(1e20, 1)
    net = fastnn.Network([2, 16, 1], seed=0)
    with pytest.warns(UserWarning, match=r"columns \[0\] of X have a few values"):
        fastnn.train(net, X, y, seed=0)
    assert r2_score(y, net.predict(X)) > 0


def test_wild_inputs_that_explain_wild_targets_keep_their_scale():
    X = np.exp(3 * np.random.default_rng(0).normal(size=(1000, 1)))
    net = fastnn.Network([1, 16, 1], "tanh", seed=0)
    fastnn.train(net, X, 2 * X, seed=0)
    assert r2_score(2 * X, net.predict(X)) > 0.99
