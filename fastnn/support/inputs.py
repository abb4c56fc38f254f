"""Checks data where it enters. Arrays that the backends can read as they lie are never copied."""

import copy
import math
import sys
from array import array as packed_array
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastnn.support.arrays import READABLE, Array, DType, Rows, TableLike, row_tiles

LARGEST = {np.dtype(kind): float(np.finfo(kind).max) for kind in (np.float32, np.float64)}


def is_sparse(X: TableLike) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def is_lazy(X: TableLike) -> bool:
    """Whether X is an array, a data frame or a series of Dask's."""
    return hasattr(type(X), "__dask_graph__") and hasattr(type(X), "ndim")


def as_numbers(name: str, values: TableLike) -> Array:
    if type(values) is np.ndarray and values.dtype in READABLE and values.flags.aligned:
        return values.view()  # whoever holds the array can change its shape, but not the view's
    if values is None:
        raise ValueError(f"{name} must be an array of numbers, got None")
    if isinstance(values, np.ndarray) and hasattr(values, "mask") and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values: fill them or drop their rows")
    try:
        if is_lazy(values):
            values = values.compute()
        if hasattr(values, "iloc"):  # much quicker than numpy's own way into pandas
            values = values.to_numpy()
        array = values.toarray() if is_sparse(values) else np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its values are of type {array.dtype}")
        if array.dtype in READABLE and array.flags.aligned:
            return array.view()
        native = array.dtype.newbyteorder("=")
        with np.errstate(over="ignore"):
            return array.astype(native if native in READABLE else np.float64)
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
        X = as_numbers("X", _from_lists(X) if type(X) is list else X)
        check_shape(X, n_in)
        return X
    check_shape(X, n_in)
    rows = copy.copy(X.tocsr())  # SciPy's constructor costs more than a small prediction
    values = as_numbers("X", rows.data)
    check_finite("X", values, dtype, locate=False)
    rows.indptr, rows.indices = _checked_indices(rows)
    rows.data = np.ascontiguousarray(values[: len(rows.indices)], dtype)
    return rows


def _from_lists(rows: list[Any]) -> TableLike:
    """Lists of plain numbers as a matrix, quicker than numpy finds their dtype. Else, as given."""
    values = packed_array("d")
    try:
        for row in rows:
            values.fromlist(row)
        [width] = set(map(len, rows))
    except (TypeError, ValueError, OverflowError):  # `as_numbers` reads them, or names the cause
        return rows
    return np.frombuffer(values).reshape(len(rows), width)


def _checked_indices(X: Rows) -> tuple[Array, Array]:
    """A CSR matrix's indptr and indices. The kernels trust them, so these are private copies."""
    narrow = X.indptr.dtype == X.indices.dtype == np.int32
    starts = X.indptr.astype(np.int32 if narrow else np.int64, casting="same_kind")
    columns = X.indices.astype(starts.dtype, casting="same_kind")
    n_rows, n_columns = X.shape
    if starts.shape != (n_rows + 1,) or starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise ValueError("X is a corrupt sparse matrix: its indptr must rise from 0, row by row")
    if columns.ndim != 1 or columns.shape != X.data.shape or starts[-1] > len(columns):
        raise ValueError("X is a corrupt sparse matrix: its indptr, indices and data do not match")
    columns = columns[: starts[-1]]
    # Read as unsigned, a negative index is too large.
    unsigned = columns.view(np.uint32 if narrow else np.uint64)
    if len(columns) and np.maximum.reduce(unsigned) >= n_columns:
        raise ValueError(f"X is a corrupt sparse matrix: its indices must be below {n_columns}")
    return starts, columns


def _tiles(values: Array) -> Iterator[slice]:
    return row_tiles(len(values), values.size // max(len(values), 1))


def _refuse_values(name: str, values: Array, dtype: DType, locate: bool, first_row: int) -> None:
    for rows in _tiles(values):
        for position in np.argwhere(~(np.abs(values[rows], dtype=np.float64) <= LARGEST[dtype])):
            value = float(values[rows][tuple(position)])
            if math.isfinite(value):
                flaw = f"a value too large for {dtype} ({value:g})"
            else:
                flaw = "NaN" if math.isnan(value) else "infinity"
            place = f" in row {first_row + rows.start + position[0]}" if locate else ""
            if locate and values.ndim == 2:
                place += f", column {position[1]}"
            raise ValueError(f"{name} contains {flaw}{place}")


def value_range(
    name: str, values: Array, dtype: DType, locate: bool = True, first_row: int = 0
) -> tuple[float, float]:
    """The least and the greatest value, all of which must be finite in `dtype`."""
    lowest, highest = math.inf, -math.inf
    along_memory = values.T if values.flags.f_contiguous else values
    for rows in _tiles(along_memory):
        tile = along_memory[rows]
        low, high = float(np.minimum.reduce(tile, None)), float(np.maximum.reduce(tile, None))
        if not -LARGEST[dtype] <= low <= high <= LARGEST[dtype]:
            _refuse_values(name, values, dtype, locate, first_row)
        lowest, highest = min(lowest, low), max(highest, high)
    return lowest, highest


def check_finite(name: str, values: Rows, dtype: DType, locate: bool = True) -> None:
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        value_range(name, values, dtype, locate)


def as_weights(sample_weight: TableLike, n_rows: int, n_out: int = 1) -> Array:
    """(n_rows,), or with several outputs perhaps (n_rows, n_out), for which one row may stand."""
    weights = as_numbers("sample_weight", sample_weight)
    if weights.ndim == 0:
        weights = np.broadcast_to(weights, n_rows)
    elif weights.shape == (1, n_out):
        weights = np.broadcast_to(weights, (n_rows, n_out))
    if weights.shape == (n_rows, 1):
        weights = weights[:, 0]
    if weights.shape not in ((n_rows,), (n_rows, n_out)):
        outputs = f" and the network {n_out} outputs" if n_out > 1 else ""
        raise ValueError(
            f"X has {n_rows} rows{outputs}, but sample_weight has shape {weights.shape}"
        )
    if value_range("sample_weight", weights, np.dtype(np.float64))[0] < 0:
        raise ValueError("sample_weight has a negative value")
    return weights


def check_total_weight(total: float) -> float:
    if total == 0:
        raise ValueError("sample_weight is zero for every row: at least one must be non-zero")
    if total == math.inf:
        raise ValueError("the sum of sample_weight overflows float64: scale the weights down")
    return total
