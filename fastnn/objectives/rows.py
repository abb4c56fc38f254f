"""Work on the rows that one process holds: all of them, or one shard of a cluster's."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastnn.backends.interface import Dataset
from fastnn.model.algebra import add_gram
from fastnn.model.dataset import total_weight
from fastnn.model.network import Network
from fastnn.model.passes import passes_of
from fastnn.support.arrays import Array, dense, row_tiles

MIN_JACOBIAN_ROWS = 256  # in a tile, counting each output as a row: fewer make a slow product


def take(data: Dataset, rows: Array | slice) -> Dataset:
    Y = data.Y[rows]
    weights = None if data.weights is None else data.weights[rows]
    total = total_weight(weights, len(Y))
    return replace(data, X=data.X[rows], Y=Y, weights=weights, total_weight=total)


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """One dense dataset from several."""
    first = parts[0]
    return replace(
        first,
        X=np.concatenate([dense(part.X) for part in parts]),
        Y=np.concatenate([part.Y for part in parts]),
        weights=None if first.weights is None else np.concatenate([p.weights for p in parts]),
        total_weight=sum(part.total_weight for part in parts),
    )


def row_weights(data: Dataset) -> Array:
    """(n_rows,), in float64."""
    return np.ones(len(data.Y)) if data.weights is None else data.weights.astype(np.float64)


def sum_jacobian_products(data: Dataset, network: Network, seconds: float) -> Array | None:
    """The weighted sum over rows of J.T @ J, for the Jacobian of the logits by the parameters.

    Returns None if the time runs out.
    """
    deadline = time.monotonic() + seconds
    passes, n_threads = passes_of(network)
    n_params, n_out = len(network.params), network.sizes[-1]
    total = np.zeros((n_params, n_params))
    for rows in row_tiles(len(data.Y), n_params * n_out, max(MIN_JACOBIAN_ROWS // n_out, 1)):
        if time.monotonic() > deadline:
            return None
        jacobian = passes.parameter_jacobian(dense(data.X[rows]), data.units, n_threads)
        if data.weights is not None:
            jacobian *= np.sqrt(data.weights[rows], dtype=np.float64)
        with np.errstate(all="ignore"):
            add_gram(total, jacobian.reshape(n_params, -1))
    return total
