"""`Predictor` gives what its model gave."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError

import fastnn
from fastnn import MLPClassifier, MLPRegressor, Predictor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(60, 5))
OPTIONS = {"hidden_layer_sizes": (9, 9), "max_iter": 5, "random_state": 0}
TASKS = [
    (MLPClassifier(**OPTIONS), np.where(X[:, 0] > 0, "yes", "no")),
    (MLPClassifier(**OPTIONS, residual=True, layer_norm=True), X.argmax(axis=1) * 10),
    (MLPClassifier(**OPTIONS, n_jobs=1), X[:, :3] > 0),
    (MLPRegressor(**OPTIONS), X[:, :2]),
    (MLPRegressor(**OPTIONS, loss="poisson"), X[:, 0] ** 2),
]


@pytest.mark.parametrize(("mlp", "y"), TASKS)
def test_it_predicts_as_the_estimator_did(backend, mlp, y):
    predictor, original = Predictor(mlp.fit(X, y)), copy.deepcopy(mlp)
    mlp.partial_fit(X, y).coefs_[0][:] = 0
    for twin in (predictor, pickle.loads(pickle.dumps(predictor))):
        for rows in (X, X[:1], X.tolist(), X.astype(str), scipy.sparse.csr_array(X)):
            expected = original.predict(rows)
            assert twin.predict(rows).dtype == expected.dtype
            assert twin.predict(rows) == pytest.approx(expected, abs=1e-12)
            if isinstance(mlp, MLPClassifier):
                assert twin.predict_proba(rows) == pytest.approx(original.predict_proba(rows))
                np.testing.assert_array_equal(twin.classes_, original.classes_)


def test_it_checks_inputs_as_the_estimator_does():
    frame = pd.DataFrame(X).add_prefix("x")
    mlp = MLPRegressor(**OPTIONS).fit(frame, X[:, 0])
    assert Predictor(mlp).predict(frame) == pytest.approx(mlp.predict(frame))
    with pytest.raises(ValueError, match="same order"):
        Predictor(mlp).predict(frame.iloc[:, ::-1])
    predictor = Predictor(mlp.fit(X, X[:, 0]))
    for rows, cause in [(X * np.nan, "Input X contains NaN"), (X[:, 1:], "expecting 5 features")]:
        with pytest.raises(ValueError, match=cause):
            predictor.predict(rows)


def test_a_network_from_many_threads_and_through_a_pickle(backend):
    net = fastnn.Network([5, 70, 3], "gelu", "cross_entropy", seed=0)
    with fastnn.config_context(matmul="bfloat16"):
        rounding = Predictor(net)
    predictor, expected, logits = Predictor(net), net.predict(X), net.predict(X, logits=True)
    net.params[:] = 0
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(predictor.predict, X[:, None]))
    np.testing.assert_allclose(np.vstack(rows), expected, atol=1e-6)
    twin = pickle.loads(pickle.dumps(predictor))
    np.testing.assert_allclose(twin.predict(X, logits=True), logits, atol=1e-6)
    assert b"fastnn." not in pickle.dumps(predictor)
    assert copy.copy(rounding).__getstate__()["state"]["matmul"] == "bfloat16"


def test_what_it_refuses():
    class Doubled(MLPRegressor):
        def predict(self, X):
            return 2 * super().predict(X)

    with pytest.raises(NotFittedError):
        Predictor(MLPClassifier())
    with pytest.raises(TypeError, match="own predict"):
        Predictor(Doubled(max_iter=1).fit(X, X[:, 0]))
    with pytest.raises(TypeError, match="not a TabularRegressor"):
        Predictor(fastnn.TabularRegressor())
    with pytest.raises(TypeError, match="call predict"):
        Predictor(fastnn.Network([5, 1])).predict_proba(X)
