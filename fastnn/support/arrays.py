"""Array types, and the few array helpers that every layer shares."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastnn.support.memory import memory_limit

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
TableLike: TypeAlias = Any  # an array, nested lists, a data frame, a sparse matrix or a Dask array
Rows: TypeAlias = Any  # checked inputs: a numeric array or a CSR matrix

TILE_ELEMENTS = 1 << 18
CACHE_LINE = 64
READABLE = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefd")


def is_clean(X: TableLike, n_columns: int) -> bool:
    """Whether X is a matrix that the backends can read as it lies."""
    return (
        type(X) is np.ndarray
        and X.ndim == 2
        and X.size >= n_columns == X.shape[1]
        and X.dtype in READABLE
        and X.flags.aligned
    )


def row_tiles(n_rows: int, row_size: int, min_rows: int = 1) -> Iterator[slice]:
    """Cut rows into runs whose temporaries stay small."""
    step = max(TILE_ELEMENTS // max(row_size, 1), min_rows)
    return (slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step))


def all_finite(array: Array) -> bool:
    """Tile by tile, so that no mask of a large array's size is made."""
    flat = array.reshape(-1)
    return all(np.isfinite(flat[run]).all() for run in row_tiles(len(flat), 1))


def require_memory(n_bytes: int, purpose: str) -> None:
    """Refuse what cannot fit. The system would promise it, and kill the process later."""
    if n_bytes > memory_limit():
        raise MemoryError(
            f"{purpose} needs {n_bytes / 2**30:,.1f} GiB, more than this machine or container "
            f"has ({memory_limit() / 2**30:,.1f} GiB)"
        )


def _from_first_line(buffer: Array) -> Array:
    """All but a cache line's worth of a vector, starting on a line."""
    first = -buffer.ctypes.data % CACHE_LINE // buffer.itemsize
    return buffer[first : first + len(buffer) - CACHE_LINE // buffer.itemsize]


def aligned_zeros(length: int, dtype: DType) -> Array:
    """A vector that starts on a cache line, so that vector loads do not straddle two."""
    return _from_first_line(np.zeros(length + CACHE_LINE // dtype.itemsize, dtype))


def aligned_copy(vector: Array) -> Array:
    """In native byte order, and lying as `aligned_zeros` gives it."""
    length = len(vector) + CACHE_LINE // vector.itemsize
    copy = _from_first_line(np.empty(length, vector.dtype.newbyteorder("=")))
    copy[:] = vector
    return copy


def aligned(vector: Array) -> Array:
    """The vector itself if it is writable and lies as `aligned_zeros` gives it, or else a copy."""
    on_a_line = vector.__array_interface__["data"][0] % CACHE_LINE == 0
    if on_a_line and vector.flags.carray and vector.dtype.isnative:
        return vector
    return aligned_copy(vector)


def dense(rows: Rows) -> Array:
    result: Array = rows if isinstance(rows, np.ndarray) else rows.toarray()
    return result
