"""Whole tabular models in ONNX Runtime, against their own predictions."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import fastnn

TOWNS = [f"Town {number}" for number in range(50)]
EPOCH = pd.Timestamp("1970")


def houses(n_rows, seed):
    rng = np.random.default_rng(seed)
    postcodes = rng.integers(60, size=n_rows)
    X = pd.DataFrame(
        {
            "area": rng.lognormal(4, 1, n_rows),
            "town": rng.choice(np.array([*TOWNS, None]), n_rows),
            "heating": rng.choice(["gas", "Oil", "süd"], n_rows),
            "garden": rng.random(n_rows) < 0.5,
            "band": rng.integers(4, size=n_rows).astype(float),
            "postcode": 10_000.0 + 7 * postcodes,
            "sold": EPOCH + pd.to_timedelta(rng.integers(-(10**8), 10**9, n_rows), "s"),
            "stay": pd.to_timedelta(rng.integers(10**5, size=n_rows), "s"),
            "constant": 1,
        }
    )
    y = np.log(X.area) + (X.heating == "gas") + X.band + 3 * np.sin(postcodes**2)
    for name in ("area", "band", "postcode", "sold"):
        X.loc[rng.random(n_rows) < 0.1, name] = None
    return X, y.to_numpy()


TRAINING, Y = houses(1200, 0)
NEW = houses(200, 1)[0]
NEW.loc[:6, "town"] = ["Nowhere", "TOWN 3", "town 4", "", "n/a", None, "Town 5"]
NEW.loc[:3, "heating"] = ["coal", "oil", "SÜD", None]
NEW.loc[:3, "area"] = [np.inf, -1e300, 0, 1e9]
NEW.loc[:2, "band"] = [9, 0.5, -np.inf]
NEW.loc[:2, "postcode"] = [3, 10_000.5, 1e30]
OPTIONS = {"column_types": {"band": "category"}, "effort": 0.1, "random_state": 0}


def as_input(values, onnx_type):
    if onnx_type == "tensor(string)":
        return values.astype(object).fillna("").astype(str).to_numpy(object)
    if values.dtype.kind in "mM":
        values = (values - EPOCH if values.dtype.kind == "M" else values) / pd.Timedelta("1s")
    return values.to_numpy(float)


def exported(model, folder):
    fastnn.to_onnx(model, path := folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path)


def run(session, X, **more):
    inputs = {given.name: as_input(X[given.name], given.type) for given in session.get_inputs()}
    return session.run(None, inputs | more)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y, {}),
        (np.exp(Y / 3).round(), {"loss": "poisson"}),
        (np.c_[np.exp(Y / 2), -Y], {"quantiles": [0.51, 0.1, 0.5]}),
    ],
)
def test_regressors(y, options, tmp_path):
    model = fastnn.TabularRegressor(**OPTIONS, **options).fit(TRAINING, y)
    session = exported(model, tmp_path)
    for X in (NEW, NEW[:1]):
        expected = model.predict(X).reshape(len(X), -1)
        np.testing.assert_allclose(run(session, X)[0], expected, rtol=1e-4, atol=1e-4)
    assert {given.name: given.type[7:-1] for given in session.get_inputs()} == {
        name: "string" if name in ("town", "heating") else "double" for name in NEW.columns[:-1]
    }
    assert "category" in model.columns_["postcode"]


@pytest.mark.parametrize(
    "y", [np.where(Y > 6, "dear", "cheap"), np.digitize(Y, [4, 7]), np.c_[Y > 4, Y < 7]]
)
def test_classifiers(y, tmp_path):
    model = fastnn.TabularClassifier(**OPTIONS).fit(TRAINING, y)
    probabilities, *labels = run(exported(model, tmp_path), NEW)
    np.testing.assert_allclose(probabilities, model.predict_proba(NEW), atol=1e-4)
    if y.ndim == 1:
        assert labels[0].tolist() == model.predict(NEW).tolist()


def test_words_among_numbers_have_an_optional_input(tmp_path):
    ages = np.random.default_rng(0).integers(10, 70, 400)
    texts = np.select([ages < 20, ages > 65], ["<20", "unknown"], ages.astype(str))
    X = pd.DataFrame({"age": texts})
    model = fastnn.TabularRegressor(effort=0.1, random_state=0).fit(X, ages / 10)
    session, numbers = exported(model, tmp_path), X.apply(pd.to_numeric, errors="coerce")
    words = {"age.word": X.age.where(numbers.age.isna(), "").to_numpy(object)}
    np.testing.assert_allclose(run(session, numbers, **words)[0][:, 0], model.predict(X), atol=1e-4)
    np.testing.assert_allclose(run(session, numbers)[0][:, 0], model.predict(numbers), atol=1e-4)


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (["Bath", None], ["BATH ", "N/a"]),
        (["Bath", None], [" bath", " "]),
        (pd.to_datetime(["2020-01-01", "2020-02-01"]), ["2020-01-01", "2020-02-01 00:00:00"]),
    ],
)
def test_other_spellings_of_a_category(trained, given, tmp_path):
    X = pd.DataFrame({"kind": pd.Categorical(list(trained) * 25)})
    model = fastnn.TabularRegressor(effort=0.25, random_state=0).fit(X, [1, 0] * 25)
    [outputs] = run(exported(model, tmp_path), pd.DataFrame({"kind": given}))
    np.testing.assert_allclose(outputs[:, 0], model.predict(X[:2]), atol=1e-4)


@pytest.mark.parametrize("names", [None, ["label", "constant_0", "a b/ü"]])
def test_any_column_names(names, tmp_path):
    rows = np.random.default_rng(0).normal(size=(100, 3))
    X = rows if names is None else pd.DataFrame(rows, columns=names)
    model = fastnn.TabularClassifier(effort=0.1, random_state=0).fit(X, rows[:, 0] > 0)
    named = pd.DataFrame(rows, columns=names or ["0", "1", "2"])
    probabilities, _ = run(exported(model, tmp_path), named)
    np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-4)


def test_a_model_from_a_version_1_file(tmp_path):
    model = fastnn.load(Path(__file__).parent / "models" / "v1-tabular-regressor.safetensors")
    days = pd.to_datetime(["2021-03-04 05:00", None, "2020-01-01 00:00"])
    X = pd.DataFrame(
        {"size": [1, None, -2], "town": ["t3", "T3", None], "day": days, "price": [0.5, 1, None]}
    )
    np.testing.assert_allclose(run(exported(model, tmp_path), X)[0], model.predict(X), atol=1e-4)
