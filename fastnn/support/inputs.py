"""Checks data where it enters. Arrays that the backends can read as they lie are never copied."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastnn.backends.interface import Dataset
from fastnn.spec.architecture import Architecture
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import READABLE, Array, DType, Rows, TableLike, row_tiles
from fastnn.support.options import check_number

LARGEST = {np.dtype(kind): float(np.finfo(kind).max) for kind in (np.float32, np.float64)}


def is_sparse(X: TableLike) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def is_lazy(X: TableLike) -> bool:
    return "dask.array" in sys.modules and isinstance(X, sys.modules["dask.array"].Array)


def as_numbers(name: str, values: TableLike) -> Array:
    if type(values) is np.ndarray and values.dtype in READABLE and values.flags.aligned:
        return values.view()  # whoever holds the array can change its shape, but not the view's
    if values is None:
        raise ValueError(f"{name} must be an array of numbers, got None")
    if isinstance(values, np.ndarray) and hasattr(values, "mask") and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values: fill them or drop their rows")
    try:
        if hasattr(values, "iloc"):  # much quicker than numpy's own way into pandas
            values = values.to_numpy()
        array = values.toarray() if is_sparse(values) else np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its values are of type {array.dtype}")
        if array.dtype in READABLE and array.flags.aligned:
            return array.view()
        with np.errstate(over="ignore"):
            return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"{name} must be a rectangular array of real numbers, none missing: {error}"
        ) from error


def check_shape(X: Rows, n_in: int) -> None:
    if X.ndim != 2:
        hint = ": X[None, :] is one row, X[:, None] is one column" if X.ndim == 1 else ""
        raise ValueError(f"X must be 2-D with a row for each sample, got shape {X.shape}{hint}")
    if X.shape[1] != n_in:
        raise ValueError(
            f"X has {X.shape[1]} features (shape {X.shape}), but the network has {n_in} inputs"
        )
    if X.shape[0] == 0:
        raise ValueError("X is empty: it has 0 rows")


def as_rows(X: TableLike, n_in: int, dtype: DType) -> Rows:
    """Check all but the finiteness of dense values, which a pass can see for less."""
    if not is_sparse(X):
        X = as_numbers("X", X)
        check_shape(X, n_in)
        return X
    check_shape(X, n_in)
    X = X.tocsr()
    values = as_numbers("X", X.data)
    check_finite("X", values, dtype, locate=False)
    # The kernels trust these indices, so they get copies that nobody else can change.
    starts, columns = np.array(X.indptr), np.array(X.indices)
    if (np.diff(starts) < 0).any():
        raise ValueError("X is a corrupt sparse matrix: its indptr decreases")
    rows = type(X)((values.astype(dtype, copy=False), columns, starts), shape=X.shape)
    rows.check_format(full_check=True)
    return rows


def _tiles(values: Array) -> Iterator[slice]:
    return row_tiles(len(values), values.size // max(len(values), 1))


def _refuse_values(name: str, values: Array, dtype: DType, locate: bool) -> None:
    for rows in _tiles(values):
        for position in np.argwhere(~(np.abs(values[rows], dtype=np.float64) <= LARGEST[dtype])):
            value = float(values[rows][tuple(position)])
            if math.isfinite(value):
                flaw = f"a value too large for {dtype} ({value:g})"
            else:
                flaw = "NaN" if math.isnan(value) else "infinity"
            place = f" in row {rows.start + position[0]}" if locate else ""
            if locate and values.ndim == 2:
                place += f", column {position[1]}"
            raise ValueError(f"{name} contains {flaw}{place}")


def value_range(name: str, values: Array, dtype: DType, locate: bool = True) -> tuple[float, float]:
    """The least and the greatest value, all of which must be finite in `dtype`."""
    lowest, highest = math.inf, -math.inf
    along_memory = values.T if values.flags.f_contiguous else values
    for rows in _tiles(along_memory):
        tile = along_memory[rows]
        low, high = float(np.minimum.reduce(tile, None)), float(np.maximum.reduce(tile, None))
        if not -LARGEST[dtype] <= low <= high <= LARGEST[dtype]:
            _refuse_values(name, values, dtype, locate)
        lowest, highest = min(lowest, low), max(highest, high)
    return lowest, highest


def check_finite(name: str, values: Rows, dtype: DType, locate: bool = True) -> None:
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        value_range(name, values, dtype, locate)


def _check_labels(labels: Array, n_classes: int, dtype: DType) -> None:
    low, high = value_range("Y", labels, dtype)
    if low < 0 or high >= n_classes:
        raise ValueError(
            f"Y has the class index {low if low < 0 else high:g}, which is out of range: labels "
            f"for {n_classes} outputs run from 0 to {n_classes - 1}"
        )
    if labels.dtype.kind == "f":
        for rows in row_tiles(len(labels), 1):
            if (labels[rows] != np.floor(labels[rows])).any():
                raise ValueError("Y is a vector of class indices, but not all are whole numbers")


def _as_targets(
    Y: Any, n_rows: int, architecture: Architecture, dtype: DType
) -> tuple[Array, bool]:
    targets, n_out, loss = as_numbers("Y", Y), architecture.sizes[-1], LOSSES[architecture.loss]
    if targets.ndim not in (1, 2) or len(targets) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but Y has shape {targets.shape}")
    one_column = targets.size == n_rows
    if one_column and n_out > 1 and loss.classifies:
        labels = targets.reshape(n_rows)
        _check_labels(labels, n_out, dtype)
        return labels, True
    if targets.size != n_rows * n_out and not (one_column and architecture.quantiles):
        raise ValueError(
            f"Y has shape {targets.shape}, but {n_out} outputs need shape {(n_rows, n_out)}"
        )
    low, high = value_range("Y", targets, dtype)
    if low < loss.lowest_target or high > loss.highest_target:
        raise ValueError(
            f"Y runs from {low:g} to {high:g}, out of range for {architecture.loss}, whose targets "
            f"lie between {loss.lowest_target:g} and {loss.highest_target:g}"
        )
    if one_column and n_out > 1:
        targets = np.broadcast_to(targets.reshape(n_rows, 1), (n_rows, n_out))
    return targets, False


def as_weights(sample_weight: TableLike, n_rows: int, dtype: DType) -> Array:
    weights = as_numbers("sample_weight", sample_weight)
    if weights.ndim == 0:
        weights = np.broadcast_to(weights, n_rows)
    if weights.shape != (n_rows,):
        raise ValueError(f"X has {n_rows} rows, but sample_weight has shape {weights.shape}")
    if value_range("sample_weight", weights, dtype)[0] < 0:
        raise ValueError("sample_weight has a negative value")
    return weights


def check_total_weight(total: float) -> float:
    if total == 0:
        raise ValueError("sample_weight is zero for every row: at least one must be non-zero")
    return total


def as_dataset(
    architecture: Architecture,
    dtype: DType,
    X: TableLike,
    Y: TableLike,
    sample_weight: TableLike = None,
    label_smoothing: float = 0.0,
) -> Dataset:
    """Check everything but the finiteness of X, and that the weights' total is positive."""
    X = as_rows(X, architecture.sizes[0], dtype)
    n_rows = X.shape[0]
    targets, labelled = _as_targets(Y, n_rows, architecture, dtype)
    weights = None if sample_weight is None else as_weights(sample_weight, n_rows, dtype)
    total = n_rows if weights is None else float(weights.sum(dtype=np.float64))
    label_smoothing = check_number("label_smoothing", label_smoothing, "[0, 1)")
    if label_smoothing and not LOSSES[architecture.loss].classifies:
        raise ValueError(f"label_smoothing needs a cross-entropy loss, not {architecture.loss}")
    return Dataset(X, targets, labelled, weights, total, label_smoothing)
