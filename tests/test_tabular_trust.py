"""Whether the tabular estimators' probabilities, intervals, weights and time limits hold."""

import itertools
import subprocess
import sys
import types
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, mean_poisson_deviance, r2_score

import fastnn
from fastnn import TabularClassifier, TabularRegressor
from fastnn.estimators.tabular import budget, classifier, ensemble, member, regressor, task
from fastnn.estimators.tabular.blend import blend
from fastnn.estimators.tabular.copies import find_observations
from fastnn.estimators.tabular.folds import deal_groups
from fastnn.estimators.tabular.reading.detection import read_drafts
from fastnn.estimators.tabular.reading.frames import Table


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def regress(*data, groups=None, **options):
    return TabularRegressor(random_state=0, **options).fit(*data, groups=groups)


def classify(*data, groups=None, **options):
    return TabularClassifier(random_state=0, **options).fit(*data, groups=groups)


def coverage(model, X, y):
    low, high = model.predict(X).T
    return np.mean((low <= y) & (y <= high))


# Probabilities


@pytest.mark.slow
def test_both_tails_are_calibrated(rng):
    X = rng.normal(size=(30_000, 3))
    risk = 1 / (1 + np.exp(-3 * X[:, 0] - X[:, 1]))
    predicted = classify(X[:15_000], (rng.random(30_000) < risk)[:15_000]).predict_proba(X[15_000:])
    for side, chance in enumerate([1 - risk[15_000:], risk[15_000:]]):
        tail = chance < 0.01
        assert 0.5 < predicted[tail, side].mean() / chance[tail].mean() < 2


def test_a_rare_class_stays_rare(rng):
    X = rng.normal(size=(2000, 4))
    y = np.append([2, 2], X[2:, 0] + rng.normal(size=1998) > 0)
    assert 0.4 < classify(X, y).predict_proba(rng.normal(size=(2000, 4)))[:, 2].sum() < 6


def test_a_table_too_small_to_calibrate_is_not_sure_of_itself(rng):
    X = rng.normal(size=(1000, 8))
    y = X[:, 0] + rng.normal(size=1000) > 0
    models = [classify(X[start : start + 20], y[start : start + 20]) for start in (0, 20, 40)]
    assert np.mean([log_loss(y[60:], model.predict_proba(X[60:])) for model in models]) < 0.72


def test_several_yes_or_no_targets(rng):
    X = rng.normal(size=(900, 3))
    Y = np.column_stack([X[:, 0] > 0, X[:, 1] > 1]).astype(int)
    model = classify(X[:600], Y[:600])
    assert model.predict_proba(X).shape == (900, 2)
    assert model.score(X[600:], Y[600:]) > 0.95
    with pytest.raises(ValueError, match="columns of 0 and 1"):
        classify(X, 2 * Y)


# Folds


def observe(X, y, weights=None):
    drafts = list(read_drafts(Table.of(X), {}))
    return find_observations(drafts, np.asarray(y), weights, 8, np.random.default_rng(0))


def test_copies_train_the_model_of_the_originals(rng):
    X = pd.DataFrame({"x": rng.normal(size=200), "kind": rng.choice(list("abc"), 200)})
    y, twice = X.x + rng.normal(size=200), np.repeat(np.arange(200), 2)
    for fit, target in [(regress, y.to_numpy()), (classify, y.to_numpy() > 0)]:
        once, copied = fit(X, target), fit(X.iloc[twice], target[twice])
        np.testing.assert_allclose(1.0 * copied.predict(X), 1.0 * once.predict(X), atol=1e-3)


@pytest.mark.parametrize(
    "differences",
    [
        {"id": np.arange(400)},
        {"id": [f"order {number}" for number in range(400)]},
        {"loaded": pd.date_range("2024-01-01", periods=400, freq="s")},
        {"town": ["Bath"] * 200 + ["BATH "] * 200},
    ],
)
def test_a_copy_may_have_another_identifier_or_spelling(rng, differences):
    twice = np.tile(np.arange(200), 2)
    X = pd.DataFrame({"x": rng.normal(size=200)[twice]} | differences)
    assert observe(X, rng.normal(size=200)[twice]).rows.tolist() == list(range(200))


