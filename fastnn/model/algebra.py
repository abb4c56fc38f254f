"""Matrix products and factors for the solvers, on the backend's own product.

numpy's BLAS would do the same sums, but its idle threads spin on the cores that the kernels need,
its results depend on its thread count, and that count can only be limited for the whole process.
"""

import functools

import numpy as np

from fastnn.backends import open_passes
from fastnn.backends.config import settings
from fastnn.spec.architecture import Architecture
from fastnn.support.arrays import Array, aligned_zeros

LAPACK_SIZE = 48  # LAPACK factors a matrix of up to this many rows on the calling thread
GRAM_BLOCK = 48  # a symmetric product is made a multiple of this many columns at a time


@functools.lru_cache(256)
def _linear_layer(n_in: int, n_out: int) -> Architecture:
    return Architecture((n_in, n_out), (), "squared_error", 1.0, ())


class RightFactor:
    """A copy of a matrix, to multiply others by: a network of one linear layer."""

    def __init__(self, matrix: Array) -> None:
        architecture = _linear_layer(*matrix.shape)
        params = aligned_zeros(architecture.n_params, matrix.dtype)
        self.matrix = architecture.tensors[0].view(params)  # may be written between products
        self.matrix[:] = matrix
        backend, self._n_threads = settings()[:2]
        self._passes = open_passes(backend, architecture, params)

    def __call__(self, left: Array) -> Array:
        """left @ matrix in the matrix's precision, or all NaN if `left` is not finite."""
        product = self._passes.predict(left, True, self._n_threads)
        if product is None:
            return np.full((len(left), self.matrix.shape[1]), np.nan, self.matrix.dtype)
        return product


def matmul(left: Array, right: Array) -> Array:
    """left @ right, in the precision of `right`. That is copied, so let it be the smaller."""
    return RightFactor(right)(left)


def inner(a: Array, b: Array) -> float:
    """The dot product of two vectors."""
    return float(np.einsum("i,i", a, b))


def add_gram(total: Array, rows: Array) -> None:
    """total += rows @ rows.T, with half of the arithmetic. `total` is (n, n), `rows` (n, k)."""
    width = GRAM_BLOCK * (1 + len(rows) // (12 * GRAM_BLOCK))
    for first in range(0, len(rows), width):
        last = first + width
        columns = matmul(rows[first:], rows[first:last].T)  # from the diagonal down
        total[first:, first:last] += columns
        total[first:last, last:] += columns[width:].T


def inverse_cholesky(matrix: Array) -> Array:
    """The lower triangle M for which M.T @ M is the inverse of a positive definite matrix.

    It works on halves, through the Schur complement. Raises `numpy.linalg.LinAlgError` if rounding
    has left the matrix indefinite.
    """
    if len(matrix) <= LAPACK_SIZE:
        return np.linalg.inv(np.linalg.cholesky(matrix))
    top, bottom = slice(len(matrix) // 2), slice(len(matrix) // 2, None)
    result = np.zeros_like(matrix)
    result[top, top] = inverse_cholesky(matrix[top, top])
    corner = matmul(matrix[bottom, top], result[top, top].T)  # of the Cholesky factor itself
    complement = matrix[bottom, bottom] - matmul(corner, corner.T)
    result[bottom, bottom] = inverse_cholesky(complement)
    result[bottom, top] = -matmul(result[bottom, bottom], matmul(corner, result[top, top]))
    return result


def solve_positive(matrix: Array, right: Array) -> Array:
    """The x for which matrix @ x = right. `matrix` is positive definite; `right` (n,) or (n, k)."""
    factor = inverse_cholesky(matrix)
    halfway = matmul(factor, right.reshape(len(right), -1))
    return matmul(factor.T, halfway).reshape(right.shape)
