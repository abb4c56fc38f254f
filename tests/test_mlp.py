"""The MLP estimators against scikit-learn's."""

import copy
import inspect
import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from problems import assert_close
from scipy.io import arff
from sklearn import datasets, neural_network
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import hamming_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import fastnn
from fastnn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, WINES = datasets.load_wine(return_X_y=True)
X = scale(X)
TASKS = {
    "binary": ("MLPClassifier", np.array(["red", "white"])[WINES % 2]),
    "multiclass": ("MLPClassifier", WINES * 10),
    "multilabel": ("MLPClassifier", (X[:, :3] > 0).astype(int)),
    "regression": ("MLPRegressor", X[:, 0] * X[:, 1]),
}
each_task = pytest.mark.parametrize("task", TASKS)


def pair(task, **options):
    name, y = TASKS[task]
    options = {"hidden_layer_sizes": (17, 9), "random_state": 4, "max_iter": 10} | options
    return getattr(fastnn, name)(**options), getattr(neural_network, name)(**options), y


def flat(mlp):
    return np.concatenate([array.ravel() for array in mlp.coefs_ + mlp.intercepts_])


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_the_same_parameters_defaults_and_methods(name):
    ours, theirs = getattr(fastnn, name), getattr(neural_network, name)
    for method in ("__init__", "fit", "partial_fit"):
        mine, wanted = (
            [
                (p.name, p.default, p.kind)
                for p in inspect.signature(getattr(c, method)).parameters.values()
            ]
            for c in (ours, theirs)
        )
        assert mine[: len(wanted)] == wanted
    assert {item for item in dir(theirs()) if not item.startswith("_")} <= set(dir(ours()))


@each_task
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 50, "alpha": 0.5},
        {"batch_size": 32, "early_stopping": True, "activation": "logistic"},
        {"batch_size": 32, "early_stopping": True, "n_iter_no_change": 2, "tol": 0.1},
        {"solver": "sgd", "batch_size": 64, "activation": "tanh", "learning_rate": "invscaling"},
        {"solver": "sgd", "nesterovs_momentum": False, "shuffle": False, "batch_size": 7},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 1},
    ],
)
def test_the_same_model_as_scikit_learn(backend, task, options):
    ours, theirs, y = pair(task, warm_start=True, **options)
    if task == "binary" and options.get("early_stopping"):
        y = y == "red"  # older releases of theirs cannot stop early on text
    for _ in range(1 if ours.early_stopping else 2):  # warm, theirs loses its best weights
        np.testing.assert_allclose(flat(ours.fit(X, y)), flat(theirs.fit(X, y)), atol=1e-9)
    for name, expected in vars(theirs).items():
        if name.endswith("_") and name not in ("coefs_", "intercepts_"):
            assert getattr(ours, name) == pytest.approx(expected, abs=1e-9), name
    assert ours.predict(X) == pytest.approx(theirs.predict(X), abs=1e-9)


@each_task
@pytest.mark.parametrize("rows", [slice(None), slice(None, None, 6)])
def test_partial_fit_follows_scikit_learn(task, rows):
    ours, theirs, y = pair(task, batch_size=30)
    options = {"classes": np.arange(3) if y.ndim == 2 else np.unique(y)}
    for mlp in 4 * [ours, theirs]:
        mlp.partial_fit(X[rows], y[rows], **{} if task == "regression" else options)
    np.testing.assert_allclose(flat(ours), flat(theirs), atol=1e-9)


@each_task
def test_lbfgs_ends_as_low(task):
    ours, theirs, y = pair(task, solver="lbfgs", max_iter=200, alpha=1, activation="tanh")
    assert ours.fit(X, y).loss_ <= theirs.fit(X, y).loss_ * 1.01
    assert ours.loss_curve_[-1] == ours.loss_


def test_the_multi_output_loss_is_the_one_that_is_minimised():
    ours, theirs, _ = pair("regression", alpha=0)
    np.testing.assert_allclose(
        flat(ours.fit(X, X[:, :3])), flat(theirs.fit(X, X[:, :3])), atol=1e-9
    )
    assert ours.loss_ == pytest.approx(3 * theirs.loss_)