def test_numbers_that_never_repeat_may_be_all_that_tells_rows_apart(rng):
    X = pd.DataFrame({"day": np.arange(400), "kind": rng.choice(["a", "b"], 400)})
    assert len(observe(X, X.day // 2).rows) == 400


def test_which_equal_rows_are_copies(rng):
    shop = rng.integers(60, size=3000)
    shops = pd.DataFrame(rng.normal(size=(60, 4))[shop])
    for sold in (rng.random(3000) < 0.5, rng.random(3000) < 0.005, rng.poisson(5, 3000)):
        assert len(observe(shops, sold).rows) == 3000
    grid = rng.integers(6, size=(3000, 3))
    assert len(observe(grid, grid.sum(axis=1)).rows) == 3000

    twice = np.tile(np.arange(3000), 2)
    assert len(observe(shops.iloc[twice], rng.normal(size=3000)[twice]).rows) == 3000
    X, y = rng.normal(size=(3000, 2)), rng.random(3000) < 0.05
    oversampled = np.append(np.arange(3000), rng.choice(np.flatnonzero(y), 2700))
    assert len(observe(X[oversampled], y[oversampled]).rows) == 3000
    X[:500], y[:500] = 0, False  # one usual case among rows that are all different
    assert len(observe(X, y).rows) == 3000


def panel(rng, n_people):
    person = np.repeat(np.arange(n_people), 10)
    traits = rng.normal(size=(n_people, 6))
    X = traits[person] + rng.normal(0, 0.01, (len(person), 6))
    y = (traits[:, 0] + rng.normal(size=n_people))[person] + rng.normal(0, 0.1, len(person))
    return X, y, [f"p{number}" for number in person]


def test_groups_keep_a_panel_honest(rng):
    (X, y, people), (X_new, y_new, _) = panel(rng, 250), panel(rng, 500)
    model = regress(X, y, groups=people, quantiles=[0.05, 0.95])
    assert coverage(model, X_new, y_new) > 0.82
    assert log_loss(y_new > 0, classify(X, y > 0, groups=people).predict_proba(X_new)) < 0.6


def test_groups_stay_whole_in_even_folds(rng):
    groups = rng.integers(50, size=1000)
    folds = deal_groups(groups, np.ones(1000), 8, rng)
    assert len(set(zip(groups, folds, strict=True))) == 50
    assert np.ptp(np.bincount(folds)) < 25
    assert regress(groups[:, None], groups, groups=groups % 2).score(groups[:, None], groups) > 0.9


def test_an_own_validation_set_calibrates(rng):
    X = rng.normal(size=(3000, 2))
    y = X[:, 0] + rng.normal(size=3000) * np.repeat([0.2, 1, 1], 1000)  # the noise grows later
    model = TabularRegressor(quantiles=[0.05, 0.95], random_state=0)
    model.fit(X[:1000], y[:1000], X_val=X[1000:2000], y_val=y[1000:2000])
    assert coverage(model, X[2000:], y[2000:]) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [1] * 30}, "only one value"),
        ({"groups": [1, 2]}, "30 rows, but groups"),
        ({"groups": [None, 1, 2] * 10}, "groups has missing"),
        ({"X_val": [[1]]}, "y_val is None"),
        ({"y_val": [1]}, "without X_val"),
        ({"sample_weight_val": [1]}, "without X_val"),
        ({"X_val": [["x"]], "y_val": [1]}, "in X_val, column '0'"),
        ({"X_val": [[1]], "y_val": [7]}, "y_val has a class"),
    ],
)
def test_bad_groups_and_validation_sets(options, message):
    with pytest.raises(ValueError, match=message):
        TabularClassifier().fit(np.arange(30)[:, None], [0, 1] * 15, **options)


# Weights


@pytest.mark.parametrize("scale", [1, 0.013])
def test_counts_as_weights(rng, scale):
    sold = rng.integers(5, 95, 200)
    X = pd.DataFrame({"shop": [f"s{n}" for n in range(200)] * 2})
    model = classify(X, np.repeat([1, 0], 200), scale * np.append(sold, 100 - sold))
    assert np.abs(model.predict_proba(X[:200])[:, 1] - sold / 100).mean() < 0.05


def test_large_weights_on_distinct_rows_do_not_leak(rng):
    X = rng.normal(size=(3500, 8))
    y = X[:, 0] + rng.normal(size=3500)
    model = regress(X[:500], y[:500], rng.integers(500, 1500, 500), quantiles=[0.05, 0.95])
    assert coverage(model, X[500:], y[500:]) > 0.83


def test_weights_reach_the_knots_and_the_category_means(rng):
    matters = np.arange(4000) < 2000
    town, effect = rng.integers(150, size=4000), rng.normal(size=150)
    X = pd.DataFrame({"x": rng.random(4000) + 100 * ~matters, "town": pd.Categorical(town)})
    y = np.where(matters, 1, -1) * effect[town] + np.sin(9 * X.x)
    model = regress(X, y, np.where(matters, 1, 1e-6))
    assert np.sum(model.model_.encoding.knots_of(0) < 1) > 11
    assert model.score(X[matters], y[matters]) > 0.95


