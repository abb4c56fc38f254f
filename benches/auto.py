"""`auto` and `soap` against `adam`, on tables and functions that they were not tuned on."""

import argparse

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import fastnn
from benches import surrogates
from benches.harness import figure, publish, table
from benches.tables import data_folder

HIDDEN = (100,), (128, 64)
SEEDS = range(2)
ADAM_RATES = 0.001, 0.003, 0.01, 0.03
SOAP_EPOCHS = 20, 30, 40, 50, 60, 70, 80, 100, 120, 150, 200, 300


def unseen_tables():
    """Each as (name, X, y, classifies): one-hot and filled in, but in its own units."""
    folder = data_folder() / "more-tables"
    for entry in pd.read_csv(folder / "index.csv", keep_default_na=False).itertuples():
        frame = pd.read_csv(folder / entry.file).drop(
            columns=entry.drop.split(";") * bool(entry.drop)
        )
        y, classifies = frame.pop(entry.target).to_numpy(), entry.task != "regression"
        labels = frame.select_dtypes(exclude=["number", "bool"]).nunique()
        frame = pd.get_dummies(frame.drop(columns=labels.index[labels > 100])).astype(float)
        X = frame.fillna(frame.mean()).to_numpy()
        y = np.unique(y, return_inverse=True)[1] if classifies else y.astype(float)
        yield entry.file.partition(".")[0], X, y, classifies


def error_and_seconds(solver, hidden, seed, X, y, classifies):
    """The share of wrong classes, or the root mean squared error over the targets' deviation."""
    rows = np.ascontiguousarray(X, "float32")
    X, X_test, y_train, y_test = train_test_split(rows, y, test_size=0.3, random_state=seed)
    n_outputs, loss = (y.max() + 1, "cross_entropy") if classifies else (1, "squared_error")
    net = fastnn.Network([X.shape[1], *hidden, n_outputs], "relu", loss, seed=seed)
    seconds = fastnn.train(net, X, y_train, solver, seed=seed).seconds
    outputs = net.predict(X_test)
    if classifies:
        return np.mean(outputs.argmax(axis=1) != y_test), seconds
    return root_mean_squared_error(y_test, outputs[:, 0]) / y.std(), seconds


def summary(ratios):
    return [f"{value:.2f}" for value in (np.exp(np.log(ratios).mean()), np.median(ratios))]


def tables():
    rows = []
    for hidden in HIDDEN:
        ratios = {"scaled": [], "unscaled": []}
        for name, X, y, classifies in unseen_tables():
            scaled = scale(X), y if classifies else scale(y), classifies
            runs = [("adam", scaled), ("auto", scaled), ("auto", (X, y, classifies))]
            adam, *autos = (
                np.mean([error_and_seconds(solver, hidden, seed, *data) for seed in SEEDS], axis=0)
                for solver, data in runs
            )
            for kept, auto in zip(ratios.values(), autos, strict=True):
                kept.append(auto / adam)
            print(name, hidden, *(np.round(kept[-1], 2) for kept in ratios.values()), flush=True)
        for form, kept in ratios.items():
            errors, times = np.transpose(kept)
            widths = "-".join(map(str, hidden))
            rows.append([widths, form, *summary(errors), f"{errors.max():.2f}", *summary(times)])
    header = ["Hidden units", "`auto`'s data", "Error", "Median", "Worst", "Time", "Median"]
    publish("auto", table(header, rows), "solvers.md")


def units():
    rng = np.random.default_rng(0)
    air = rng.uniform([230, 5e4], [320, 1.05e5], (2000, 2))
    extreme = rng.uniform([1e11, 1e-3], [3e11, 5e-3], (2000, 2))
    problems = {
        "Air density from kelvin and pascals": (air, air[:, 1] / (287.05 * air[:, 0])),
        "Inputs of 1e11 and 1e-3, targets of 1e-14": (extreme, extreme[:, 1] / extreme[:, 0]),
    }
    solvers, rows = ["auto", "soap", "lbfgs", "lm"], []
    for name, (X, y) in problems.items():
        scores = []
        for solver in solvers:
            net = fastnn.Network([2, 32, 1], "tanh", seed=0)
            fastnn.train(
                net, X[:1000].astype("float32"), y[:1000].astype("float32"), solver, seed=0
            )
            scores.append(f"{r2_score(y[1000:], net.predict(X[1000:]).astype(float)):.6f}")
        rows.append([name, *scores])
    publish("units", table(["Test R²", *(f"`{s}`" for s in solvers)], rows), "solvers.md")


def surrogate_error(X, y, solver, **options):
    """The test error over the targets' deviation, and the seconds: medians over three seeds."""
    runs = []
    for seed in range(3):
        net = fastnn.Network([X.shape[1], 64, 64, 1], "tanh", seed=seed)
        seconds = fastnn.train(net, X[:4000], y[:4000], solver, seed=seed, **options).seconds
        runs.append((root_mean_squared_error(y[4000:], net.predict(X[4000:])[:, 0]), seconds))
    return tuple(np.median(runs, axis=0))


def soap():
    rows = []
    for name in surrogates.FUNCTIONS:
        X, y = (scale(part).astype("float32") for part in surrogates.draw(name, 8000))
        schedules = [fastnn.schedules.cosine(rate, 1000) for rate in ADAM_RATES]
        runs = [surrogate_error(X, y, "adam", learning_rate=s, max_iter=1000) for s in schedules]
        goal, their_seconds = min(runs)[0], min(seconds for _, seconds in runs)
        for n_epochs in SOAP_EPOCHS:
            error, seconds = surrogate_error(X, y, "soap", max_iter=n_epochs)
            if error <= goal:
                break
        share = f"{seconds / their_seconds:.2f}" if error <= goal else "not reached"
        rows.append([name, f"{goal:.1e}", figure(their_seconds), n_epochs, f"{error:.1e}", share])
    header = ["Function", "`adam`'s error", "Seconds", "`soap`'s epochs", "Error", "Time"]
    publish("soap", table(header, rows), "solvers.md")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tables, units, soap)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()
