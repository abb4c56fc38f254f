"""The encoded first layer and the ensemble, against dense inputs from `Encoding.inputs`."""

from dataclasses import replace

import numpy as np
import pytest
from problems import assert_close, descend, problem

import fastnn
from fastnn.backends.interface import Rule, Units
from fastnn.model.dataset import as_dataset
from fastnn.model.ensemble import PackedEnsemble
from fastnn.model.passes import evaluate
from fastnn.spec.encoding import Encoding
from fastnn.spec.losses import LOSSES

pytestmark = pytest.mark.usefixtures("backend")
ENCODING = Encoding(
    is_number=np.array([True, False, True, False, True, True]),
    n_flags=np.array([0, 3, 0, 0, 0, 0]),
    medians=np.array([0.3, 0, -1, 0, 0, 1]),
    spreads=np.array([2, 1, 0.5, 1, 1, 3]),
    bends=np.array([0.3, 0, 0, 0, 1, 0.3]),
    flags_gaps=np.array([True, False, False, False, True, False]),
    n_knots=np.array([2, 0, 0, 0, 20, 5]),
    knots=np.concatenate([[-1, 1], np.linspace(-2, 2, 20), np.arange(5)]),
)


def features(n_rows):
    rng = np.random.default_rng(0)
    values = np.round(rng.normal(0, 2, (n_rows, 6)), 1)  # some lie on knots
    values[rng.random(values.shape) < 0.1] = np.nan
    values[:, [1, 3]] = rng.integers(5, size=(n_rows, 2))
    return values


@pytest.mark.parametrize("width", [5, 64, 161])
@pytest.mark.parametrize("n_rows", [1, 70, 2000])
def test_training_is_as_on_dense_inputs(dtype, width, n_rows):
    net, _, Y = problem([ENCODING.n_inputs, width, 3], n_rows, "silu", dtype=dtype)
    rng, X = np.random.default_rng(1), features(n_rows)
    units = Units(rng.random(ENCODING.n_inputs), rng.uniform(0.5, 1, ENCODING.n_inputs))
    dense = replace(as_dataset(net.architecture, net.dtype, ENCODING.inputs(X), Y), units=units)

    def results(data, n_threads):
        twin, gradient = net.copy(), np.empty_like(net.params)
        rule = Rule("momentum", 600, 1, 0.1, shuffle=True, momentum=0.5, dropout=(0.1,))
        with fastnn.config_context(n_threads=n_threads):
            value = evaluate(twin, data, n_rows, 0.1, gradient)
            return value, gradient, descend(twin, data, rule, [0.01, 0.01]), twin.params

    encoded = replace(dense, X=X, encoding=ENCODING)
    for ours, threaded, expected in zip(
        results(encoded, 1), results(encoded, 5), results(dense, 1), strict=True
    ):
        assert_close(ours, expected, 1e-5)  # the dense inputs are float32
        np.testing.assert_array_equal(ours, threaded)


@pytest.mark.parametrize("loss", ["huber", "poisson", "binary_cross_entropy", "cross_entropy"])
@pytest.mark.parametrize("n_out", [1, 19])
def test_an_ensemble_is_the_mean_of_its_folds(loss, n_out):
    folds = [
        [
            problem([ENCODING.n_inputs, *hidden, n_out], 1, "silu", loss, "float32", seed)[0]
            for hidden in ([160, 160], [64, 20, 7], [])
        ]
        for seed in range(2)
    ]
    X, link = features(700), LOSSES[loss].link.apply
    inputs = ENCODING.inputs(X)
    outputs = [link(sum(net.predict(inputs, logits=True) for net in fold)) for fold in folds]
    ensemble = PackedEnsemble(ENCODING, folds)
    predicted = ensemble.predict(X)
    assert_close(predicted, np.mean(outputs, axis=0), 1e-5)
    exact = fastnn.get_config()["backend"] != "numpy"  # BLAS sums by the shape
    assert_close(ensemble.predict(X[301:302]), predicted[301:302], 0 if exact else 1e-5)
