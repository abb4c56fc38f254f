"""The two solvers that set their own schedule: `auto` and `soap`."""

import numpy as np
import pytest
from problems import assert_close, problem
from sklearn.datasets import make_friedman1
from sklearn.preprocessing import scale

import fastnn
from fastnn import Status
from fastnn.solvers.annealing import Annealing
from fastnn.solvers.protocol import Budget
from fastnn.solvers.soap import Basis

pytestmark = pytest.mark.usefixtures("backend")


def error_after(solver, noise, activation, **options):
    X, y = map(scale, make_friedman1(2000, 6, noise=noise, random_state=0))
    net = fastnn.Network([6, 32, 32, 1], activation, seed=0)
    fastnn.train(net, X[:1000], y[:1000], solver, seed=0, **options)
    return np.mean((net.predict(X[1000:])[:, 0] - y[1000:]) ** 2)


def test_auto_beats_adam_as_it_comes():
    assert error_after("auto", 1, "relu") < 0.95 * error_after("adam", 1, "relu")


def test_soap_beats_auto_on_a_smooth_function():
    assert (
        error_after("soap", 0, "tanh", max_iter=150)
        < error_after("auto", 0, "tanh", max_iter=150) / 2
    )


def test_the_default_learns_exclusive_or():
    net, X = (
        fastnn.Network([2, 16, 2], loss="cross_entropy", seed=0),
        np.indices((2, 2)).T.reshape(4, 2),
    )
    result = fastnn.train(net, X, [0, 1, 1, 0], seed=0)
    assert result.status is Status.FINISHED
    assert (net.predict(X)[range(4), [0, 1, 1, 0]] > 0.9).all()


def test_given_every_option_auto_is_adam():
    net, X, Y = problem([4, 12, 2], 250, loss="cross_entropy")
    twin, options = net.copy(), {"beta1": 0.7, "beta2": 0.8, "epsilon": 1e-3, "weight_decay": 0.1}
    options |= {"learning_rate": lambda _: 0.01, "batch_size": 33, "dropout": 0.1, "max_iter": 4}
    fastnn.train(net, scale(X), Y, "auto", seed=0, **options)
    fastnn.train(twin, scale(X), Y, "adam", seed=0, **options)
    np.testing.assert_array_equal(net.params, twin.params)


def test_the_default_resumes_what_adam_began():
    net, X, Y = problem([4, 12, 2], 250)
    twin = net.copy()
    fastnn.train(net, X, Y, "adam", max_iter=4, seed=0)
    fastnn.train(twin, X, Y, "adam", max_iter=2, seed=0)
    fastnn.train(twin, X, Y, max_iter=2, resume=True)
    np.testing.assert_array_equal(net.params, twin.params)


def test_the_schedule_spans_the_epochs():
    annealing = Annealing(Budget(20, np.inf, np.inf, False), own_epochs=7, steps_per_epoch=1000)
    shares = [annealing.share(epochs) for epochs in (0, 1.5, 3, 11.5, 20)]
    assert shares == pytest.approx([0, 0.5, 1, 0.5, 0], abs=1e-3)


@pytest.mark.parametrize("solver", ["auto", "soap"])
def test_the_schedule_spans_the_seconds(solver, monkeypatch):
    (net, X, Y), moves = problem([4, 12, 2], 250), []
    monkeypatch.setattr("time.monotonic", lambda: float(len(moves)))
    seen = [net.params.copy()]

    def callback(_):
        seen.append(net.params.copy())
        moves.append(np.linalg.norm(seen[-1] - seen[-2]))

    result = fastnn.train(net, X, Y, solver, max_seconds=100, callback=callback, seed=0)
    assert (result.n_iter, result.status) == (100, Status.MAX_SECONDS)
    assert max(moves[0], moves[-1]) < max(moves) / 10


def test_auto_backs_off_where_its_rate_overflows():
    net, X, Y = problem([4, 8, 8, 8, 1], 200, "identity", "poisson", "float32")
    net.weights[1] *= 1e4
    net.weights[2] /= 1e4
    before = net.loss_and_grad(X, Y)[0]
    with pytest.raises(fastnn.DivergenceError):
        fastnn.train(net, X, Y, learning_rate=0.03, seed=0)
    assert fastnn.train(net, X, Y, seed=0).status is Status.FINISHED
    assert net.loss_and_grad(X, Y)[0] < before


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "huber", "quantile"])
@pytest.mark.parametrize("n_rows", [1, 2, 300])
def test_auto_does_not_diverge_on_wild_data(loss, n_rows):
    values = np.random.default_rng(0).lognormal(0, 12, (n_rows, 4))
    net = fastnn.Network([3, 20, 20, 1], loss=loss, seed=0)
    result = fastnn.train(net, values[:, :3], values[:, 3], max_iter=20, seed=0)
    assert np.isfinite(result.loss_curve).all()
    assert np.abs(net.predict(values[:, :3])).max() < 10 * values[:, 3].max()


def test_the_basis_settles_on_the_eigenvectors():
    eigenvectors = np.linalg.qr(np.random.default_rng(0).normal(size=(60, 60)))[0]
    gradient = eigenvectors * 0.95 ** np.arange(60)
    basis = Basis(60, gradient)
    basis.gather(gradient)
    for _ in range(250):
        basis.refresh()
    assert_close(np.abs(eigenvectors.T @ basis.vectors), np.eye(60), 1e-4)
