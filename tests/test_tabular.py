import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.datasets import load_breast_cancer, make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastnn
from fastnn import TabularClassifier, TabularRegressor
from fastnn.estimators.tabular.cuts import find_cuts

pytestmark = pytest.mark.filterwarnings("ignore:the columns .* are left out")

DAY_ZERO = pd.Timestamp("2020-01-06")  # a Monday


def messy(n_rows, seed):
    """A frame with every kind of column, and a target that needs several of them."""
    rng = np.random.default_rng(seed)
    size, colour = rng.normal(size=n_rows), rng.choice(["red", "green", "blue", None], n_rows)
    days, flag = rng.integers(700, size=n_rows), rng.random(n_rows) < 0.5
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(n_rows) < 0.01, 1e30, size * 1e12),
            "colour": colour,
            "shape": pd.Categorical(rng.integers(3, size=n_rows)),
            "flag": flag,
            "count": pd.array(
                [None if x > 7 else x for x in rng.integers(9, size=n_rows)], "Int64"
            ),
            "maybe": pd.array(rng.choice([True, False, None], n_rows), "boolean"),
            "day": DAY_ZERO + pd.to_timedelta(days, "D"),
            "wait": pd.to_timedelta(rng.integers(100, size=n_rows), "s"),
            "constant": 7,
            "empty": np.nan,
            "id": [f"row {seed} {number}" for number in range(n_rows)],
        }
    )
    return frame, size + 2 * (colour == "red") + flag + 2 * (days % 7 >= 5)


def fit(X, y, **options):
    return TabularRegressor(random_state=0, **options).fit(X, y)


@pytest.fixture(scope="module")
def regressor():
    return fit(*messy(1000, 0))


@pytest.fixture(scope="module")
def classifier():
    X, y = messy(600, 0)
    return TabularClassifier(random_state=0).fit(
        X, np.array(["a", "b", "c"])[np.digitize(y, [1, 2])]
    )