@each_task
def test_conversion_both_ways(task):
    ours, theirs, y = pair(task, activation="logistic")
    frame = pd.DataFrame(X).add_prefix("x")
    converted = type(ours).from_sklearn(theirs.fit(frame, y))
    back = converted.to_sklearn()
    assert type(back) is type(theirs)
    for mlp in (converted, back):
        assert mlp.predict(frame) == pytest.approx(theirs.predict(frame))
        assert mlp.partial_fit(frame, y).t_ == theirs.t_ + len(X)
    with pytest.raises(ValueError, match="gelu"):
        ours.set_params(activation="gelu").fit(X, y).to_sklearn()


def through_joblib(mlp):
    joblib.dump(mlp, file := io.BytesIO())
    file.seek(0)
    return joblib.load(file)


@pytest.mark.parametrize(
    "options", [{"dropout": 0.1}, {"solver": "sgd", "learning_rate": "invscaling"}]
)
@pytest.mark.parametrize("way", ["pickle", "deepcopy", "copy", "joblib", "memory map", "file"])
def test_a_copy_goes_on_training_exactly(way, options, tmp_path):
    path = tmp_path / "model"
    duplicate = {
        "pickle": lambda mlp: pickle.loads(pickle.dumps(mlp)),
        "deepcopy": copy.deepcopy,
        "copy": copy.copy,
        "joblib": through_joblib,
        "memory map": lambda mlp: joblib.load(joblib.dump(mlp, path)[0], "r"),
        "file": lambda mlp: fastnn.save(mlp, path) or fastnn.load(path),
    }[way]

    def five_steps(mlp):
        for step in range(5):
            mlp.partial_fit(X[step::2], WINES[step::2], X[step::2, 0] ** 2, classes=[0, 1, 2])
        return mlp

    original = five_steps(MLPClassifier(random_state=0, batch_size=32, **options))
    twin = five_steps(duplicate(original))
    np.testing.assert_array_equal(flat(twin), flat(five_steps(original)))


def test_writing_to_coefs_changes_the_model():
    mlp = MLPRegressor(hidden_layer_sizes=4, max_iter=1).fit(X, WINES)
    original, held, last = mlp.predict(X), mlp.intercepts_, mlp.coefs_[1]
    mlp.coefs_[1] = np.zeros((4, 1))
    for value in (5.0, 6.0):
        held[1] = np.array([value])
        assert (mlp.predict(X) == value).all()
    mlp.intercepts_[1][0] = 0
    mlp.coefs_ = [mlp.coefs_[0], last]
    assert np.ptp(mlp.predict(X) - original) < 1e-12


def test_refused_input_leaves_the_fitted_model():
    mlp = MLPClassifier(max_iter=2).fit(X, WINES)
    before = mlp.predict_proba(X)
    with pytest.raises(ValueError, match="Unknown label type"):
        mlp.fit(X[:, :2], X[:, 0])
    with pytest.raises(ValueError, match="zero"):
        mlp.fit(X[:, :2], WINES, np.zeros(len(X)))
    with pytest.raises(ValueError, match=r"\['rosé'\]"):
        mlp.partial_fit(X[:1], ["rosé"])
    with pytest.raises(ValueError, match="Input X contains NaN"):
        mlp.predict(X * np.nan)
    np.testing.assert_array_equal(mlp.predict_proba(X), before)


def test_feature_names_are_checked():
    frame = pd.DataFrame(X).add_prefix("x")
    mlp = MLPClassifier(max_iter=2).fit(frame, WINES)
    with pytest.raises(ValueError, match="same order"):
        mlp.predict(frame.iloc[:, ::-1])
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(mlp.predict_proba(X), mlp.predict_proba(frame))


@pytest.mark.parametrize("solver", ["adam", "lbfgs", "tnc"])
def test_class_weights_shift_the_probabilities(solver):
    y, options = (
        np.array(["a"] * 90 + ["b"] * 10),
        {"learning_rate_init": 0.03, "n_iter_no_change": 200},
    )
    for class_weight, expected in [(None, 0.1), ("balanced", 0.5), ({"b": 27}, 0.75)]:
        mlp = MLPClassifier((), solver=solver, class_weight=class_weight, random_state=0, **options)
        assert mlp.fit(np.ones((100, 1)), y).predict_proba([[1]])[0, 1] == pytest.approx(
            expected, abs=0.01
        )


def test_weights_count_across_calls_to_partial_fit():
    mlp = MLPClassifier((), learning_rate_init=0.01, random_state=0)
    for label, weight in 1000 * [(1, 9), (0, 1)]:
        mlp.partial_fit([[1]], [label], [weight], classes=[0, 1])
    assert mlp.predict_proba([[1]])[0, 1] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("solver", ["adam", "lbfgs", "tnc", "lm"])
