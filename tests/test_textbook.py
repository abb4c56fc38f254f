"""The two textbook problems, against their known figures."""

import numpy as np
import pytest

import fastnn

SIGMOIDS = {"activation": "sigmoid", "loss": "binary_cross_entropy"}


def test_flower(backend):
    X, y = fastnn.datasets.flower()
    random = np.random.RandomState(3)
    weights = [0.01 * random.randn(4, 2).T, 0.01 * random.randn(1, 4).T]
    net = fastnn.Network.from_layers(weights, [np.zeros(4), [0]], "tanh", "binary_cross_entropy")
    assert net.loss_and_grad(X, y)[0] == pytest.approx(0.693162166, abs=1e-9)
    curve = fastnn.train(net, X, y, "gd", learning_rate=1.2, max_iter=10_000).loss_curve
    assert curve[999] == pytest.approx(0.258625068, abs=1e-9)
    assert curve[8999] == pytest.approx(0.2185, abs=2e-4)
    assert np.mean((net.predict(X)[:, 0] > 0.5) == y) >= 0.9


def test_the_given_digits_weights(backend, digits):
    X, y, thetas = digits
    net = fastnn.Network.from_thetas(thetas, **SIGMOIDS)
    assert np.sum(net.predict(X).argmax(axis=1) == y) == 4877
    assert net.loss_and_grad(X, y)[0] == pytest.approx(0.285598084195, abs=1e-12)
    assert net.loss_and_grad(X, y, l2=1)[0] == pytest.approx(0.381738778125, abs=1e-12)


def digits_network(dtype):
    return fastnn.Network([400, 25, 10], **SIGMOIDS, dtype=dtype, init_scale=0.12, seed=0)


@pytest.mark.slow
def test_the_gradient_of_every_digits_parameter(digits):
    assert fastnn.check_gradient(digits_network("float64"), *digits[:2], l2=1) < 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["tnc", "lbfgs"])
def test_training_on_the_digits(backend, dtype, digits, solver):
    X, y, _ = digits
    net = digits_network(dtype)
    result = fastnn.train(net, X, y, solver, l2=1, max_evals=400)
    assert result.loss < 0.33
    assert result.n_evals <= 400
    assert np.mean(net.predict(X).argmax(axis=1) == y) > 0.99