# Targets


@pytest.mark.parametrize("sign", [1, -1])
def test_predictions_keep_the_sign_of_the_target(rng, sign):
    X = rng.normal(size=(2000, 3))
    y = sign * np.maximum(np.exp(2 * X[:, 0]) - 1, 0)
    for options in ({}, {"quantiles": [0.1, 0.9]}):
        assert (sign * regress(X[:800], y[:800], **options).predict(X) >= 0).all()


def test_poisson_finds_small_rates(rng):
    X = rng.normal(size=(6000, 3))
    rate = np.exp(1.5 * X[:, 0] - 1)
    y = rng.poisson(rate)
    predicted = regress(X[:3000], y[:3000], loss="poisson").predict(X[3000:])
    best = mean_poisson_deviance(y[3000:], rate[3000:])
    assert mean_poisson_deviance(y[3000:], predicted) < 1.1 * best
    with pytest.raises(ValueError, match="negative value -1"):
        regress(X, y - 1, loss="poisson")
    with pytest.raises(ValueError, match="cannot go with quantiles"):
        regress(X, y, loss="poisson", quantiles=0.5)


@pytest.mark.parametrize("sign", [1, -1])
def test_quantiles_hold_for_small_values_under_a_heavy_tail(rng, sign):
    X = rng.normal(size=(5000, 2))
    y = sign * np.exp(2.5 * X[:, 0] + rng.normal(size=5000))
    y[0] = -sign * 1e15
    bands = regress(X[:2000], y[:2000], quantiles=[0.1, 0.5, 0.9]).predict(X[2000:])
    small = X[2000:, 0] < -0.5
    shares = np.mean((y[2000:, None] < bands)[small], axis=0)
    np.testing.assert_allclose(shares, [0.1, 0.5, 0.9], atol=0.07)


def test_quantiles_are_shifted_only_by_more_than_chance():
    like, weights = fastnn.Network([1, 1], loss="quantile", quantile=0.5), np.ones(100)
    outputs, y = np.zeros((1, 100, 1)), np.linspace(-1, 1, 100)[:, None]
    assert blend(like, outputs, y + 0.05, weights, np.zeros(1))[1] == pytest.approx(0, abs=1e-6)
    assert blend(like, outputs, y + 0.8, weights, np.zeros(1))[1] == pytest.approx(0.8, abs=0.03)


def test_a_line_is_followed_to_the_end_of_a_heavy_tail(rng):
    X = np.column_stack([rng.lognormal(2, 1.3, 4000), rng.normal(size=(4000, 3))])
    y = X[:, 0] + 5 * X[:, 1] + rng.normal(0, 8, 4000)
    latest = np.argsort(X[:, 0])[-3:]
    np.testing.assert_allclose(regress(X, y).predict(X[latest]), y[latest], rtol=0.08)


def test_several_targets(rng):
    X = rng.normal(size=(900, 3))
    Y = pd.DataFrame({"small": X[:, 0] / 1000, "large": 1e6 + 1000 * X[:, 1] ** 2})
    predicted = regress(X[:600], Y[:600]).predict(X[600:])
    assert r2_score(Y[600:], predicted, multioutput="raw_values").min() > 0.95
    model = regress(X[:600], Y[:600], quantiles=[0.9, 0.5, 0.1])
    bands = model.predict(X[600:])
    assert bands.shape == (300, 2, 3) and (np.diff(bands) <= 0).all()
    assert model.score(X[600:], Y[600:]) > 0.7


@pytest.mark.parametrize(
    "y", [np.ma.masked_equal([0, 1, 9], 9), pd.array([0, 1, None], "Int64"), ["a", "b", " "]]
)
def test_a_missing_target_is_refused(y):
    with pytest.raises(ValueError, match=r"missing|NaN"):
        classify([[1], [2], [3]], y)


# Time limits


@pytest.fixture
def ticking(monkeypatch):
    """Installs a clock that moves on by a given step whenever it is read."""

    def install(step):
        ticks = itertools.count()
        clock = types.SimpleNamespace(monotonic=lambda: step * next(ticks))
        for module in (budget, classifier, ensemble, member, regressor, task):
            monkeypatch.setattr(module, "time", clock)
        return clock

    return install


