"""The MLP estimators against scikit-learn's: whole fits, single rows and sparse input."""

import statistics
import warnings
from functools import partial

import numpy as np
import scipy.sparse
from sklearn import neural_network

import fastnn
from benches.harness import figure, processes_for, publish, seconds_per_call, table, timed
from benches.tables import TABLES, load_scaled

LIBRARIES = {"scikit-learn": neural_network, "fastnn": fastnn}


def estimator(library, classifies=True, **options):
    warnings.simplefilter("ignore")
    module = LIBRARIES[library]
    return (module.MLPClassifier if classifies else module.MLPRegressor)(random_state=0, **options)


def whole_fit(library, name, dtype):
    X, y, classifies = load_scaled(name)
    X, y = X.astype(dtype), y if classifies else y.astype(dtype)
    estimator(library, classifies, max_iter=1).fit(X[:500], y[:500])
    return timed(estimator(library, classifies).fit, X, y)[0]


def small_call(library, name, method, n_rows, snapshot=False):
    X, y, classifies = load_scaled(name)
    options = {"classes": np.unique(y)} if classifies else {}
    mlp = estimator(library, classifies).partial_fit(X, y, **options)
    if snapshot and library == "fastnn":
        mlp = fastnn.Predictor(mlp)
    arguments = (X[:n_rows], y[:n_rows]) if method == "partial_fit" else (X[:n_rows],)
    return seconds_per_call(lambda: getattr(mlp, method)(*arguments))


def sparse_call(library, method):
    rng, n_rows = np.random.default_rng(0), 20_000
    places = np.arange(n_rows).repeat(10), rng.integers(100_000, size=10 * n_rows)
    X = scipy.sparse.csr_array((rng.random(10 * n_rows), places), (n_rows, 100_000))
    y, mlp = rng.integers(2, size=n_rows), estimator(library, max_iter=1)
    if method == "fit":
        return timed(mlp.fit, X, y)[0]
    mlp.fit(X[:200], y[:200])
    return seconds_per_call(lambda: mlp.predict_proba(X))


def race(processes, function, *args):
    """Each library's time on its better number of cores, and their ratio."""
    theirs, ours = (
        min(call(function, library, *args) for call in processes.values()) for library in LIBRARIES
    )
    return theirs, ours, theirs / ours


def fits(race):
    results = {name: [race(whole_fit, name, d) for d in ("float32", "float64")] for name in TABLES}
    rows = [
        [name, *(f"{figure(ours)} s ({ratio:.1f}x)" for _, ours, ratio in pair)]
        for name, pair in results.items()
    ]
    ratios = [[pair[i][2] for pair in results.values()] for i in (0, 1)]
    for name, centre in {
        "geometric mean": statistics.geometric_mean,
        "median": statistics.median,
    }.items():
        rows.append([name, *(f"**{centre(column):.1f}x**" for column in ratios)])
    publish("fits", table(["Default `fit`", "float32", "float64"], rows))


def calls(race):
    results = {
        "`predict_proba`, 1 row": race(small_call, "pendigits", "predict_proba", 1),
        "the same, through a `Predictor`": race(small_call, "pendigits", "predict_proba", 1, True),
        "`partial_fit`, 32 rows, classifier": race(small_call, "pendigits", "partial_fit", 32),
        "`partial_fit`, 32 rows, regressor": race(small_call, "housing", "partial_fit", 32),
        "`fit`, one epoch, sparse": race(sparse_call, "fit"),
        "`predict_proba`, sparse": race(sparse_call, "predict_proba"),
    }
    rows = [
        [name, figure(1e6 * theirs), figure(1e6 * ours), f"**{ratio:.1f}x**"]
        for name, (theirs, ours, ratio) in results.items()
    ]
    publish("calls", table(["µs a call", *LIBRARIES, "Ratio"], rows))


if __name__ == "__main__":
    with processes_for(["estimators"]) as processes:
        for part in (calls, fits):
            part(partial(race, processes))
