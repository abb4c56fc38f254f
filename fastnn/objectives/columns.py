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
    filled: Array  # the share of the weight on values that are not zero


def row_weights(data: Dataset) -> Array:
    """(n_rows,), in float64. With a weight for each output, a row has their mean."""
    if data.weights is None:
        return np.ones(len(data.Y))
    weights: Array = data.weights.reshape(len(data.Y), -1).mean(axis=1, dtype=np.float64)
    return weights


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
        filled = np.einsum("ij,ij->j", shares, values != 0)
        mean = np.einsum("ij,ij->j", shares, values)
        values -= mean
        variance = np.einsum("ij,ij,ij->j", shares, values, values)
        return Moments(mean, np.sqrt(variance), filled)


def _sparse_moments(table: Rows, row_shares: Array) -> Moments:
    entries = table.tocoo(copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    columns, shares = entries.col, row_shares[entries.row]

    def column_sums(values: Array) -> Array:
        return np.bincount(columns, values, table.shape[1]).astype(np.float64)

    filled = column_sums(shares)
    mean = column_sums(shares * entries.data)
    of_entries = column_sums(shares * (entries.data - mean[columns]) ** 2)
    has_zeros = np.bincount(columns, minlength=table.shape[1]) < table.shape[0]
    of_zeros = has_zeros * np.maximum(1 - filled, 0) * mean**2
    return Moments(mean, np.sqrt(of_entries + of_zeros), filled)