@parametrize_with_checks(
    [TabularClassifier(), TabularRegressor()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "folds and batches are drawn by row"
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_learns_from_every_kind_of_column(regressor):
    X, y = messy(500, 1)
    assert regressor.score(X, y) > 0.95


def test_it_beats_boosted_trees_on_a_smooth_function():
    X, X_test, y, y_test = train_test_split(*make_friedman1(2000, noise=1, random_state=0))
    trees = HistGradientBoostingRegressor(random_state=0).fit(X, y)
    ours, theirs = (root_mean_squared_error(y_test, m.predict(X_test)) for m in (fit(X, y), trees))
    assert ours < 0.9 * theirs


def test_probabilities_on_real_data(backend):
    X, X_test, y, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
    model = TabularClassifier(random_state=0).fit(X[:, :8], y)
    assert log_loss(y_test, model.predict_proba(X_test[:, :8])) < 0.22


def test_polars_is_read_as_pandas_is(regressor):
    X, y = messy(1000, 0)
    columns = {name: X[name].astype(object).where(X[name].notna(), None).tolist() for name in X}
    frame = pl.DataFrame(columns).with_columns(
        pl.col("shape").cast(str).cast(pl.Categorical), pl.col("empty").cast(float)
    )
    np.testing.assert_array_equal(regressor.predict(frame), regressor.predict(X))
    np.testing.assert_array_equal(fit(frame, pl.Series(y)).predict(X), regressor.predict(X))


def test_columns_are_matched_by_name(regressor):
    X, _ = messy(50, 1)
    shuffled = X[X.columns[::-1]].assign(extra="x")
    np.testing.assert_array_equal(regressor.predict(shuffled), regressor.predict(X))
    with pytest.raises(ValueError, match=r"lacks columns .*\['colour', 'day'\]"):
        regressor.predict(X.drop(columns=["day", "colour"]))


def test_a_row_is_predicted_alone_as_among_others(regressor):
    X, _ = messy(20, 1)
    records = X.astype(object).to_dict("records")  # each row's frame finds its own dtypes
    alone = [regressor.predict(pd.DataFrame([record]))[0] for record in records]
    np.testing.assert_allclose(alone, regressor.predict(X), atol=1e-4)


def test_many_rows_are_predicted_as_few_are(regressor):
    X, _ = messy(5000, 1)
    in_parts = [regressor.predict(X[first : first + 500]) for first in range(0, 5000, 500)]
    np.testing.assert_allclose(regressor.predict(X), np.concatenate(in_parts), atol=1e-4)


def test_numbers_of_any_size():
    exponents = np.random.default_rng(0).uniform(-323, 100, 600)
    assert fit(10 ** exponents[:, None], exponents).score([[1e-315], [1e90]], [-230, 90]) > 0.9


def test_dates_may_come_as_text_or_in_any_unit(regressor):
    X, _ = messy(50, 1)
    days = X["day"]
    for day in (
        days.astype(str),
        days.dt.date,
        days.astype("M8[s]"),
        days.dt.to_period("D"),
    ):
        np.testing.assert_array_equal(regressor.predict(X.assign(day=day)), regressor.predict(X))


@pytest.mark.parametrize(
    "change",
    [{"colour": "mauve"}, {"shape": 17}, {"size": np.inf}, {"size": None}, {"day": pd.NaT}],
    ids=str,
)
def test_values_never_seen_give_modest_predictions(regressor, change):
    assert np.abs(regressor.predict(messy(50, 1)[0].assign(**change))).max() < 15


def test_text_in_a_column_of_numbers_is_named(regressor):
    with pytest.raises(ValueError, match=r"'size' held numbers.*'big'"):
        regressor.predict(messy(5, 1)[0].assign(size="big"))


@pytest.mark.parametrize("convert", [str, Decimal, float, lambda x: f"${2000 * x:,.2f}"])
def test_numbers_are_found_in_lists_beside_text(convert):
    x = np.random.default_rng(0).normal(size=300)
    rows = [["n/a" if value > 2 else convert(value), "same"] for value in x]
    assert fit(rows[:200], x[:200]).score(rows[200:], x[200:]) > 0.97


@pytest.mark.parametrize(
    ("trained", "given"),
    [(["01", "02"], [1, 2.0]), (["True", "False"], [True, False]), (["u", " v"], ["u ", "v"])],
)
def test_categories_survive_a_csv_reader(trained, given):
    model = fit(pd.DataFrame({"code": trained * 50}), [1, 0] * 50)
    np.testing.assert_allclose(model.predict(pd.DataFrame({"code": given})), [1, 0], atol=0.05)


def test_masked_values_are_gaps():
    x = np.random.default_rng(0).normal(size=(100, 1))
    masked, gaps = np.ma.masked_greater(x, 1), np.where(x > 1, np.nan, x)
    np.testing.assert_array_equal(
        fit(masked, x[:, 0]).predict(masked), fit(gaps, x[:, 0]).predict(gaps)
    )


def test_many_categories_are_learnt_and_identifiers_do_not_leak():
    rng = np.random.default_rng(0)
    town, effect = rng.integers(300, size=4000), rng.normal(size=300)
    X = pd.DataFrame({"town": town, "pair": rng.permutation(4000) // 2}).astype("category")
    y = effect[town] + 0.3 * rng.normal(size=4000)
    assert fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.8


def test_a_jump_gets_knots_on_both_sides():
    x = np.arange(200.0)
    assert find_cuts(x, np.where(x > 70, 1.0, -1.0)[:, None], np.ones(200), 5) == [70, 71]


@pytest.mark.parametrize("n_rows", [1, 2, 30])
def test_with_nothing_to_learn_it_predicts_the_mean(n_rows):
    y = 1e9 + np.arange(n_rows)
    predicted = fit(np.ones((n_rows, 2)), y).predict([[1, 1]])
    np.testing.assert_allclose(predicted, y.mean(), rtol=0, atol=0.2 * y.std())


def test_quantiles_cover_what_they_say():
    rng = np.random.default_rng(0)
    X = rng.random((6000, 2))
    y = X[:, 0] + X[:, 1] * rng.exponential(size=6000)
    model = fit(X[:3000], y[:3000], quantiles=[0.9, 0.1, 0.5])
    predicted = model.predict(X[3000:])
    np.testing.assert_allclose((y[3000:, None] < predicted).mean(0), [0.9, 0.1, 0.5], atol=0.04)
    truth = X[3000:, :1] - X[3000:, 1:] * np.log1p(-np.array([0.9, 0.1, 0.5]))
    assert np.abs(predicted - truth).mean() < 0.08
    assert (np.diff(predicted[:, [1, 2, 0]]) >= 0).all()
    assert 0.2 < model.score(X[3000:], y[3000:]) < 1
    assert fit(X[:50], y[:50], quantiles=0.5).predict(X[:7]).shape == (7,)


@pytest.mark.parametrize("by_class", [False, True])
def test_weights_shift_the_odds(by_class):
    X, y = np.zeros((400, 1)), np.arange(400) % 2
    model = TabularClassifier(random_state=0, class_weight={0: 1, 1: 4} if by_class else None)
    model.fit(X, y, None if by_class else 1 + 3 * y)
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(0.8, abs=0.03)


def test_rows_of_no_weight_play_no_part():
    X, y = messy(200, 0)
    weighted = TabularRegressor(random_state=0)
    weighted.fit(X, np.append(y[:150], np.full(50, 1e9)), np.arange(200) < 150)
    np.testing.assert_allclose(weighted.predict(X), fit(X[:150], y[:150]).predict(X), atol=1e-3)


def test_threads_change_no_bit(regressor):
    X, y = messy(1000, 0)
    for n_jobs in (1, 8):
        np.testing.assert_array_equal(fit(X, y, n_jobs=n_jobs).predict(X), regressor.predict(X))


def test_it_is_silent_unless_verbose(capsys):
    fit(*messy(50, 0))
    assert capsys.readouterr() == ("", "")
    fit(*messy(50, 0), verbose=True)
    assert "100%" in capsys.readouterr().err


def test_files_and_pickles_hold_it_whole(regressor, classifier, tmp_path):
    X, _ = messy(50, 1)
    for model, method in [(regressor, "predict"), (classifier, "predict_proba")]:
        fastnn.save(model, tmp_path / "model")
        for copy in (fastnn.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert vars(copy).keys() == vars(model).keys()
            np.testing.assert_array_equal(getattr(copy, method)(X), getattr(model, method)(X))
            np.testing.assert_array_equal(copy.predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), [0, 1], "repeat: .'a'"),
        (pd.DataFrame({"a": []}), [], "empty"),
        (pd.DataFrame({"a": [1j, 2]}), [0, 1], "'a' holds complex"),
        (scipy.sparse.eye_array(2), [0, 1], "sparse"),
        ([[1], [2]], ["a", None], "y has missing values"),
        ([[1], [2]], [0, np.nan], "y has missing values"),
        ([[1], [2]], [0, 1, 1], "2 rows, but y has 3"),
        ([[1], [2]], pd.Series([1, "a"]), "mixes text with other values, such as 1"),
        ([[1], [2]], [1, 1], "only 1 class"),
    ],
)
def test_refused_input_leaves_the_model_as_it_was(classifier, X, y, message):
    before = vars(classifier).copy()
    with pytest.raises((ValueError, TypeError), match=message):
        classifier.fit(X, y)
    assert all(value is before[name] for name, value in vars(classifier).items())
