"""The tabular estimators against CatBoost, or with --ablation against parts of themselves."""

import argparse
from dataclasses import replace

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import fastnn
from benches.harness import figure, publish, table, timed
from benches.tables import TABLES, load_table
from fastnn.estimators.tabular.recipe import Recipe

RECIPE = Recipe()
WIDE, DEEP, SPARSE = RECIPE.stages
WITHOUT = {
    "ramps (the scaled value alone)": {"n_quantiles": 1, "n_cuts": 0},
    "knots where the target jumps": {"n_cuts": 0},
    "the deep and the sparse network": {"stages": (replace(WIDE, share=1),)},
    "the sparse network": {"stages": (WIDE, replace(DEEP, share=0.45))},
    "scaling inputs by relevance": {"reweights_inputs": False},
    "dropout": {"stages": tuple(replace(stage, dropout=0) for stage in RECIPE.stages)},
    "weight decay": {"weight_decay": 0},
    "label smoothing": {"label_smoothing": 0},
    "blending on held-out rows": {"calibrates": False},
    "three of the four folds": {"n_trained_folds": 1},
}


def ours(classifies, recipe=RECIPE):
    model = (fastnn.TabularClassifier if classifies else fastnn.TabularRegressor)(random_state=0)
    model.recipe = recipe
    return model


def catboost(X, classifies):
    from catboost import CatBoostClassifier, CatBoostRegressor

    text = list(X.select_dtypes(exclude=["number", "bool"]))
    options = {"cat_features": text, "verbose": 0, "allow_writing_files": False}
    return (CatBoostClassifier if classifies else CatBoostRegressor)(**options)


def as_catboost_needs(X):
    text = X.select_dtypes(exclude=["number", "bool"])
    return X.assign(**{name: text[name].astype(object).fillna("missing") for name in text})


def measure(model, classifies, X, X_test, y, y_test):
    """The error rate or RMSE, the log loss, and the seconds to fit."""
    seconds = timed(model.fit, X, y)[0]
    if not classifies:
        return [root_mean_squared_error(y_test, model.predict(X_test)), np.nan, seconds]
    probabilities = model.predict_proba(X_test)
    error = np.mean(model.classes_[probabilities.argmax(axis=1)] != y_test)
    return [error, log_loss(y_test, probabilities, labels=model.classes_), seconds]


def split(name):
    X, y, classifies = load_table(name)
    return classifies, train_test_split(X, y, test_size=0.3, random_state=0)


def geometric_means(ratios):
    return np.exp(np.nanmean(np.log(ratios), axis=0))


def race():
    rows, ratios = [], []
    for name in TABLES:
        classifies, (X, X_test, *targets) = split(name)
        mine = measure(ours(classifies), classifies, X, X_test, *targets)
        X, X_test = as_catboost_needs(X), as_catboost_needs(X_test)
        theirs = measure(catboost(X, classifies), classifies, X, X_test, *targets)
        ratios.append(np.divide(mine, theirs))
        cells = zip(mine, ratios[-1], strict=True)
        rows.append([name, *(f"{figure(x)} ({r:.2f})" if x == x else "" for x, r in cells)])
    rows.append(["geometric mean", *(f"**{mean:.3f}**" for mean in geometric_means(ratios))])
    publish("catboost", table(["Table", "Error", "Log loss", "Seconds to fit"], rows), "tables.md")


def ablation():
    """On a validation quarter of the training rows. The test rows play no part."""
    folds = []
    for name in TABLES:
        classifies, (X, _, y, _) = split(name)
        folds.append((classifies, train_test_split(X, y, random_state=0)))

    def results(recipe):
        return [measure(ours(c, recipe), c, *fold) for c, fold in folds]

    whole, rows = results(RECIPE), []
    for name, changes in WITHOUT.items():
        ratios = np.divide(results(replace(RECIPE, **changes)), whole)
        worst = f"{ratios[:, 0].max():.2f} ({list(TABLES)[ratios[:, 0].argmax()]})"
        rows.append([name, *(f"{mean:.3f}" for mean in geometric_means(ratios)), worst])
    header = ["Without", "Error", "Log loss", "Fit time", "Error on the table it hurts most"]
    publish("ablation", table(header, rows), "tables.md")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ablation", action="store_true")
    ablation() if parser.parse_args().ablation else race()
