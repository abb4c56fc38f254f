"""Writes a small model of each kind in the current format, with its predictions.

Run it once, when a release brings a new format version. The files then stay as they are for good.
"""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import fastnn
from fastnn.model.saved_keys import VERSION

N_ROWS, N_RECORDED = 300, 6
random = np.random.default_rng(0)
NUMBERS = pd.DataFrame(random.normal(size=(N_ROWS, 3)).round(3), columns=["a", "b", "c"])
TARGET = NUMBERS.sum(axis=1).to_numpy()
LABELS = np.array(["x", "y", "z"])[np.digitize(TARGET, [-1, 1])]
DAYS = pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(9000, size=N_ROWS), "h")
TABLE = pd.DataFrame(
    {
        "size": NUMBERS.a.astype(object).where(NUMBERS.a < 1, None),
        "town": [f"t{number}" for number in random.integers(40, size=N_ROWS)],
        "day": DAYS.strftime("%d/%m/%Y %H:%M"),
        "price": [
            f"{value:.2f} €".replace(".", ",") if value > -1 else "<1" for value in NUMBERS.b
        ],
        "time": DAYS.strftime("%H:%M"),
        "constant": 1,
    }
)


def network():
    options = {"residual": True, "layer_norm": True, "quantile": [0.1, 0.9], "seed": 0}
    net = fastnn.Network([3, 4, 4, 2], ["sin", "gelu"], "quantile", **options)
    fastnn.train(net, NUMBERS, TARGET, max_iter=3, validation=0.2, seed=0)
    return net


def mlp_classifier():
    seed = np.random.RandomState(np.random.PCG64(0))
    mlp = fastnn.MLPClassifier(4, max_iter=3, class_weight={"x": 2}, random_state=seed)
    return mlp.fit(NUMBERS, LABELS).partial_fit(NUMBERS, LABELS)


def mlp_regressor():
    options = {"residual": True, "layer_norm": True, "early_stopping": True, "random_state": 0}
    mlp = fastnn.MLPRegressor("poisson", (4, 4), solver="sgd", max_iter=3, **options)
    return mlp.fit(NUMBERS, TARGET**2)


def tabular(model, y):
    """With tiny networks, so that the file stays small."""
    stages = tuple(replace(stage, hidden=(3, 2)) for stage in model.recipe.stages[:2])
    model.recipe = replace(model.recipe, stages=stages, n_trained_folds=2, n_quantiles=3, n_cuts=1)
    model.fit(TABLE, y)
    del model.recipe
    return model


def write(name, model, X, method):
    path, X = Path(__file__).parent / f"v{VERSION}-{name}", X[:N_RECORDED]
    record = {
        "X": X.to_dict("list"),
        "method": method,
        "outputs": getattr(model, method)(X).tolist(),
    }
    path.with_suffix(".json").write_text(json.dumps(record) + "\n")
    path.with_suffix(".pickle").write_bytes(pickle.dumps(model))
    if not isinstance(model, fastnn.Predictor):
        fastnn.save(model, path.with_suffix(".safetensors"))


if __name__ == "__main__":
    write("network", network(), NUMBERS, "predict")
    write("mlp-classifier", mlp_classifier(), NUMBERS, "predict_proba")
    write("mlp-regressor", mlp_regressor(), NUMBERS, "predict")
    write("predictor", fastnn.Predictor(mlp_classifier()), NUMBERS, "predict_proba")
    classifier = fastnn.TabularClassifier(random_state=0)
    write("tabular-classifier", tabular(classifier, LABELS), TABLE, "predict_proba")
    regressor = fastnn.TabularRegressor(quantiles=[0.2, 0.8], random_state=0)
    write("tabular-regressor", tabular(regressor, TARGET), TABLE, "predict")
