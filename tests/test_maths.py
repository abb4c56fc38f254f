"""The elementary functions against extended precision, and the losses against known values."""

import math

import numpy as np
import pytest
import scipy.special
from sklearn import metrics

import fastnn

pytestmark = pytest.mark.usefixtures("backend")


def through(activation, x, loss="squared_error"):
    """A function of x, from a network whose weights are all 1."""
    layers = [np.ones((1, 1), x.dtype)] * 2
    net = fastnn.Network.from_layers(layers, [[0], [0]], activation, loss)
    return net.predict(x[:, None])[:, 0]


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="needs extended precision")
@pytest.mark.parametrize(
    ("name", "exact"),
    [("tanh", np.tanh), ("sigmoid", lambda x: 1 / (1 + np.exp(-x))), ("exp", np.exp)],
)
def test_within_4_ulp(dtype, name, exact):
    rng = np.random.default_rng(0)
    sizes = np.concatenate([10 ** rng.uniform(-30, 1.9, 100_000), rng.uniform(0, 1.5, 400_000)])
    x = (sizes * rng.choice([-1, 1], len(sizes))).astype(dtype)
    ours = through("identity", x, "poisson") if name == "exp" else through(name, x)
    truth = exact(x.astype(np.longdouble))
    assert (np.abs(ours - truth) / np.spacing(np.abs(truth).astype(dtype))).max() <= 4


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("identity", lambda x: x),
        ("relu", lambda x: np.maximum(x, 0)),
        ("leaky_relu", lambda x: np.maximum(x, 0.01 * x)),
        ("sigmoid", scipy.special.expit),
        ("tanh", np.tanh),
        (
            "selu",
            lambda x: (
                1.0507009873554805 * np.maximum(x, 0)
                + 1.7580993408473768 * np.expm1(np.minimum(x, 0))
            ),
        ),
        ("gelu", lambda x: x * scipy.special.ndtr(x)),
        ("silu", lambda x: x * scipy.special.expit(x)),
        ("sin", np.sin),
        ("softplus", lambda x: np.logaddexp(x, 0)),
    ],
)
def test_activations_over_their_whole_range(dtype, name, exact):
    x = np.concatenate([np.linspace(-12, 12, 999), [-1e15, -800, -90, 0, 90, 800, 1e15]])
    x, eps = x.astype(dtype), np.finfo(dtype).eps
    np.testing.assert_allclose(through(name, x), exact(x.astype(float)), rtol=8 * eps, atol=2 * eps)


def test_sine_far_from_zero(dtype):
    x = (np.random.default_rng(0).normal(size=9999) * 10 ** np.linspace(0, 9, 9999)).astype(dtype)
    np.testing.assert_allclose(
        through("sin", x), np.sin(x.astype(float)), rtol=0, atol=4 * np.finfo(dtype).eps
    )


def loss_of(logits, Y, loss, dtype="float64", **options):
    n_out = np.shape(logits)[1]
    net = fastnn.Network.from_layers(
        [np.eye(n_out)], [np.zeros(n_out)], loss=loss, dtype=dtype, **options
    )
    return net.loss_and_grad(logits, Y)[0]


def test_a_logit_of_800_gives_the_exact_loss(dtype):
    assert loss_of([[800]], [0], "binary_cross_entropy", dtype) == 800
    assert loss_of([[-800]], [1], "binary_cross_entropy", dtype) == 800
    assert loss_of([[800]], [1], "binary_cross_entropy", dtype) == 0
    assert loss_of([[800, 0, -800]], [1], "cross_entropy", dtype) == 800
    assert loss_of([[800, 0, -800]], [0], "cross_entropy", dtype) == 0


def test_a_small_loss_keeps_its_digits():
    expected = math.log1p(math.exp(-30))
    for logit, label in [(30, 1), (-30, 0)]:
        ours = loss_of([[logit]], [label], "binary_cross_entropy")
        assert ours == pytest.approx(expected, rel=1e-12, abs=0)


def test_losses_against_scikit_learn_and_scipy():
    rng = np.random.default_rng(0)
    z, y, counts = rng.normal(size=(50, 3)), rng.normal(size=(50, 3)), rng.poisson(2, (50, 1))
    labels, close = np.arange(50) % 3, lambda value: pytest.approx(value, rel=1e-12)
    assert loss_of(z, y, "squared_error") == close(1.5 * metrics.mean_squared_error(y, z))
    assert loss_of(z, y, "absolute_error") == close(3 * metrics.mean_absolute_error(y, z))
    assert loss_of(z, y, "huber", huber_delta=0.6) == close(
        scipy.special.huber(0.6, y - z).sum() / 50
    )
    pinball = [
        metrics.mean_pinball_loss(y[:, 0], z[:, i], alpha=q) for i, q in enumerate([0.1, 0.5, 0.8])
    ]
    assert loss_of(z, y[:, 0], "quantile", quantile=[0.1, 0.5, 0.8]) == close(sum(pinball))
    deviance = metrics.mean_poisson_deviance(counts, np.exp(z[:, :1]))
    assert loss_of(z[:, :1], counts, "poisson") == close(deviance / 2)
    softmax = metrics.log_loss(labels, scipy.special.softmax(z, axis=1))
    assert loss_of(z, labels, "cross_entropy") == close(softmax)
    binary = metrics.log_loss(labels == 1, scipy.special.expit(z[:, 0]))
    assert loss_of(z[:, :1], labels == 1, "binary_cross_entropy") == close(binary)


@pytest.mark.parametrize("activation", list(fastnn.spec.activations.ACTIVATIONS))
def test_no_activation_swallows_nan(dtype, activation):
    net = fastnn.Network([2, 3, 2], activation, "cross_entropy", dtype=dtype, seed=0)
    net.biases[0][1] = np.nan
    for n_rows in (1, 40):
        assert np.isnan(net.predict(np.ones((n_rows, 2)))).all()