def test_stopping_on_the_loss_of_an_own_validation_set(solver):
    y = TASKS["regression"][1]
    mlp = MLPRegressor(
        hidden_layer_sizes=20,
        solver=solver,
        stop_on="loss",
        learning_rate_init=0.05,
        random_state=0,
    )
    mlp.fit(X[::4], y[::4], X_val=X[1::4], y_val=y[1::4])
    assert mlp.n_iter_ == len(mlp.validation_scores_) == len(mlp.loss_curve_) < 200
    loss = 0.5 * np.mean((mlp.predict(X[1::4]) - y[1::4]) ** 2)
    assert -loss == pytest.approx(mlp.best_validation_score_) == max(mlp.validation_scores_)


def test_early_stopping_refuses_three_rows():
    with pytest.raises(ValueError, match="validation set is too small"):
        MLPClassifier(early_stopping=True).fit(X[:3], ["a", "b", "a"])


def test_divergence_is_not_hidden_by_early_stopping():
    mlp = MLPRegressor(
        activation="identity", solver="sgd", learning_rate_init=1, early_stopping=True
    )
    with pytest.raises(ValueError, match=r"non-finite parameter weights.*diverged"):
        mlp.fit(10 * X, WINES)


def test_the_quantile_loss_and_a_time_limit():
    y = np.random.default_rng(0).normal(size=2000)
    mlp = MLPRegressor("quantile", (), quantile=0.9, solver="lbfgs").fit(np.ones((2000, 1)), y)
    assert mlp.predict([[1]]) == pytest.approx(np.quantile(y, 0.9), abs=0.01)
    assert MLPRegressor(max_seconds=1e-9, n_jobs=-1).fit(X, WINES).n_iter_ == 1


def test_logits_features_and_gradients():
    mlp = MLPClassifier((7, 5), ["gelu", "tanh"], max_iter=5, random_state=0).fit(X, WINES)
    logits = mlp.hidden_features(X) @ mlp.coefs_[2] + mlp.intercepts_[2]
    assert_close(mlp.decision_function(X), logits, 1e-14)
    step = 1e-6 * np.eye(13)[4]
    slopes = (mlp.predict_proba(X + step) - mlp.predict_proba(X - step)) / 2e-6
    assert_close(mlp.input_gradients(X)[:, :, 4], slopes, 1e-7)


def test_sparse_labels_come_back_sparse():
    labels = scipy.sparse.csr_matrix(TASKS["multilabel"][1])
    predicted = MLPClassifier(solver="lbfgs", random_state=0).fit(X, labels).predict(X)
    assert (predicted != labels).nnz == 0


def test_inside_other_estimators():
    mlp = MLPClassifier((20,), learning_rate_init=0.01, max_iter=30, random_state=0)
    for wrapper in (
        make_pipeline(StandardScaler(), mlp),
        BaggingClassifier(mlp, 3),
        CalibratedClassifierCV(mlp),
    ):
        assert wrapper.fit(X, WINES).score(X, WINES) > 0.95
    regressor = TransformedTargetRegressor(
        MLPRegressor(solver="lbfgs"), transformer=StandardScaler()
    )
    assert regressor.fit(X, 1e6 * X[:, 0]).score(X, 1e6 * X[:, 0]) > 0.99


def threads_in_use(*_):
    return fastnn.get_config()["n_threads"]


def test_a_parallel_grid_search_shares_the_cores():
    large, labels = np.tile(X, (60, 1)), np.tile(WINES, 60)  # large enough for a memory map
    scoring = {"accuracy": "accuracy", "threads": threads_in_use}
    search = GridSearchCV(
        MLPClassifier(max_iter=5), {"alpha": [0, 1]}, scoring=scoring, refit=False, n_jobs=2, cv=2
    )
    results = search.fit(large, labels).cv_results_
    assert results["mean_test_accuracy"].min() > 0.95
    assert results["mean_test_threads"].max() <= max(joblib.cpu_count() // 2, 1)


def test_yeast(data_folder):
    train, test = (
        pd.DataFrame(arff.loadarff(data_folder / "tables" / f"yeast-{part}.arff")[0]).to_numpy(
            float
        )
        for part in ("train", "test")
    )
    mlp = MLPClassifier(max_iter=60, random_state=0).fit(train[:, :103], train[:, 103:])
    assert hamming_loss(test[:, 103:], mlp.predict(test[:, :103])) < 0.21
