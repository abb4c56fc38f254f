"""Checks an MLP estimator's data. Clean arrays go round scikit-learn's slow validation."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import column_or_1d
from sklearn.utils.validation import validate_data

from fastnn.estimators.conventions import without_gaps
from fastnn.support.arrays import READABLE, Array, Rows, TableLike, dense, is_clean
from fastnn.support.inputs import as_weights

FLOAT64 = np.dtype(np.float64)
# scikit-learn keeps a dtype that is in this list, and turns any other, text too, into the first.
KEPT_DTYPES = [FLOAT64, *sorted(READABLE - {FLOAT64}, key=str)]
MAX_QUICK_SIZE = 100_000  # larger inputs are left to scikit-learn, which makes no mask of them


class Part(NamedTuple):
    """The training rows or the validation rows, as `train` takes them."""

    X: Rows  # (n_rows, n_features)
    Y: Array  # (n_rows,) or (n_rows, n_outputs)
    weights: Array | None  # (n_rows,)

    def take(self, rows: Array) -> "Part":
        return Part(
            self.X[rows], self.Y[rows], None if self.weights is None else self.weights[rows]
        )


def if_clean(X: TableLike, n_features: int, names: Array | None) -> Array | None:
    """X as an array, if scikit-learn's validation would object at most to its values."""
    if type(X) is not np.ndarray or names is not None:
        if names is None:
            expected = type(X) is list
        else:
            expected = hasattr(X, "columns") and list(X.columns) == names.tolist()
        if not expected:
            return None
        X = X.to_numpy() if hasattr(X, "to_numpy") else np.asarray(X)
    return X if is_clean(X, n_features) else None


def validated_rows(mlp: Any, X: TableLike) -> Rows:
    _refuse_masked(X)
    return validate_data(mlp, X, accept_sparse="csr", dtype=KEPT_DTYPES, reset=False)


def checked_data(
    mlp: Any, X: TableLike, y: TableLike, weights: TableLike, reset: bool
) -> tuple[Rows, Array, Array | None]:
    """X (n_rows, n_features), y (n_rows,) or (n_rows, n_outputs), and float64 weights (n_rows,)."""
    rows = None if reset else mlp._if_clean(X)
    y = without_gaps("y", y)
    if rows is not None and is_plain(y, len(rows)) and _surely_finite(rows, y):
        X = rows
    else:
        _refuse_masked(X)
        X, y = validate_data(
            mlp, X, y, accept_sparse="csr", dtype=KEPT_DTYPES, multi_output=True, reset=reset
        )
        y = dense(y)
    if y.ndim == 2 and y.shape[1] == 1:
        y = column_or_1d(y, warn=True)
    if isinstance(X, np.ndarray) and X.flags.f_contiguous and X.shape[0] > X.shape[1] > 1:
        X = np.ascontiguousarray(X)  # as a frame's values lie, a shuffled row is scattered
    return X, y, checked_weights(weights, X.shape[0])


def checked_weights(weights: TableLike, n_rows: int) -> Array | None:
    if weights is None:
        return None
    if np.asarray(weights).dtype.kind == "U":  # scikit-learn reads numbers in text
        weights = np.asarray(weights, FLOAT64)
    return as_weights(weights, n_rows).astype(FLOAT64, copy=False)


def _refuse_masked(X: TableLike) -> None:
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("X has masked values: fill them or drop their rows")


def is_plain(y: TableLike, n_rows: int) -> bool:
    if type(y) is not np.ndarray:
        return False
    return y.dtype.kind in "biufU" and y.ndim in (1, 2) and len(y) == n_rows


def _surely_finite(X: Array, y: Array) -> bool:
    if X.size >= MAX_QUICK_SIZE or not np.isfinite(X).all():
        return False
    return y.dtype.kind != "f" or bool(np.isfinite(y).all())