def test_a_limit_is_kept_with_a_trained_model(rng, ticking):
    X = rng.normal(size=(3000, 4))
    clock = ticking(0.01)
    model = regress(X, X[:, 0] * X[:, 1], max_seconds=5, n_jobs=1)
    assert 4 < clock.monotonic() < 6
    assert model.score(X, X[:, 0] * X[:, 1]) > 0.9


def test_a_generous_limit_changes_nothing(rng):
    X = rng.normal(size=(200, 2))
    limited, free = regress(X, X[:, 0], max_seconds=1e5), regress(X, X[:, 0])
    np.testing.assert_array_equal(limited.predict(X), free.predict(X))


def test_it_says_when_no_model_can_be_had(rng, ticking):
    ticking(0.01)
    with pytest.raises(TimeoutError, match=r"max_seconds=0\.1"):
        regress(rng.normal(size=(50, 500)), np.arange(50), max_seconds=0.1)


def test_a_sample_stands_for_all_the_rows(rng):
    classes = np.append(np.full(7, 2), rng.random(99_993) < 0.3)
    weights = rng.lognormal(size=100_000)
    rows, sampled = budget.sample_rows(3000, 100_000, classes, weights, rng)
    assert len(rows) < 3300 and np.sum(classes[rows] == 2) >= 6
    totals = np.bincount(classes[rows], sampled)
    np.testing.assert_allclose(totals, np.bincount(classes, weights), rtol=0.15)


def test_a_sample_keeps_category_means_in_scale(rng, ticking, monkeypatch):
    monkeypatch.setattr(budget.Budget, "first_sample_size", lambda *_: 3000)
    monkeypatch.setattr(budget.Budget, "larger_sample_size", lambda *_: 0)
    shop, effect = rng.integers(500, size=50_000), rng.normal(size=500)
    X, y = pd.DataFrame({"shop": pd.Categorical(shop)}), effect[shop] + rng.normal(0, 0.2, 50_000)
    assert regress(X, y, max_seconds=1000).score(X[:2000], y[:2000]) > 0.85


# Effort and distillation


def test_effort_buys_accuracy(rng):
    X = rng.random((2500, 3))
    y = np.sin(12 * X[:, 0] * X[:, 1]) + X[:, 2]
    errors = [
        1 - regress(X[:1500], y[:1500], effort=e).score(X[1500:], y[1500:]) for e in (0.25, 4)
    ]
    assert errors[1] < errors[0] / 2


def test_the_student_replaces_the_ensemble_only_if_it_agrees(rng):
    X = rng.normal(size=(4000, 3))
    y = X[:, 0] * X[:, 1] + rng.normal(size=4000)

    def fit_with(**changes):
        model = TabularRegressor(random_state=0)
        model.recipe = replace(model.recipe, **changes)
        return model.fit(X[:2000], y[:2000])

    student, whole = fit_with(), fit_with(student=None)
    assert list(map(len, student.model_.folds)) == [1] and len(whole.model_.folds) == 4
    assert student.score(X[2000:], y[2000:]) > whole.score(X[2000:], y[2000:]) - 0.005
    feeble = fit_with(student=replace(student.recipe.student, hidden=(1,)))
    np.testing.assert_array_equal(feeble.predict(X), whole.predict(X))


def test_a_rule_with_sharp_thresholds(rng):
    X = rng.random((6000, 6))
    y = np.where(X[:, 0] > 0.37, X[:, 1] > 0.61, X[:, 2] > 0.23)
    assert classify(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.995


def test_a_few_true_columns_among_very_many(rng):
    X = rng.normal(size=(800, 600))
    y = 2 * X[:, 0] + X[:, 1]
    assert regress(X[:400], y[:400], effort=0.25).score(X[400:], y[400:]) > 0.9


# Size and threads


@pytest.mark.slow
def test_a_fit_in_a_thread_outlives_the_main_thread():
    script = """
import threading, fastnn
model = fastnn.TabularRegressor(n_jobs=2, effort=0.1)
def fit():
    threading.main_thread().join()
    print(model.fit([[n] for n in range(50)], range(50)).n_features_in_)
threading.Thread(target=fit).start()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("1\n", "")


def test_labels_stay_out_of_the_header_of_a_file(tmp_path):
    labels = [f"{number} é\0\ud800" + "x" * 2000 for number in range(200)]
    X = [[label] for label in labels * 2]
    model = regress(X, np.arange(400) % 200, effort=0.1)
    fastnn.save(model, tmp_path / "model")
    assert int.from_bytes((tmp_path / "model").read_bytes()[:8], "little") < 50_000
    np.testing.assert_array_equal(fastnn.load(tmp_path / "model").predict(X), model.predict(X))
