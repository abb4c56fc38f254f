"""The location and the spread of each input and each target, without a copy of the data."""

from typing import NamedTuple

import numpy as np

from fastnn.backends.interface import Dataset
from fastnn.support.arrays import Array, Rows, row_tiles


class Ranges(NamedTuple):
    """Each (n_columns,), in float64. A column with no value of any weight has low > high."""

    low: Array
    high: Array

    def merged(self, other: "Ranges") -> "Ranges":
        return Ranges(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


class Moments(NamedTuple):
    """Each (n_columns,), in float64, and NaN for a column with no value of any weight."""

    mean: Array
    deviation: Array


def row_weights(data: Dataset) -> Array:
    """(n_rows,), in float64. With a weight for each output, a row has their mean."""
    if data.weights is None:
        return np.ones(len(data.Y))
    weights: Array = data.weights.reshape(len(data.Y), -1).mean(axis=1, dtype=np.float64)
    return weights


def target_weights(data: Dataset) -> Array:
    """(n_rows,), or (n_rows, n_out) with a weight for each output."""
    return np.ones(len(data.Y)) if data.weights is None else data.weights


def target_table(data: Dataset) -> Array:
    """Y as (n_rows, n_columns)."""
    return data.Y.reshape(len(data.Y), -1)


def ranges(table: Rows, weights: Array | None) -> Ranges:
    """Over the values whose weight is positive. `weights` is (n_rows,) or (n_rows, any)."""
    n_rows, n_columns = table.shape
    is_dense = isinstance(table, np.ndarray)
    total = Ranges(np.full(n_columns, np.inf), np.full(n_columns, -np.inf))
    # A sparse tile has at least as many entries as columns, since each costs a pass over those.
    row_size = n_columns if is_dense else table.nnz // n_rows + 1
    for rows in row_tiles(n_rows, row_size, 1 if is_dense else n_columns // row_size):
        tile = table[rows]
        if weights is not None:
            counted = weights[rows].reshape(tile.shape[0], -1) > 0
            if is_dense and counted.shape == tile.shape:
                tile = np.where(counted, tile, np.nan)
            else:
                tile = tile[counted.any(axis=1)]
        if tile.shape[0]:
            low, high = _dense_extremes(tile) if is_dense else _sparse_extremes(tile)
            np.fmin(total.low, low, out=total.low)  # fmin and fmax pass over NaN
            np.fmax(total.high, high, out=total.high)
    return total


def _dense_extremes(tile: Array) -> tuple[Array, Array]:
    return np.fmin.reduce(tile, axis=0), np.fmax.reduce(tile, axis=0)


def _sparse_extremes(tile: Rows) -> tuple[Array, Array]:
    columns = tile.tocsc()
    return columns.min(axis=0).toarray().ravel(), columns.max(axis=0).toarray().ravel()


def moments(table: Rows, weights: Array) -> Moments:
    """Of a table small enough to copy. `weights` is (n_rows,), or shaped as a dense table."""
    with np.errstate(all="ignore"):
        shares = weights / weights.sum(axis=0, dtype=np.float64)
        if not isinstance(table, np.ndarray):
            return _sparse_moments(table, shares)
        shares = np.broadcast_to(shares.reshape(len(table), -1), table.shape)
        values = np.array(table, np.float64, order="C")  # so that the sums suit no one layout
        if not weights.all():
            values[shares == 0] = 0  # it may be NaN
        unit = _unit_for(np.abs(values).max(axis=0))
        values /= unit
        mean = np.einsum("ij,ij->j", shares, values)
        values -= mean
        variance = np.einsum("ij,ij,ij->j", shares, values, values)
        return Moments(unit * mean, unit * np.sqrt(variance))


def _unit_for(largest: Array) -> Array:
    """Powers of two, which divide exactly, and keep each column's squares in float64's range."""
    unit: Array = np.ldexp(0.5, np.frexp(largest)[1])
    return unit


def robust_moments(table: Array, weights: Array, levels: tuple[float, float]) -> Moments:
    """As `moments`, from the median and two quantiles, which wild values do not move."""
    weights = np.broadcast_to(weights.reshape(len(table), -1), table.shape).astype(np.float64)
    values = np.where(weights > 0, table.astype(np.float64), 0)
    weights[:, ~weights.any(axis=0)] = 1  # an empty column then has a deviation of zero
    low, median, high = np.quantile(
        values, [levels[0], 0.5, levels[1]], axis=0, weights=weights, method="inverted_cdf"
    )
    return Moments(median, high - low)


def _sparse_moments(table: Rows, row_shares: Array) -> Moments:
    columns, values, shares = _entries(table, row_shares)
    n_rows, n_columns = table.shape
    largest = np.zeros(n_columns)
    np.maximum.at(largest, columns, np.abs(values))
    unit = _unit_for(largest)
    values = values / unit[columns]
    mean = np.bincount(columns, shares * values, n_columns).astype(np.float64)
    of_entries = np.bincount(columns, shares * (values - mean[columns]) ** 2, n_columns)
    # In a full column, what rounding leaves of the zeros' share could outweigh the entries.
    has_zeros = np.bincount(columns, minlength=n_columns) < n_rows
    share_of_zeros = has_zeros * np.maximum(1 - np.bincount(columns, shares, n_columns), 0)
    return Moments(unit * mean, unit * np.sqrt(of_entries + share_of_zeros * mean**2))


def share_unequal(table: Rows, weights: Array, levels: Array) -> Array:
    """(n_columns,): the share of the rows' weight on values other than the column's level."""
    with np.errstate(all="ignore"):
        row_shares = weights / weights.sum()
    if isinstance(table, np.ndarray):
        unequal: Array = np.einsum("i,ij->j", row_shares, np.ascontiguousarray(table != levels))
        return unequal
    columns, values, shares = _entries(table, row_shares)
    stored = np.bincount(columns, shares, len(levels))
    equal = np.bincount(columns, shares * (values == levels[columns]), len(levels))
    return np.where(levels == 0, stored, 1 - equal)


def _entries(table: Rows, row_shares: Array) -> tuple[Array, Array, Array]:
    """Each non-zero's column, its value and its row's share."""
    entries = table.tocoo(copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    return entries.col, entries.data, row_shares[entries.row]
