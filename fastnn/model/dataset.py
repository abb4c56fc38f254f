"""Checks inputs, targets and weights against a network, and puts them together."""

import math
from collections.abc import Iterable
from numbers import Integral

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


def _target_range(targets: Array, weights: Array | None, dtype: DType) -> tuple[float, float]:
    """Of the targets that have any weight. The others may hold anything, such as NaN."""
    if weights is None or weights.all():
        return value_range("Y", targets, dtype)
    table, weights = targets.reshape(len(targets), -1), weights.reshape(len(targets), -1)
    lowest, highest = math.inf, -math.inf
    for rows in row_tiles(len(table), weights.shape[1] + table.shape[1]):
        counted = weights[rows] > 0
        if counted.shape[1] > table.shape[1]:  # one target for several quantiles
            counted = weights[rows].max(axis=1, keepdims=True) > 0
        tile = np.where(counted, table[rows], 0)  # which every loss accepts
        low, high = value_range("Y", tile, dtype, first_row=rows.start)
        lowest, highest = min(lowest, low), max(highest, high)
    return lowest, highest


def _as_targets(
    targets: Array, weights: Array | None, architecture: Architecture, dtype: DType
) -> tuple[Array, bool]:
    """The targets for the network's own loss, and whether they are class indices."""
    n_rows, n_out, loss = len(targets), architecture.sizes[-1], LOSSES[architecture.loss]
    one_column = targets.size == n_rows
    if one_column and n_out > 1 and loss.classifies:
        labels = targets.reshape(n_rows)
        if weights is not None and not weights.all():
            labels = np.where(weights.reshape(n_rows, -1).any(axis=1), labels, 0)
        _check_labels(labels, n_out, dtype)
        return labels, True
    if targets.size != n_rows * n_out and not (one_column and architecture.quantiles):
        raise ValueError(
            f"Y has shape {targets.shape}, but {n_out} outputs need shape {(n_rows, n_out)}"
        )
    low, high = _target_range(targets, weights, dtype)
    if low < loss.lowest_target or high > loss.highest_target:
        raise ValueError(
            f"Y runs from {low:g} to {high:g}, out of range for {architecture.loss}, whose targets "
            f"lie between {loss.lowest_target:g} and {loss.highest_target:g}"
        )
    if one_column and n_out > 1:
        targets = np.broadcast_to(targets.reshape(n_rows, 1), (n_rows, n_out))
    return targets, False


def total_weight(weights: Array | None, n_rows: int) -> float:
    """With a weight for each output, a row counts with their mean."""
    if weights is None:
        return n_rows
    with np.errstate(over="ignore"):
        total = float(weights.sum(dtype=np.float64))
    return total / weights.shape[1] if weights.ndim == 2 else total


def as_dataset(
    architecture: Architecture,
    dtype: DType,
    X: TableLike,
    Y: TableLike,
    sample_weight: TableLike = None,
    label_smoothing: float = 0.0,
    own_loss: bool = False,
) -> Dataset:
    """Check everything but the finiteness of X, and that the weights' total is positive.

    Under the user's own loss, Y may have any width and any values.
    """
    X = as_rows(X, architecture.sizes[0], dtype)
    n_rows, n_out = X.shape[0], architecture.sizes[-1]
    loss = "a function" if own_loss else architecture.loss
    targets, labelled = as_numbers("Y", Y), False
    if targets.ndim not in (1, 2) or len(targets) != n_rows or not targets.size:
        raise ValueError(f"X has {n_rows} rows, but Y has shape {targets.shape}")
    weights = None if sample_weight is None else as_weights(sample_weight, n_rows, n_out=n_out)
    if weights is not None and weights.ndim == 2 and (own_loss or loss == "cross_entropy"):
        raise ValueError(
            f"with {loss} as the loss, the outputs have no losses of their own, so sample_weight "
            f"must have shape {(n_rows,)}, not {weights.shape}"
        )
    if not own_loss:
        targets, labelled = _as_targets(targets, weights, architecture, dtype)
    label_smoothing = check_number("label_smoothing", label_smoothing, "[0, 1)")
    if label_smoothing and (own_loss or not LOSSES[loss].classifies):
        raise ValueError(f"label_smoothing needs a cross-entropy loss, not {loss}")
    return Dataset(X, targets, labelled, weights, total_weight(weights, n_rows), label_smoothing)


def frozen_layers(architecture: Architecture, frozen: Iterable[int] | None) -> frozenset[int]:
    """Numbers of dense layers, as in `net.weights`. Negative ones count from the end."""
    n_layers = len(architecture.sizes) - 1
    given = [] if frozen is None else list(frozen) if isinstance(frozen, Iterable) else [frozen]
    for number in given:
        whole = isinstance(number, Integral) and not isinstance(number, bool)
        if not (whole and -n_layers <= number < n_layers):
            raise ValueError(
                f"frozen must list layer numbers from 0 to {n_layers - 1}, got {number!r}"
            )
    numbers = frozenset(int(number) % n_layers for number in given)
    if len(numbers) == n_layers:
        raise ValueError(f"frozen lists all {n_layers} layers, which leaves nothing to train")
    return numbers
