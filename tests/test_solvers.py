"""Each solver against outside truth."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from problems import SOLVERS, assert_close, problem
from sklearn.datasets import load_svmlight_file, make_friedman1
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale

import fastnn
from fastnn.backends.randomness import shuffled_rows
from fastnn.solvers.lbfgs import InverseHessian

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_finds_the_weighted_ridge_solution(dtype, solver):
    net, X, Y = problem([4, 2], 60, dtype=dtype)
    weights = np.arange(60) % 5 / 2
    options = (
        {"learning_rate": fastnn.schedules.cosine(0.05, 500)} if solver in ("adam", "sgd") else {}
    )
    fastnn.train(net, X, Y, solver, l2=20, sample_weight=weights, max_iter=500, **options)
    exact = Ridge(20).fit(X.astype(float), Y, weights)
    ours = np.vstack([net.weights[0], net.biases[0]])
    tolerance = 2e-3 if dtype == "float32" else 1e-5  # a float32 loss resolves half the digits
    assert_close(ours, np.vstack([exact.coef_.T, exact.intercept_]), tolerance)


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_minibatches_minimise_the_same_objective(solver):
    net, X, Y = problem([4, 2], 60)
    rate = fastnn.schedules.cosine(0.01, 400)
    fastnn.train(net, X, Y, solver, l2=20, batch_size=10, learning_rate=rate, max_iter=400, seed=0)
    assert_close(net.weights[0], Ridge(20).fit(X, Y).coef_.T, 0.02)


def test_the_compact_inverse_hessian_is_scipys():
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(9, 12))
    changes = steps * rng.uniform(1, 5, 12)
    hessian, gradient = InverseHessian(4, steps[0]), rng.normal(size=12)
    for count, (s, y) in enumerate(zip(steps, changes, strict=True), 1):
        hessian.add(s, y, y)
        gamma, kept = s @ y / (y @ y), slice(max(count - 4, 0), count)
        theirs = scipy.optimize.LbfgsInvHessProduct(steps[kept], gamma * changes[kept])
        assert_close(
            hessian.descent_direction(gradient, gradient), -gamma * theirs(gradient), 1e-12
        )


@pytest.mark.parametrize("whiten", [False, True])
def test_lbfgs_ends_where_scipys_does(whiten):
    net, X, Y = problem([6, 3], 200, loss="cross_entropy")
    objective = fastnn.Objective(net, X := X * np.arange(1, 7) + 3, Y, l2=1)
    options = {"ftol": 0, "gtol": 1e-9}
    theirs = scipy.optimize.minimize(
        objective, objective.x0, jac=True, method="L-BFGS-B", options=options
    )
    ours = fastnn.train(net, X, Y, "lbfgs", l2=1, tol=0, gradient_tol=1e-6, whiten=whiten)
    assert ours.status is fastnn.Status.FLAT
    assert ours.loss == pytest.approx(theirs.fun, rel=1e-10)
    assert ours.n_evals <= theirs.nfev


def test_lm_fits_the_friedman_function():
    X, y = map(scale, make_friedman1(2000, 5, random_state=0))
    net = fastnn.Network([5, 20, 1], "tanh", dtype="float64", seed=0)
    fastnn.train(net, X, y, "lm", max_iter=300, callback=lambda progress: progress.loss < 5e-7)
    assert np.mean((net.predict(X)[:, 0] - y) ** 2) < 1e-6


@pytest.mark.parametrize(("sizes", "loss"), [([100, 100, 1], "squared_error"), ([2, 1], "huber")])
def test_lm_refuses_and_names_another_solver(sizes, loss):
    with pytest.raises(ValueError, match="lbfgs"):
        fastnn.train(*problem(sizes, 5, loss=loss), "lm")


@pytest.mark.parametrize(
    ("options", "name", "theirs"),
    [
        ({"solver": "sgd"}, "SGD", {"momentum": 0.9}),
        ({"solver": "sgd", "nesterov": True}, "SGD", {"momentum": 0.9, "nesterov": True}),
        ({"solver": "adam", "epsilon": 1e-14, "weight_decay": 0.3}, "AdamW", {"eps": 1e-14}),
    ],
)
def test_steps_against_pytorch(options, name, theirs):
    torch = pytest.importorskip("torch")
    net, X, _ = problem([4, 6, 3], 20, "silu", "cross_entropy")
    labels, layers = (
        np.arange(20) % 3,
        [torch.nn.Linear(4, 6), torch.nn.SiLU(), torch.nn.Linear(6, 3)],
    )
    model = torch.nn.Sequential(*layers).double()
    model.load_state_dict(fastnn.to_state_dict(net))
    groups = [
        {
            "params": [layer.weight for layer in layers[::2]],
            "weight_decay": options.get("weight_decay", 0),
        },
        {"params": [layer.bias for layer in layers[::2]], "weight_decay": 0},
    ]
    optimizer = getattr(torch.optim, name)(groups, lr=0.05, **theirs)
    for rows in 3 * [slice(0, 8), slice(8, 16), slice(16, 20)]:
        optimizer.zero_grad()
        logits, wanted = model(torch.tensor(X[rows])), torch.tensor(labels[rows])
        torch.nn.functional.cross_entropy(logits, wanted, label_smoothing=0.1).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    shared = {"batch_size": 8, "shuffle": False, "clip_norm": 0.5, "label_smoothing": 0.1}
    fastnn.train(net, X, labels, learning_rate=0.05, max_iter=3, **shared, **options)
    # PyTorch adds 1e-6 to the norm that it clips by.
    assert_close(net.params, fastnn.from_state_dict(model.state_dict(), "silu").params, 1e-6)


@pytest.mark.parametrize("weights", [[9, 9, 1, 1], [9, 9, 1, 1, 0, 0]])
def test_sample_weights_keep_their_meaning_across_batches(weights):
    net = fastnn.Network([1, 1], loss="binary_cross_entropy", seed=0)
    X, y = np.ones((len(weights), 1)), np.arange(len(weights)) < 2
    options = {"batch_size": 2, "shuffle": False, "learning_rate": 0.01, "max_iter": 1500}
    result = fastnn.train(net, X, y, sample_weight=weights, **options)
    assert np.isfinite(result.loss_curve).all()
    assert net.predict(X[:1]) == pytest.approx(0.9, abs=0.01)


def test_dropout_has_the_mean_and_the_variance_of_inverted_dropout():
    layers = [np.ones((1, 40)), np.full((40, 1), 1 / 40)]
    net = fastnn.Network.from_layers(layers, [np.zeros(40), [0]], "identity")
    ones = np.ones((20_000, 1))
    result = fastnn.train(
        net, ones, ones, "sgd", dropout=0.2, learning_rate=lambda _: 0, max_iter=1, seed=0
    )
    assert 2 * result.loss == pytest.approx(0.2 / 0.8 / 40, rel=0.03)


@pytest.mark.parametrize("n_rows", [1, 5, 256, 257, 3000])
def test_shuffles_are_even(n_rows):
    orders = np.array([shuffled_rows(n_rows, 7, step) for step in range(1000)])
    assert (np.sort(orders) == np.arange(n_rows)).all()
    if n_rows > 1:
        gaps = (orders[:, 1] - orders[:, 0]) % n_rows - 1
        for values, count in [(orders[:, 0], n_rows), (gaps, n_rows - 1)]:
            assert scipy.stats.chisquare(np.bincount(values * min(count, 8) // count)).pvalue > 1e-3


def test_a9a_gives_the_same_model_sparse_as_dense(data_folder):
    X, y = load_svmlight_file(data_folder / "tables" / "a9a")
    nets = [
        fastnn.Network([123, 32, 1], "relu", "binary_cross_entropy", dtype="float64", seed=0)
        for _ in "ab"
    ]
    for net, inputs in zip(nets, (X, X.toarray()), strict=True):
        fastnn.train(net, inputs, y > 0, l2=1, max_iter=2, seed=0)
    assert_close(nets[0].params, nets[1].params, 1e-10)
    assert np.mean((nets[0].predict(X)[:, 0] > 0.5) == (y > 0)) > 0.84
