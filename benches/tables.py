"""The real tables in the folder that FASTNN_DATA names. Its README credits their authors."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

HEADLESS = {"header": None, "skipinitialspace": True, "na_values": "?"}
TABLES = {  # file, how to read it, the target, and whether that is a class
    "adult": ("adult.data", HEADLESS, -1, True),
    "letter": ("letter-recognition.data", HEADLESS, 0, True),
    "magic": ("magic04.data", HEADLESS, -1, True),
    "spambase": ("spambase.data", HEADLESS, -1, True),
    "pendigits": ("pendigits.tra", HEADLESS, -1, True),
    "housing": ("housing.csv", {}, "median_house_value", False),
    "hour": ("hour.csv", {"usecols": [*range(2, 14), 16]}, "cnt", False),
    "wine": ("winequality-white.csv", {"sep": ";"}, "quality", False),
    "concrete": ("concrete.csv", {}, "strength", False),
    "abalone": ("abalone.data", HEADLESS, -1, False),
}


def data_folder():
    if "FASTNN_DATA" not in os.environ:
        sys.exit("Skipped: set FASTNN_DATA to the folder that holds digits/ and tables/.")
    return Path(os.environ["FASTNN_DATA"])


def load_table(name):
    """The raw frame, the target, and whether that is a class."""
    if name not in TABLES:
        return _load_listed(name)
    file, options, target, classifies = TABLES[name]
    frame = pd.read_csv(data_folder() / "tables" / file, **options).rename(columns=str)
    y = frame.pop(frame.columns[target] if isinstance(target, int) else target)
    return frame, y.to_numpy(), classifies


def more_table_names():
    """Those that more-tables/index.csv lists, with their targets and their credits."""
    index = pd.read_csv(data_folder() / "more-tables" / "index.csv")
    return [file.removesuffix(".csv.gz") for file in index["file"]]


def _load_listed(name):
    folder = data_folder() / "more-tables"
    entry = pd.read_csv(folder / "index.csv", index_col="file").fillna("").loc[f"{name}.csv.gz"]
    frame = pd.read_csv(folder / entry.name)
    y = frame.pop(entry["target"]).to_numpy()
    leaks = [column for column in entry["drop"].split(";") if column]
    return frame.drop(columns=leaks), y, entry["task"] != "regression"


def orders(n_rows, seed=0):
    """A made-up frame of 8 numbers and 4 categories, and a noisy target."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(8, n_rows))
    frame = pd.DataFrame({f"x{number}": values for number, values in enumerate(x)})
    frame["x7"] = frame["x7"].mask(rng.random(n_rows) < 0.1)
    y = x[0] * x[1] + np.sin(2 * x[2]) + np.abs(x[3]) + (x[4] > 0.5) + rng.normal(0, 0.5, n_rows)
    for n_values in (3, 12, 50, 1000):
        codes = rng.integers(n_values, size=n_rows)
        frame[f"c{n_values}"] = np.array([f"kind {code}" for code in range(n_values)])[codes]
        y += np.random.default_rng(n_values).normal(0, 0.5, n_values)[codes]
    return frame, y


def load_scaled(name):
    """The table as people prepare it for an MLP: one-hot, filled in and standardised."""
    frame, y, classifies = load_table(name)
    frame = pd.get_dummies(frame).astype(float)
    X = ((frame - frame.mean()) / frame.std()).fillna(0).to_numpy().copy()
    return X, y if classifies else (y - y.mean()) / y.std(), classifies
