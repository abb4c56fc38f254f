"""The tabular estimators against CatBoost and LightGBM, or against parts of themselves.

race      loss, fit time and prediction time on the tables of more-tables/ (the default)
large     time and memory on 300,000 rows (the default too), or as many as --rows says
ablation  what each part of the recipe is worth, on validation rows of all the tables
"""

import argparse
import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import fastnn
from benches.harness import (
    CORES,
    figure,
    own_process,
    peak_megabytes,
    publish,
    seconds_per_call,
    table,
    timed,
)
from benches.tables import TABLES, load_table, more_table_names, orders
from fastnn.estimators.tabular.recipe import Recipe

BULK_ROWS = 20_000
ABLATION_ROWS = 9000
RECIPE = replace(Recipe(), n_trained_folds=2, student=None)  # for half the time
WIDE, DEEP, BRIEF, SPARSE, SMOOTH = RECIPE.stages


def in_all_stages(**changes):
    return {"stages": tuple(replace(stage, **changes) for stage in RECIPE.stages)}


WITHOUT = {
    "knots at quantiles": {"n_quantiles": 1},
    "knots where one column moves the target": {"n_cuts": 0},
    "steps that a tree finds": {"n_leaves": 0},
    "taller ramps in long tails": {"tail_scale": 0},
    "the deep network": {"stages": (WIDE, BRIEF, SPARSE, SMOOTH)},
    "the brief network": {"stages": (WIDE, DEEP, SPARSE, SMOOTH)},
    "the sparse network": {"stages": (WIDE, DEEP, BRIEF, SMOOTH)},
    "the smooth network": {"stages": (WIDE, DEEP, BRIEF, SPARSE)},
    "scaling inputs by the wide network": in_all_stages(guided=False),
    "weight decay": in_all_stages(weight_decay=0),
    "early label smoothing": {"label_smoothing": 0},
    "the blend": {"calibrates": False},
    "nothing, and distilled": {"student": Recipe().student},
}


def ours(classifies, seed=0, **options):
    kind = fastnn.TabularClassifier if classifies else fastnn.TabularRegressor
    return kind(random_state=seed, **options)


def text_columns(X):
    return list(X.select_dtypes(exclude=["number", "bool"]))


def catboost(X, classifies):
    from catboost import CatBoostClassifier, CatBoostRegressor

    options = {"cat_features": text_columns(X), "verbose": 0, "allow_writing_files": False}
    return (CatBoostClassifier if classifies else CatBoostRegressor)(**options)


def as_catboost_needs(X):
    return X.assign(**{name: X[name].astype(object).fillna("missing") for name in text_columns(X)})


def loss_of(model, classifies, X, y):
    if classifies:
        return log_loss(y, model.predict_proba(X), labels=model.classes_)
    return root_mean_squared_error(y, model.predict(X))


def split(name):
    X, y, classifies = load_table(name)
    return classifies, train_test_split(X, y, test_size=0.3, random_state=0)


def geometric_mean(ratios):
    return np.exp(np.log(ratios).mean(axis=0))


def measure(model, classifies, X, X_test, y, y_test, as_row):
    """The loss, seconds to fit, and microseconds for a row in bulk and for a row alone."""
    seconds = timed(model.fit, X, y)[0]
    predict = model.predict_proba if classifies else model.predict
    bulk = pd.concat([X_test] * (BULK_ROWS // len(X_test) + 1), ignore_index=True)[:BULK_ROWS]
    row = as_row(X_test[:1].to_dict("records")[0])
    return [
        loss_of(model, classifies, X_test, y_test),
        seconds,
        1e6 * seconds_per_call(lambda: predict(bulk), 0.1) / BULK_ROWS,
        1e6 * seconds_per_call(lambda: predict(row), 0.05),
    ]


def race(names, effort):
    rows, ratios = [], []
    for name in names:
        classifies, (X, X_test, *targets) = split(name)
        mine = measure(ours(classifies, effort=effort), classifies, X, X_test, *targets, dict)
        X, X_test = as_catboost_needs(X), as_catboost_needs(X_test)
        peer = catboost(X, classifies)
        theirs = measure(peer, classifies, X, X_test, *targets, lambda row: list(row.values()))
        ratios.append(np.divide(mine, theirs))
        cells = zip(mine, ratios[-1], strict=True)
        rows.append([name, *(f"{figure(value)} ({ratio:.2f})" for value, ratio in cells)])
    summaries = {
        "geometric mean": geometric_mean(ratios),
        "median": np.median(ratios, axis=0),
        "worst": np.max(ratios, axis=0),
    }
    rows += [[name, *(f"**{x:.3f}**" for x in values)] for name, values in summaries.items()]
    header = ["Table", "Loss", "Seconds to fit", "µs a row, in bulk", "µs for one row"]
    publish("catboost", table(header, rows), "tables.md")


def fit_large(name, n_rows):
    """In a process of its own, so that the peak of memory is this fit's."""
    from lightgbm import LGBMRegressor

    (X, y), (X_test, y_test) = orders(n_rows), orders(20_000, seed=1)
    model = ours(False) if name == "fastnn" else LGBMRegressor(verbose=-1)
    if name == "LightGBM":
        X, X_test = (f.astype(dict.fromkeys(text_columns(f), "category")) for f in (X, X_test))
    megabytes, (seconds, _) = peak_megabytes(timed, model.fit, X, y)
    return [loss_of(model, False, X_test, y_test), seconds, megabytes]


def large(n_rows):
    rows = []
    for name in ("fastnn", "LightGBM"):
        with own_process(len(CORES)) as call:
            rows.append([name, f"{n_rows:,}", *map(figure, call(fit_large, name, n_rows))])
    header = ["Model", "Rows", "RMSE", "Seconds to fit", "Peak MB beyond the frame"]
    publish("large", table(header, rows), "tables.md")


def ablation(names, n_seeds):
    """On the training rows alone. The test rows play no part."""
    parts = []
    for name in names:
        classifies, (X, _, y, _) = split(name)
        n_rows = min(int(0.72 * len(X)), ABLATION_ROWS)
        fitted, held = slice(n_rows), slice(n_rows, n_rows + ABLATION_ROWS)
        parts.append((classifies, X[fitted], y[fitted], X[held], y[held]))

    def result(recipe, seed, classifies, X, y, X_held, y_held):
        model, started = ours(classifies, seed), time.process_time()
        model.recipe = recipe
        model.fit(X, y)
        seconds = time.process_time() - started
        return loss_of(model, classifies, X_held, y_held), seconds

    def results(recipe):
        """(n_tables, 2): the loss and the processor time, over the seeds."""
        return geometric_mean([[result(recipe, s, *p) for p in parts] for s in range(n_seeds)])

    whole, rows = results(RECIPE), []
    for name, changes in WITHOUT.items():
        losses, times = (results(replace(RECIPE, **changes)) / whole).T
        summary = geometric_mean(losses), np.median(losses), geometric_mean(times)
        worst = f"{losses.max():.2f} ({names[losses.argmax()]})"
        rows.append([name, *(f"{ratio:.3f}" for ratio in summary), worst])
    header = ["Without", "Loss: geometric mean", "Median", "Fit time", "Where it hurts most"]
    publish("ablation", table(header, rows), "tables.md")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=["race", "large", "ablation"])
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--effort", type=float, default=1)
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "the columns .* are left out")
    if options.part in (None, "race"):
        race(options.tables or more_table_names(), options.effort)
    if options.part in (None, "large"):
        large(options.rows)
    if options.part == "ablation":
        ablation(options.tables or [*more_table_names(), *TABLES], options.seeds)
