"""Explanations and importances, against known functions and finite differences."""

from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel

import fastnn

matplotlib.use("agg")
QUICK = {"effort": 0.2, "random_state": 0}
NOISE = ["noise", "colour", "$noise_2$"]


def table(n_rows, seed):
    """The columns, and what each of the first three adds to the target."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "line": rng.normal(size=n_rows),
            "wave": rng.uniform(-3, 3, n_rows),
            "town": rng.choice(["a", "b", "c"], n_rows),
            "noise": rng.normal(size=n_rows),
            "colour": rng.choice(["red", "green", None], n_rows),
            "$noise_2$": rng.exponential(size=n_rows),
            "constant": 1,
        }
    )
    return X, np.c_[3 * X.line, 2 * np.cos(X.wave), X.town.map({"a": -1, "b": 0, "c": 1})]


X, EFFECTS = table(1500, 0)
Y = EFFECTS.sum(axis=1) + np.random.default_rng(1).normal(0, 0.3, len(X))
NEW, NEW_EFFECTS = table(200, 2)


@pytest.fixture(scope="module")
def regressor():
    return fastnn.TabularRegressor(**QUICK).fit(X, Y)


@pytest.fixture(scope="module")
def classifier():
    return fastnn.TabularClassifier(**QUICK).fit(X, pd.cut(Y, [-99, -2, 2, 99], labels=list("xyz")))


def test_the_shares_of_a_sum_are_its_terms(regressor):
    explanation = regressor.explain(NEW)
    assert explanation.feature_names == list(X)
    errors = explanation.values[:, :3] - (NEW_EFFECTS - EFFECTS.mean(axis=0))
    assert (np.sqrt(np.mean(errors**2, axis=0)) < 0.15 * EFFECTS.std(axis=0)).all()
    assert np.abs(explanation.values[:, 3:]).mean(axis=0).max() < 0.05
    assert not explanation.values[:, -1].any()


def test_the_shares_are_integrated_gradients(classifier):
    """By finite differences, in float64, along a fine path."""
    model, steps = classifier.model_, np.linspace(0, 1, 201)
    folds = [[network.copy("float64") for network in networks] for networks in model.folds]

    def outputs(inputs):
        logits = [sum(net.predict(inputs, logits=True) for net in nets) for nets in folds]
        return np.mean([model.link.apply(values) for values in logits], axis=0)

    owners = model.schema.feature_columns[model.encoding.input_features]
    for row in range(4):
        move = model.encoding.inputs(model.features(NEW[row : row + 1], ""))[0] - model.input_means
        path = model.input_means + (steps[:-1, None] + steps[1:, None]) / 2 * move
        nudges = [1e-5 * move * (owners == column) for column in range(X.shape[1])]
        expected = [np.mean(outputs(path + d) - outputs(path - d), axis=0) / 2e-5 for d in nudges]
        np.testing.assert_allclose(classifier.explain(NEW[:4]).values[row], expected, atol=0.01)


@pytest.mark.parametrize(
    ("model", "y", "shape"),
    [
        (fastnn.TabularRegressor(), np.maximum(Y, 0), ()),
        (fastnn.TabularRegressor(loss="poisson"), np.exp(Y / 3).round(), ()),
        (fastnn.TabularRegressor(quantiles=[0.51, 0.1, 0.5]), np.c_[np.exp(Y / 2), Y], (2, 3)),
        (fastnn.TabularClassifier(), Y > 0, (2,)),
        (fastnn.TabularClassifier(), np.c_[Y > 0, Y < 3, Y < 0], (3,)),
    ],
)
def test_the_shares_add_up_to_the_prediction(model, y, shape):
    model.set_params(effort=0.05, random_state=0).fit(X, y)
    rows = NEW.assign(line=NEW.line.where(NEW.line < 1), town=NEW.town.replace("a", "unseen"))
    explanation = model.explain(rows)
    assert explanation.values.shape == (*rows.shape, *shape)
    np.testing.assert_allclose(
        explanation.base_values + explanation.values.sum(axis=1),
        getattr(model, "predict_proba", model.predict)(rows),
        rtol=1e-6,
        atol=1e-7,
    )
    alone = model.explain(rows.iloc[7].to_dict()).values
    np.testing.assert_allclose(alone[0], explanation.values[7], rtol=1e-3, atol=1e-5)


def test_importances_find_the_true_columns(regressor, classifier):
    sizes = np.abs(EFFECTS - EFFECTS.mean(axis=0)).mean(axis=0)
    assert regressor.feature_importances_[:3] == pytest.approx(sizes / sizes.sum(), abs=0.05)
    for model in (regressor, classifier):
        importances = pd.Series(model.feature_importances_, X.columns)
        assert importances.sum() == pytest.approx(1)
        assert importances[NOISE].max() < importances[:3].min() / 3
        assert importances["constant"] == 0


def test_select_from_model():
    numbers = X.drop(columns=["town", "colour"])
    selector = SelectFromModel(fastnn.TabularRegressor(**QUICK)).fit(numbers, Y)
    assert selector.get_feature_names_out().tolist() == ["line", "wave"]


def test_importances_are_saved(regressor, tmp_path):
    fastnn.save(regressor, tmp_path / "model")
    loaded = fastnn.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.feature_importances_, regressor.feature_importances_)


def test_models_without_importances_say_why():
    with pytest.raises(NotFittedError):
        _ = fastnn.TabularRegressor().feature_importances_
    old = fastnn.load(Path(__file__).parent / "models" / "v1-tabular-classifier.safetensors")
    with pytest.raises(AttributeError, match="fit it again"):
        _ = old.feature_importances_
    row = {"size": 1, "town": "t3", "day": None, "price": 2}
    explanation = old.explain(row)
    total = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(total, old.predict_proba(row), atol=1e-7)


def test_the_plots(regressor, classifier):
    ax = fastnn.plots.plot_importances(regressor, max_columns=4)
    assert [text.get_text() for text in ax.get_yticklabels()] == [
        "line",
        "wave",
        "town",
        "4 others",
    ]
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(1)
    explanation = classifier.explain(NEW)
    ax = fastnn.plots.plot_explanation(explanation, row=3)
    likeliest = classifier.predict_proba(NEW)[3].argmax()
    assert ax.get_xlabel().endswith(f"probability of {classifier.classes_[likeliest]}")
    total = sum(bar.get_width() for bar in ax.patches)
    assert total == pytest.approx(explanation.values[3, :, likeliest].sum())
    assert not any(text.get_parse_math() for text in ax.get_yticklabels())
    pyplot.close("all")
