"""The time of `explain`, and how closely ONNX Runtime follows a tabular model."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import fastnn
from benches.harness import figure, publish, seconds_per_call, table
from benches.tables import load_table

N_ROWS = 1000


def onnx_difference(model, X, expected):
    with tempfile.TemporaryDirectory() as folder:
        fastnn.to_onnx(model, path := Path(folder) / "model.onnx")
        session = onnxruntime.InferenceSession(path)
    inputs = {
        given.name: X[given.name].fillna("").to_numpy(object)
        if given.type == "tensor(string)"
        else X[given.name].to_numpy(float)
        for given in session.get_inputs()
    }
    outputs = session.run(None, inputs)[0].reshape(expected.shape)
    return np.abs(outputs - expected).max() / np.abs(expected).max()


def row(name):
    X, y, classifies = load_table(name)
    kind = fastnn.TabularClassifier if classifies else fastnn.TabularRegressor
    model, new = kind(random_state=0).fit(X[N_ROWS:], y[N_ROWS:]), X[:N_ROWS]
    expected = model.predict_proba(new) if classifies else model.predict(new)
    seconds = seconds_per_call(lambda: model.explain(new))
    n_classes = len(model.classes_) if classifies else ""
    difference = onnx_difference(model, new, expected)
    return [name, X.shape[1], n_classes, figure(seconds), f"{difference:.0e}"]


if __name__ == "__main__":
    header = ["Table", "Columns", "Classes", "`explain`, 1,000 rows (s)", "ONNX difference"]
    rows = [row(name) for name in ("housing", "adult", "pendigits", "letter")]
    publish("explanations", table(header, rows), "tables-in-production.md")
