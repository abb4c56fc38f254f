"""scikit-learn's MLP, with its stopping tests and its shuffle off."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

from benches.workloads import RATES


def prepare(w):
    if w.task not in ("gd", "adam", "predict") or not w.is_plain:
        return None
    if w.loss in ("absolute_error", "huber", "quantile"):
        return None
    warnings.simplefilter("ignore", ConvergenceWarning)
    X, Y = w.data()
    classifies = "cross_entropy" in w.loss
    model = MLPClassifier() if classifies else MLPRegressor(loss=w.loss)
    model.set_params(
        hidden_layer_sizes=w.sizes[1:-1],
        activation={"sigmoid": "logistic"}.get(w.activation, w.activation),
        solver="sgd" if w.task == "gd" else "adam",
        learning_rate_init=RATES.get(w.task, 1e-3),
        momentum=0,
        alpha=0,
        max_iter=1,
        shuffle=False,
        n_iter_no_change=np.inf,
        warm_start=True,
    )
    y = Y[:, 0] if Y.shape[1] == 1 else Y
    if w.loss == "cross_entropy":
        y = Y.argmax(axis=1)
        if w.task == "predict":
            y = np.arange(Y.shape[1])
        if len(set(y)) < max(Y.shape[1], 3):
            return None  # it would build another output layer
    if len(y) * X.shape[1] > 1e8:
        return None  # a row of each class, to set it up, would not fit
    model.fit(np.resize(X, (len(y), X.shape[1])), y)
    model.coefs_, model.intercepts_ = map(list, zip(*w.layers(), strict=True))
    model.set_params(max_iter=w.epochs, batch_size=w.batch)
    if w.task == "predict":
        return lambda: model.predict_proba(X) if classifies else model.predict(X)
    return lambda: model.fit(X, y).coefs_[-1]
