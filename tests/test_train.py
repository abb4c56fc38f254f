"""The policy that all solvers share."""

import dataclasses
import time
from types import SimpleNamespace

import numpy as np
import pytest
from problems import problem

import fastnn
from fastnn import Status

pytestmark = pytest.mark.usefixtures("backend")
each_solver = pytest.mark.parametrize("solver", fastnn.solvers.SOLVERS)


@pytest.fixture
def clock(monkeypatch):
    """Stands still, but for `tick` seconds at each look."""
    clock = SimpleNamespace(now=time.monotonic(), tick=0)

    def look():
        clock.now += clock.tick
        return clock.now

    monkeypatch.setattr(time, "monotonic", look)
    return clock


def whole_state(net):
    return net.params.copy(), net.optimizer_state and dataclasses.asdict(net.optimizer_state)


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
def test_divergence_raises_and_leaves_the_network_as_it_was(dtype, solver, sizes):
    net, X, Y = problem(sizes, 250, "relu", dtype=dtype)
    fastnn.train(net, X, Y, solver, max_iter=1, learning_rate=0.001)
    before = whole_state(net)
    with pytest.raises(fastnn.DivergenceError, match=r"diverged.*learning rate") as caught:
        fastnn.train(net, 1e6 * X, 1e6 * Y, solver, learning_rate=10, max_iter=10**9, resume=True)
    assert "NaN" not in str(caught.value)
    np.testing.assert_equal(whole_state(net), before)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_a_run_that_ends_before_its_overflow_has_still_diverged(solver):
    net, X, Y = problem([4, 12, 2], 50, "identity")
    before = whole_state(net)
    with pytest.raises(fastnn.DivergenceError):
        fastnn.train(net, 1e4 * X, Y, solver, max_iter=1)
    np.testing.assert_equal(whole_state(net), before)


@pytest.mark.parametrize("solver", ["auto", "soap"])
@pytest.mark.parametrize("patience", [None, 5])
def test_so_has_one_that_trained_in_other_units(solver, patience):
    net, X, Y = problem([4, 12, 12, 2], 50, "relu")
    before, data = whole_state(net), (50 * X + 7, 10 * Y + 3)
    options = {"learning_rate": 1e4, "max_iter": 1, "validation": data, "patience": patience}
    with pytest.raises(fastnn.DivergenceError):
        fastnn.train(net, *data, solver, **options)
    np.testing.assert_equal(whole_state(net), before)


@each_solver
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("patience", [None, 99])
def test_what_an_interrupted_run_leaves(solver, error, patience):
    net, X, Y = noisy()
    fastnn.train(net, X, Y, "adam", max_iter=1)
    states, scores = [whole_state(net)], iter([3, 1, 2, 2])

    def callback(progress):
        states.append(whole_state(progress.network))
        if progress.n_iter == 4:
            raise error

    options = {"validation": (X, Y), "metric": lambda *_: next(scores), "patience": patience}
    with pytest.raises(error):
        fastnn.train(net, X, Y, solver, callback=callback, **options)
    kept = 4 if error is KeyboardInterrupt else 2 if patience else 0
    np.testing.assert_equal(whole_state(net), states[kept])


@pytest.mark.parametrize("solver", ["gd", "sgd", "adam"])
def test_early_stopping_restores_the_optimiser_with_the_weights(solver):
    (net, X, Y), scores = noisy(), iter([3, 2, 1, 2, 2])
    twin = net.copy()
    options = {"validation": (X, Y), "metric": lambda *_: next(scores), "patience": 2}
    fastnn.train(net, X, Y, solver, seed=0, **options)
    fastnn.train(twin, X, Y, solver, seed=0, max_iter=3)
    np.testing.assert_equal(whole_state(net), whole_state(twin))


@pytest.mark.parametrize("solver", ["gd", "adam"])
@pytest.mark.parametrize("seeds", [(None, None), (1, 2), 2 * [np.random.default_rng(0)]])
def test_resuming_holds_out_the_same_rows(solver, seeds):
    (net, X, Y), held = noisy(), []
    options = {"validation": 0.2, "metric": lambda Y, _: held.append(Y) or 0, "resume": True}
    for seed in seeds:
        fastnn.train(net, X, Y, solver, max_iter=1, seed=seed, **options)
    np.testing.assert_array_equal(*held)


@pytest.mark.parametrize(
    ("answer", "n_iter"), [(1, 3), ("done", 3), (np.ones(2), 3), (np.True_, 1)]
)
def test_only_true_stops_training(answer, n_iter):
    assert fastnn.train(*noisy(), max_iter=3, callback=lambda _: answer).n_iter == n_iter


@pytest.mark.parametrize("solver", ["gd", "sgd", "adam"])
def test_a_schedule_is_asked_once_for_each_epoch_that_runs(solver, clock):
    asked = []

    def schedule(epoch):
        asked.append(epoch)
        clock.now += 1
        return 0.01

    result = fastnn.train(*noisy(), solver, learning_rate=schedule, max_seconds=3.5)
    assert asked == list(range(result.n_iter)) == [0, 1, 2, 3]


def test_lm_looks_at_the_clock_within_a_pass(clock):
    net, X, Y = problem([4, 100, 1], 20_000)
    clock.tick = 1
    result = fastnn.train(net, X, Y, "lm", max_seconds=8)
    assert (result.n_iter, result.status) == (0, Status.MAX_SECONDS)
    assert result.seconds < 15


@pytest.mark.parametrize("solver", ["adam", "sgd", "gd", "tnc"])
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
        ({"solver": "tnc", "learning_rate": 1}, "no option 'learning_rate', which is for auto"),
        ({"solver": "gd", "batch_size": 5}, "no option 'batch_size'"),
        ({"solver": "lbfgs", "dropout": 0.1}, "no option 'dropout'"),
        ({"solver": "adam", "momentum": 0.1}, "no option 'momentum'"),
        ({"max_itre": 3}, "no option 'max_itre'"),
        ({"epochs": 3}, "no option 'epochs': use max_iter"),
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
