"""The policy that all solvers share."""

import numpy as np
import pytest
from problems import SOLVERS, problem

import fastnn
from fastnn import Status

pytestmark = pytest.mark.usefixtures("backend")
each_solver = pytest.mark.parametrize("solver", SOLVERS)


def noisy(dtype="float64"):
    return problem([4, 12, 2], 250, dtype=dtype)


@each_solver
def test_budgets(solver):
    result = fastnn.train(*noisy(), solver, max_iter=5, tol=0)
    assert (result.n_iter, len(result.loss_curve), result.status) == (5, 5, Status.MAX_ITER)
    for budget in (1, 2, 9):
        result = fastnn.train(*noisy(), solver, max_evals=budget)
        assert (result.n_evals, result.status) == (budget, Status.MAX_EVALS)
        assert np.isfinite(result.loss)
    result = fastnn.train(*noisy(), solver, max_seconds=1e-9)
    assert result.status is Status.MAX_SECONDS
    assert np.isfinite(result.loss)


@each_solver
def test_convergence(solver):
    result = fastnn.train(*noisy(), solver, tol=0.02, max_iter=1000, seed=0)
    assert result.status is Status.CONVERGED
    assert 10 < result.n_iter < 200


@each_solver
def test_watching_changes_no_bit(dtype, solver, capsys):
    (net, X, Y), seen = noisy(dtype), []
    watched = net.copy()
    plain = fastnn.train(net, X, Y, solver, max_iter=6, seed=0)
    result = fastnn.train(
        watched,
        X,
        Y,
        solver,
        max_iter=6,
        seed=0,
        verbose=True,
        validation=(X, Y),
        callback=lambda progress: seen.append((progress.n_iter, progress.loss)),
    )
    np.testing.assert_array_equal(watched.params, net.params)
    assert result.loss_curve == plain.loss_curve
    assert seen == list(enumerate(plain.loss_curve, 1))
    assert "6/6" in capsys.readouterr().err


@each_solver
def test_a_callback_stops_training_with_the_weights_that_it_saw(solver):
    (net, X, Y), seen = noisy(), []

    def callback(progress):
        seen.append(progress.network.params.copy())
        return progress.n_iter == 3

    result = fastnn.train(net, X, Y, solver, callback=callback)
    assert (result.n_iter, result.status) == (3, Status.CALLBACK)
    np.testing.assert_array_equal(net.params, seen[-1])


@pytest.mark.parametrize("solver", ["gd", "lbfgs", "tnc", "lm"])
@pytest.mark.parametrize("budget", [{"max_iter": 4}, {"max_evals": 14}, {"max_evals": 1}])
def test_a_full_batch_solver_reports_the_loss_of_the_returned_weights(dtype, solver, budget):
    net, X, Y = noisy(dtype)
    result = fastnn.train(net, X, Y, solver, l2=0.5, **budget)
    assert result.loss == pytest.approx(
        net.loss_and_grad(X, Y, 0.5)[0], rel=4 * np.finfo(dtype).eps.item()
    )
    assert result.loss_curve[-1:] in ([], [result.loss])


def test_a_minibatch_solver_reports_the_running_mean():
    net, X, Y = noisy()
    by_hand, total = net.copy(), 0
    for rows in (slice(0, 200), slice(200, 250)):
        value, gradient = by_hand.loss_and_grad(X[rows], Y[rows])
        by_hand.params -= 0.1 * gradient
        total += value * len(X[rows])
    result = fastnn.train(
        net, X, Y, "sgd", learning_rate=0.1, momentum=0, shuffle=False, max_iter=1
    )
    assert result.loss == pytest.approx(total / 250, rel=1e-13)


@each_solver
@pytest.mark.parametrize("by_metric", [False, True])
def test_early_stopping_restores_the_best_weights(solver, by_metric):
    net, X, Y = noisy()
    options = {"learning_rate": 0.1} if solver == "adam" else {}
    if by_metric:
        options |= {"metric": lambda Y, outputs: -np.abs(Y - outputs).mean(), "maximize": True}
    result = fastnn.train(
        net,
        X[:30],
        Y[:30],
        solver,
        validation=(X[30:], Y[30:]),
        patience=4,
        max_iter=999,
        **options,
    )
    scores = -np.array(result.metric_curve) if by_metric else result.validation_curve
    assert (result.status, result.n_iter) == (Status.EARLY_STOPPING, result.best_iter + 4)
    assert result.best_iter == np.argmin(scores) + 1
    expected = result.validation_curve[result.best_iter - 1]
    assert net.loss_and_grad(X[30:], Y[30:])[0] == pytest.approx(expected, rel=1e-13)
    assert result.loss == result.loss_curve[result.best_iter - 1]


