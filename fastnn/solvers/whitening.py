"""A preconditioner that acts as if the first layer's inputs had been whitened.

Correlated, off-centre or unevenly scaled inputs cause most of a small network's ill conditioning.
This undoes them by a change of variables, so the objective and its minima stay as they are.
"""

import numpy as np

from fastnn.model.algebra import RightFactor, add_gram, inverse_cholesky, matmul
from fastnn.objectives.base import BaseObjective
from fastnn.objectives.batches import inputs_in_units
from fastnn.objectives.columns import row_weights
from fastnn.objectives.scaling import HIDDEN_CURVATURE
from fastnn.support.arrays import Array, dense

MAX_INPUTS = 1024
ROWS_PER_INPUT = 4  # in the sample that the covariance comes from
MIN_ROWS = 1000
# Directions with less than this share of the mean variance are not stretched any further.
DAMPING = 0.3


class Whitening:
    """Multiplies the first layer's gradient by the inverse second moments of [X, 1]."""

    def __init__(self, objective: BaseObjective, enabled: bool) -> None:
        self._weights, self._biases = objective.network.architecture.tensors[:2]
        # With more inputs than rows, applying it would cost more than an evaluation.
        worthwhile = objective.network.sizes[0] <= min(MAX_INPUTS, objective.n_rows)
        applies = enabled and worthwhile and 0 not in objective.frozen
        self._moments = _mean_and_precision(objective) if applies else None

    def __call__(self, gradient: Array) -> Array:
        if self._moments is None:
            return gradient
        mean, by_precision = self._moments
        of_biases = self._biases.view(gradient)
        centred = self._weights.view(gradient) - mean[:, None] * of_biases  # (n_in, n_units)
        whitened = by_precision(centred.T).T  # the precision is symmetric
        result = gradient.copy()
        self._weights.view(result)[:] = whitened
        self._biases.view(result)[:] -= np.einsum("i,ij->j", mean, whitened)
        return result


def _mean_and_precision(objective: BaseObjective) -> tuple[Array, RightFactor] | None:
    """The inputs' mean, (n_in,), and the inverse of their damped covariance, (n_in, n_in)."""
    n_in, dtype = objective.network.sizes[0], objective.network.dtype
    sample = objective.sample(max(ROWS_PER_INPUT * n_in, MIN_ROWS))
    weights = row_weights(sample)
    shares = (weights / weights.sum()).astype(dtype)
    X = dense(inputs_in_units(sample, dtype)).astype(dtype, copy=False)
    mean = np.einsum("i,ij->j", shares, X)
    deviations = (X - mean) * np.sqrt(shares)[:, None]
    covariance = np.zeros((n_in, n_in), dtype)
    add_gram(covariance, deviations.T)
    damping = DAMPING * np.trace(covariance) / n_in
    if not 0 < damping < np.inf:
        return None
    first_layer = objective.network.architecture.tensors[0]
    penalties = first_layer.view(objective.penalties()).mean(axis=1)  # (n_in,)
    covariance[np.diag_indices(n_in)] += damping + penalties / HIDDEN_CURVATURE
    factor = inverse_cholesky(covariance)
    precision = matmul(factor.T, factor)
    return (mean, RightFactor(precision)) if np.isfinite(precision).all() else None
