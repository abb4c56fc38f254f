"""The real tables in the folder that FASTNN_DATA names. Its README credits their authors."""

import os
import sys
from pathlib import Path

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
    file, options, target, classifies = TABLES[name]
    frame = pd.read_csv(data_folder() / "tables" / file, **options).rename(columns=str)
    y = frame.pop(frame.columns[target] if isinstance(target, int) else target)
    return frame, y.to_numpy(), classifies


def load_scaled(name):
    """The table as people prepare it for an MLP: one-hot, filled in and standardised."""
    frame, y, classifies = load_table(name)
    frame = pd.get_dummies(frame).astype(float)
    X = ((frame - frame.mean()) / frame.std()).fillna(0).to_numpy().copy()
    return X, y if classifies else (y - y.mean()) / y.std(), classifies