def test_a_split_holds_rows_out_of_training():
    net, held = fastnn.Network([20, 1], init="zeros"), []
    fastnn.train(
        net,
        np.eye(20),
        np.arange(1, 21),
        "gd",
        max_iter=1,
        validation=0.25,
        metric=lambda Y, _: held.extend(Y) or 0,
    )
    assert len(held) == 5
    np.testing.assert_array_equal(np.flatnonzero(net.weights[0] == 0) + 1, held)


@pytest.mark.parametrize("solver", ["gd", "sgd", "adam"])
def test_resuming_gives_the_same_bits(dtype, solver, tmp_path):
    net, X, Y = noisy(dtype)
    halves, options = net.copy(), {"learning_rate": fastnn.schedules.cosine(0.01, 6), "seed": 3}
    if solver != "gd":
        options |= {"batch_size": 32, "dropout": 0.1}
    whole = fastnn.train(net, X, Y, solver, max_iter=6, **options)
    first = fastnn.train(halves, X, Y, solver, max_iter=3, **options)
    fastnn.save(halves, tmp_path / "half")
    halves = fastnn.load(tmp_path / "half")
    second = fastnn.train(halves, X, Y, solver, max_iter=3, resume=True, **options)
    np.testing.assert_array_equal(halves.params, net.params)
    assert first.loss_curve + second.loss_curve == whole.loss_curve


@pytest.mark.parametrize("solver", ["gd", "sgd"])
@pytest.mark.parametrize("sizes", [[4, 12, 2], [4, 300, 300, 2]])
def test_divergence_raises_and_leaves_finite_weights(dtype, solver, sizes):
    net, X, Y = problem(sizes, 250, "relu", dtype=dtype)
    with pytest.raises(fastnn.DivergenceError, match=r"diverged.*learning rate") as caught:
        fastnn.train(net, 1e6 * X, 1e6 * Y, solver, learning_rate=10, max_iter=10**9)
    assert "NaN" not in str(caught.value)
    assert np.isfinite(net.params).all()


@each_solver
def test_overflow_from_the_start_is_divergence(solver):
    net, X, Y = problem([4, 12, 2], 50, "relu", dtype="float32")
    before = net.params.copy()
    with pytest.raises(fastnn.DivergenceError, match="scale the inputs"):
        fastnn.train(net, 1e30 * X, Y, solver)
    np.testing.assert_array_equal(net.params, before)


@pytest.mark.parametrize("solver", ["lbfgs", "tnc"])
def test_a_line_search_steps_back_from_overflow(solver):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1))
    net = fastnn.Network([1, 1], loss="poisson", init="zeros")
    fastnn.train(net, 300 * X, rng.poisson(np.exp(X + 5)), solver)
    assert net.params == pytest.approx([1 / 300, 5], rel=0.02)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"solver": "tnc", "learning_rate": 1}, "no option 'learning_rate', which is for adam"),
        ({"solver": "gd", "batch_size": 5}, "no option 'batch_size'"),
        ({"solver": "lbfgs", "dropout": 0.1}, "no option 'dropout'"),
        ({"solver": "adam", "momentum": 0.1}, "no option 'momentum'"),
        ({"max_itre": 3}, "no option 'max_itre'"),
        ({"solver": "newton"}, "solver must be one of"),
        ({"batch_size": 0}, "batch_size"),
        ({"dropout": 1}, "dropout"),
        ({"learning_rate": -1}, "learning_rate"),
        ({"learning_rate": lambda epoch: np.nan}, "scheduled rate"),
        ({"shuffle": lambda: np.arange(1, 251)}, "row numbers"),
        ({"label_smoothing": 0.1}, "cross-entropy"),
        ({"patience": 3}, "need validation"),
        ({"validation": 1.5}, "validation"),
        ({"validation": (np.ones((2, 3)), np.ones((2, 2)))}, "in the validation set"),
        ({"max_iter": 2.5}, "max_iter"),
    ],
)
def test_bad_options_are_named_and_change_nothing(options, cause):
    net, X, Y = noisy()
    before = net.params.copy()
    with pytest.raises(ValueError, match=cause):
        fastnn.train(net, X, Y, **options)
    np.testing.assert_array_equal(net.params, before)


def test_schedules():
    schedules = fastnn.schedules
    for schedule, expected in [
        (schedules.cosine(3, 3, final=1), [3, 2.5, 1.5, 1, 1]),
        (schedules.linear(4, 4), [4, 3, 2, 1, 0]),
        (schedules.exponential(8, 0.5, every=2), [8, 8, 4, 4, 2]),
        (schedules.warmup(lambda _: 3, 2), [1, 2, 3, 3, 3]),
    ]:
        assert [schedule(epoch) for epoch in range(5)] == pytest.approx(expected)
