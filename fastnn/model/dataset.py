"""Checks inputs, targets and weights against a network, and puts them together."""

from typing import Any

import numpy as np

from fastnn.backends.interface import Dataset
from fastnn.spec.architecture import Architecture
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import Array, DType, TableLike, row_tiles
from fastnn.support.inputs import as_numbers, as_rows, as_weights, value_range
from fastnn.support.options import check_number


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


def total_weight(weights: Array | None, n_rows: int) -> float:
    if weights is None:
        return n_rows
    with np.errstate(over="ignore"):
        return float(weights.sum(dtype=np.float64))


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
    weights = None if sample_weight is None else as_weights(sample_weight, n_rows)
    total = total_weight(weights, n_rows)
    label_smoothing = check_number("label_smoothing", label_smoothing, "[0, 1)")
    if label_smoothing and not LOSSES[architecture.loss].classifies:
        raise ValueError(f"label_smoothing needs a cross-entropy loss, not {architecture.loss}")
    return Dataset(X, targets, labelled, weights, total, label_smoothing)
