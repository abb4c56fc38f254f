"""The MLP estimators through failures, changed parameters and untidy input."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn import neural_network
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import fastnn
from fastnn import DivergenceError, MLPClassifier, MLPRegressor
from fastnn.estimators.mlp.history import History
from fastnn.estimators.mlp.stream import Stream

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).random((120, 4))
Y = X.sum(axis=1)
LABELS = np.digitize(Y, [1.5, 2.2])


def flat(mlp):
    return np.concatenate([array.ravel() for array in mlp.coefs_ + mlp.intercepts_])


def assert_same_state(mlp, twin):
    np.testing.assert_equal(mlp.__getstate__(), twin.__getstate__())


@pytest.mark.parametrize("n_rows", [10, 120])
@pytest.mark.parametrize("call", ["fit", "warm fit", "partial_fit"])
def test_divergence_leaves_the_model_as_it_was(backend, call, n_rows):
    mlp = MLPRegressor(solver="sgd", activation="identity", batch_size=10, random_state=0)
    mlp.set_params(warm_start=call == "warm fit").partial_fit(X, Y)
    twin, coefs = copy.deepcopy(mlp), mlp.coefs_
    with pytest.raises(DivergenceError):
        getattr(mlp, call.split()[-1])(1e200 * X[:n_rows], Y[:n_rows])
    assert_same_state(mlp, twin)
    assert mlp.coefs_ is coefs
    assert_same_state(mlp.partial_fit(X[:10], Y[:10]), twin.partial_fit(X[:10], Y[:10]))


def test_a_failed_first_fit_leaves_it_unfitted():
    mlp = MLPRegressor(solver="sgd", activation="identity")
    with pytest.raises(DivergenceError):
        mlp.fit(1e9 * X, Y)
    with pytest.raises(NotFittedError):
        mlp.predict(X)


def fail_in_epoch(epoch, error, monkeypatch):
    record = History.record

    def failing(history, *values):
        record(history, *values)
        if history._mlp.n_iter_ == epoch:
            raise error

    monkeypatch.setattr(History, "record", failing)


def test_any_error_undoes_a_fit_and_ctrl_c_keeps_it(monkeypatch):
    mlp = MLPRegressor(max_iter=3, random_state=0, warm_start=True).fit(X, Y)
    twin = copy.deepcopy(mlp)
    with monkeypatch.context() as patch:
        fail_in_epoch(2, OSError, patch)
        with pytest.raises(OSError):
            mlp.fit(X, Y)
    assert_same_state(mlp, twin)
    twin.set_params(max_iter=2).fit(X, Y)
    fail_in_epoch(2, KeyboardInterrupt, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        mlp.fit(X, Y)
    np.testing.assert_array_equal(flat(mlp), flat(twin))


@pytest.mark.parametrize(
    "change",
    [
        {"quantile": 0.9},
        {"loss": "huber", "huber_delta": 0.7},
        {"activation": "tanh"},
        {"alpha": 3, "beta_1": 0.5, "learning_rate_init": 0.1},
        {"solver": "sgd"},
        {"dropout": 0.5},
    ],
)
@pytest.mark.parametrize("n_rows", [20, 120])
def test_partial_fit_follows_set_params(change, n_rows):
    mlp = MLPRegressor("quantile", quantile=0.1, batch_size=20, random_state=0)
    data = X[:n_rows], Y[:n_rows]
    unchanged = copy.deepcopy(mlp.partial_fit(*data).partial_fit(*data))
    twin = pickle.loads(pickle.dumps(mlp.set_params(**change)))
    assert_same_state(mlp.partial_fit(*data), twin.partial_fit(*data))
    assert (flat(mlp) != flat(unchanged.partial_fit(*data))).any()


def test_a_list_of_activations_that_is_changed_in_place():
    mlp = MLPRegressor(hidden_layer_sizes=(4, 4), activation=["relu", "relu"], max_iter=1).fit(X, Y)
    mlp.activation[1] = "tanh"
    assert mlp.network_.activations == ("relu", "tanh")


def test_early_stopping_restores_the_optimiser_with_the_weights():
    noise = np.random.default_rng(1).normal(size=120)
    mlp = MLPRegressor(learning_rate_init=0.02, early_stopping=True, random_state=0).fit(X, noise)
    best = np.argmax(mlp.validation_scores_) + 1
    assert mlp.network_.optimizer_state.n_epochs == best < mlp.n_iter_


@pytest.mark.parametrize("random_state", [0, None])
def test_a_warm_start_holds_out_the_same_rows(random_state):
    rows = np.random.default_rng(0).normal(size=(120, 30))
    mlp = MLPRegressor(early_stopping=True, warm_start=True, random_state=random_state)
    best = mlp.fit(rows, Y).best_validation_score_
    mlp = pickle.loads(pickle.dumps(mlp)).set_params(learning_rate_init=1e-12)
    assert mlp.fit(rows, Y).validation_scores_[-1] == pytest.approx(best)


def test_a_warm_start_on_harder_rows_still_learns():
    mlp = MLPRegressor(learning_rate_init=0.02, warm_start=True, random_state=0)
    mlp.fit(X, Y, X_val=X, y_val=Y)
    other = Y + 3 + np.random.default_rng(0).normal(0, 0.2, 120)
    assert mlp.fit(X, other, X_val=X, y_val=other).score(X, other) > 0.5


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_early_stopping_on_a_constant_target(loss):
    mlp = MLPRegressor(loss, early_stopping=True, random_state=0).fit(X, np.full(120, 3))
    assert mlp.predict(X) == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_a_constant_target_leaves_the_start_free_to_suit_the_units(solver):
    rows, targets = 1e4 * X + 1e6, np.column_stack([1e3 * X[:, 0], np.full(120, 7)])
    mlp = MLPRegressor(hidden_layer_sizes=8, solver=solver, early_stopping=True, random_state=0)
    predictions = mlp.fit(rows, targets).predict(rows)
    assert np.std(predictions[:, 0] - targets[:, 0]) < 0.1 * targets[:, 0].std()
    assert predictions[:, 1] == pytest.approx(7)


def test_a_validation_set_without_a_score_is_watched_by_its_loss():
    mlp = MLPRegressor(learning_rate_init=0.01, random_state=0).fit(X, Y, X_val=X[:1], y_val=Y[:1])
    assert mlp.best_validation_score_ == pytest.approx(-0.5 * (mlp.predict(X[:1]) - Y[0]) ** 2)
    assert mlp.best_validation_score_ > mlp.validation_scores_[0]


@pytest.mark.parametrize(
    "y",
    [
        ["up", "down", np.nan],
        ("up", "down", None),
        [["up"], ["down"], [np.nan]],
        pd.Series(["up", "down", None], dtype="string"),
        pd.Series(["up", "down", None], dtype="category"),
        pd.Series([True, False, None], dtype="boolean"),
        pd.DataFrame({"a": [1, 0, None], "b": [0, 1, 1]}, dtype="Int64"),
        pl.Series(["up", "down", None]),
        np.ma.array([0, 1, 1], mask=[0, 0, 1]),
    ],
)
def test_a_gap_among_labels_is_no_class(y):
    with pytest.raises(ValueError, match="NaN"):
        MLPClassifier(max_iter=1).fit(X[:3], y)


def test_a_gap_among_the_declared_classes_and_the_word_nan():
    with pytest.raises(ValueError, match="NaN"):
        MLPClassifier().partial_fit(X[:1], ["up"], classes=["up", "down", np.nan])
    assert MLPClassifier(max_iter=1).fit(X[:2], ["nan", "x"]).classes_.tolist() == ["nan", "x"]


def test_true_is_one_class_whatever_its_byte():
    labels = np.uint8([0, 1, 255] * 40).view(bool)
    ours, clean = (MLPClassifier(max_iter=2, random_state=0) for _ in range(2))
    assert_same_state(ours.fit(X, labels), clean.fit(X, [False, True, True] * 40))


MULTILABEL = pd.DataFrame({"a": Y > 2, "b": Y < 1.5})


@pytest.mark.parametrize(
    ("rows", "y", "weights"),
    [
        (X, MULTILABEL.astype("Int64"), None),
        (X, MULTILABEL.astype("boolean"), None),
        (X, MULTILABEL.astype({"a": int}), None),
        (X.astype(str), LABELS, None),
        (X.astype(str).tolist(), LABELS, None),
        (pd.DataFrame(X).astype({0: str}), LABELS, None),
        (X, LABELS, np.full(120, 1000, "float16")),
        (X, LABELS, ["2.5"] * 120),
    ],
)
def test_what_scikit_learn_accepts_gives_its_model(rows, y, weights):
    ours, theirs = (
        kind(max_iter=3, random_state=0).fit(rows, y, weights)
        for kind in (MLPClassifier, neural_network.MLPClassifier)
    )
    np.testing.assert_allclose(ours.predict_proba(rows), theirs.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("weight", [1e-50, np.float32(1e37), 1e300])
@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced", "early_stopping": True}])
def test_without_a_penalty_only_the_ratios_of_weights_matter(weight, options):
    plain, scaled = (
        MLPClassifier(alpha=0, max_iter=3, random_state=0, **options).fit(X, LABELS, weights)
        for weights in (None, np.full(120, weight))
    )
    np.testing.assert_allclose(flat(scaled), flat(plain), atol=1e-9)


@pytest.mark.parametrize("y", [LABELS, MULTILABEL.to_numpy()])
def test_validation_rows_take_the_class_weights_of_the_training_rows(y):
    rows = Y > 1.5  # they lack a class
    balanced = MLPClassifier(max_iter=3, class_weight="balanced", stop_on="loss", random_state=0)
    tables = [
        {label: 120 / (len(counts) * count) for label, count in enumerate(counts)}
        for counts in map(np.bincount, y.reshape(120, -1).T)
    ]
    explicit = copy.copy(balanced).set_params(class_weight=tables if y.ndim == 2 else tables[0])
    for mlp in (balanced, explicit):
        mlp.fit(X, y, X_val=X[rows], y_val=y[rows])
    assert balanced.validation_scores_ == pytest.approx(explicit.validation_scores_)


def test_partial_fit_draws_from_the_global_generator_as_scikit_learn():
    models = []
    for kind in (MLPRegressor, neural_network.MLPRegressor):
        np.random.seed(0)
        mlp = kind(batch_size=20)
        for n_rows in (20, 20, 20, 120):
            mlp.partial_fit(X[:n_rows], Y[:n_rows])
        models.append(flat(mlp))
    np.testing.assert_allclose(*models, atol=1e-9)


def test_scikit_learn_goes_on_after_an_own_validation_set():
    theirs = MLPRegressor(max_iter=3).fit(X, Y, X_val=X[:9], y_val=Y[:9]).to_sklearn()
    assert len(theirs.partial_fit(X, Y).loss_curve_) == 4


def test_conversion_keeps_labels_sparse():
    labels = scipy.sparse.csr_matrix(MULTILABEL.to_numpy(int))
    theirs = MLPClassifier(max_iter=1).fit(X, labels).to_sklearn()
    assert scipy.sparse.issparse(MLPClassifier.from_sklearn(theirs).predict(X))


@pytest.mark.parametrize(
    "options", [{"residual": True}, {"layer_norm": True}, {"residual": True, "layer_norm": True}]
)
def test_residual_and_normalised_estimators(options, tmp_path):
    mlp = MLPRegressor(hidden_layer_sizes=(16, 16), batch_size=20, random_state=0, **options)
    assert mlp.set_params(learning_rate_init=0.01).fit(X, Y).score(X, Y) > 0.97
    assert all(getattr(mlp.network_.architecture, name) for name in options)
    fastnn.save(mlp, tmp_path / "mlp")
    twins = [fastnn.load(tmp_path / "mlp"), copy.deepcopy(mlp)]
    expected = mlp.partial_fit(X, Y).predict(X)
    for twin in twins:
        np.testing.assert_array_equal(twin.partial_fit(X, Y).predict(X), expected)

    # The fitted layers stay as they are until the next fit.
    mlp.set_params(residual=False, layer_norm=False)
    np.testing.assert_array_equal(copy.copy(mlp).predict(X), expected)
    with pytest.raises(ValueError, match="cannot go on"):
        mlp.partial_fit(X, Y)
    assert not hasattr(mlp.set_params(max_iter=1).fit(X, Y), "gains_")


def test_writing_to_gains_changes_the_model():
    mlp = MLPRegressor(hidden_layer_sizes=3, layer_norm=True, max_iter=1).fit(X, Y)
    mlp.gains_ = [np.zeros(3)]
    assert np.ptp(mlp.predict(X)) == 0


def test_sine_layers_fit_a_fast_wave():
    x = np.linspace(-1, 1, 400)[:, None]
    mlp = MLPRegressor(hidden_layer_sizes=(32, 32), activation="sin", batch_size=32, random_state=0)
    assert mlp.fit(x, np.sin(25 * x[:, 0])).score(x, np.sin(25 * x[:, 0])) > 0.99


@pytest.mark.parametrize(
    ("mlp", "y", "weights"),
    [
        (MLPRegressor(dropout=0.2, alpha=0.1), Y, None),
        (MLPRegressor(solver="sgd", learning_rate="invscaling"), np.c_[Y, -Y], X[:, 0]),
        (MLPClassifier(class_weight={"b": 3}), np.array(list("abc"))[LABELS], None),
        (
            MLPClassifier(solver="sgd", learning_rate="adaptive", tol=9, n_iter_no_change=1),
            Y > 2,
            None,
        ),
        (MLPClassifier(n_jobs=1), MULTILABEL.to_numpy(float), None),
    ],
)
def test_a_stream_of_batches_gives_the_bits_of_the_long_way(
    backend, dtype, mlp, y, weights, monkeypatch
):
    taken, step = [], Stream.step
    monkeypatch.setattr(Stream, "step", lambda *args: taken.append(step(*args)) or taken[-1])
    quick, slow = (clone(mlp).set_params(random_state=0) for _ in range(2))
    options = {"classes": np.unique(y)} if isinstance(mlp, MLPClassifier) else {}
    for rows in np.split(np.arange(120), [40, 72, 73, 100]):
        batch = X[rows].astype(dtype), y[rows], None if weights is None else weights[rows]
        slow = copy.copy(slow).partial_fit(*batch, **options)  # a copy has no stream yet
        np.testing.assert_array_equal(flat(quick.partial_fit(*batch, **options)), flat(slow))
    np.testing.assert_equal(vars(quick._optimizer_state), vars(slow._optimizer_state))
    assert quick.loss_curve_ == pytest.approx(slow.loss_curve_, rel=1e-15)  # a mean of one batch
    assert (quick.t_, quick.n_iter_) == (slow.t_, slow.n_iter_)
    assert taken == [True] * 4


@pytest.mark.parametrize(
    ("rows", "y", "error", "cause"),
    [
        (1e6 * X[:9], Y[:9], DivergenceError, "diverged"),
        (X[:9] * np.nan, Y[:9], ValueError, "Input X contains NaN"),
        (X[:9], Y[:9] * np.inf, ValueError, "Input y contains infinity"),
        (X[:9, :3], Y[:9], ValueError, "expecting 4 features"),
        (X[:9], Y[:8], ValueError, "inconsistent numbers"),
    ],
)
def test_a_bad_batch_in_a_stream_changes_nothing(backend, rows, y, error, cause):
    mlp = MLPRegressor(solver="sgd", activation="identity", random_state=0)
    twin = copy.copy(mlp.partial_fit(X, Y).partial_fit(X, Y))
    with pytest.raises(error, match=cause):
        mlp.partial_fit(rows, y)
    assert_same_state(mlp.partial_fit(X, Y), twin.partial_fit(X, Y))


def test_a_stream_sees_changes_in_place():
    mlp = MLPClassifier(class_weight={0: 1}, random_state=0).partial_fit(
        X, LABELS, classes=[0, 1, 2]
    )
    mlp.class_weight[0], mlp.coefs_[0] = 9, np.ones((4, 100))
    twin = copy.deepcopy(mlp)
    assert_same_state(mlp.partial_fit(X, LABELS), twin.partial_fit(X, LABELS))
    with pytest.raises(ValueError, match="not the same"):
        mlp.partial_fit(X, LABELS, classes=[0, 1, 2, 3])


@pytest.mark.parametrize("solver", ["auto", "soap", "lbfgs", "lm"])
def test_solvers_that_need_no_scaling(solver):
    kelvin, pascals = np.random.default_rng(0).uniform([250, 8e4], [320, 1.1e5], (1000, 2)).T
    rows, density = np.c_[kelvin, pascals], pascals / (287 * kelvin)
    mlp = MLPRegressor(hidden_layer_sizes=16, activation="tanh", solver=solver, random_state=0)
    assert mlp.fit(rows, density).score(rows, density) > 0.99


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", ["auto", "soap"])
def test_scheduled_solvers_take_what_is_given(solver, tmp_path):
    mlp = MLPClassifier(16, solver=solver, random_state=0)
    assert not hasattr(mlp, "partial_fit")
    assert mlp.fit(X, LABELS).score(X, LABELS) > 0.9
    np.testing.assert_array_equal(flat(clone(mlp).fit(X, LABELS)), flat(mlp))
    assert mlp.set_params(max_iter=37, early_stopping=True).fit(X, LABELS).n_iter_ == 37
    assert mlp.set_params(n_iter_no_change=2).fit(X, LABELS).n_iter_ < 37
    assert mlp.set_params(learning_rate_init=1e-9).fit(X, LABELS).score(X, LABELS) < 0.7
    fastnn.save(mlp, tmp_path / "mlp")
    np.testing.assert_array_equal(fastnn.load(tmp_path / "mlp").predict(X), mlp.predict(X))
