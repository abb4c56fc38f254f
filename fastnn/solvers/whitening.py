"""A preconditioner that acts as if the first layer's inputs had been whitened.

Correlated, off-centre or unevenly scaled inputs cause most of a small network's ill conditioning.
This undoes them by a change of variables, so the objective and its minima stay as they are.
"""

import numpy as np

from fastnn.objectives.memory import BaseObjective
from fastnn.support.arrays import Array

MAX_INPUTS = 1024
ROWS_PER_INPUT = 4
MIN_ROWS = 1000
# Directions with less than this share of the mean variance are not stretched any further.
DAMPING = 0.3
# The loss's typical curvature in a hidden unit, which sets the penalty's share of the Hessian.
CURVATURE = 0.01


class Whitening:
    def __init__(self, objective: BaseObjective, enabled: bool) -> None:
        network = objective.network
        n_in, n_units = network.sizes[:2]
        self._shape, self._size = (n_in + 1, n_units), (n_in + 1) * n_units
        # With more inputs than rows, applying it would cost more than an evaluation.
        worthwhile = enabled and n_in <= min(MAX_INPUTS, objective.n_rows)
        self._inverse = _inverse_moments(objective) if worthwhile else None

    def __call__(self, gradient: Array) -> Array:
        if self._inverse is None:
            return gradient
        result = gradient.copy()
        layer = gradient[: self._size].reshape(self._shape)
        np.matmul(self._inverse, layer, out=result[: self._size].reshape(self._shape))
        return result


def _inverse_moments(objective: BaseObjective) -> Array | None:
    """The inverse of the damped second moments of [X, 1], from evenly spread rows."""
    n_in, dtype = objective.network.sizes[0], objective.network.dtype
    count = min(max(ROWS_PER_INPUT * n_in, MIN_ROWS), objective.n_rows)
    X, weights = objective.sample(np.arange(count) * objective.n_rows // count)
    shares = (weights / weights.sum(dtype=np.float64)).astype(dtype)
    X = X.astype(dtype, copy=False)
    mean = shares @ X
    X = (X - mean) * np.sqrt(shares)[:, None]
    covariance = X.T @ X
    damping = DAMPING * np.trace(covariance) / n_in
    if not 0 < damping < np.inf:
        return None
    covariance += np.eye(n_in, dtype=dtype) * (
        damping + objective.l2 / objective.total_weight / CURVATURE
    )
    inverse = np.linalg.inv(covariance)
    inverse = np.vstack([inverse, -mean @ inverse])
    inverse = np.column_stack([inverse, inverse @ -mean])
    inverse[-1, -1] += 1
    return inverse if np.isfinite(inverse).all() else None
