"""Inputs with a few wild values, such as -9999 for a gap, whose deviation would squash the rest."""

import warnings

import numpy as np

from fastnn.backends.interface import Dataset
from fastnn.model.network import Network
from fastnn.objectives.columns import (
    Moments,
    Ranges,
    robust_moments,
    row_weights,
    target_table,
    target_weights,
)
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import Array, dense

BULK = 0.025, 0.975  # the quantiles between which a column's ordinary values lie
BULK_WIDTH = 4  # between those, in deviations of a normal distribution
SQUASHED = 30  # a column's spread, over the deviation of its ordinary values
QUICK_ROWS = 64
WILD_TARGETS = 3  # their range, over the width of their bulk
# The largest input in new units. A first layer that bounds its outputs can take far more.
MAX_INPUT, MAX_INPUT_IF_BOUNDED = 2e4, 1e12


def ordinary_moments(
    network: Network,
    sample: Dataset,
    columns: Array,
    spread: Array,
    of_inputs: Ranges,
    of_targets: Ranges,
) -> tuple[Array, Moments]:
    """Those of these columns that `spread`, (n_in,), squashes, and their ordinary values' moments.

    A linear model keeps its scale, as does one whose wild inputs may explain wild targets.
    """
    columns = _look_squashed(sample, columns, spread) if network.activations else columns[:0]
    if not len(columns):
        return columns, Moments(np.empty(0), np.empty(0))
    median, width = robust_moments(dense(sample.X[:, columns]), row_weights(sample), BULK)
    deviation = width / BULK_WIDTH
    resolved = deviation > SQUASHED * np.finfo(network.dtype).eps * np.abs(median)
    squashed = resolved & (deviation < spread[columns] / SQUASHED)
    if squashed.any() and _has_wild_targets(network, sample, of_targets):
        squashed[:] = False
    bounded = network.architecture.layer_norm or network.activations[0] in ("sigmoid", "tanh")
    extent = (of_inputs.high - of_inputs.low)[columns]
    too_wild = squashed & (deviation < extent / (MAX_INPUT_IF_BOUNDED if bounded else MAX_INPUT))
    if too_wild.any():
        warnings.warn(
            f"columns {columns[too_wild].tolist()} of X have a few values so far from the rest "
            "that the network can hardly tell the rest apart. Correct or clip those values, or "
            "take the logarithm.",
            stacklevel=2,
        )
    mended = squashed & ~too_wild
    return columns[mended], Moments(median[mended], deviation[mended])


def _look_squashed(sample: Dataset, columns: Array, spread: Array) -> Array:
    """Those that still may be, by a few rows' quartiles. Weighted quantiles of all are slow."""
    rows = np.flatnonzero(row_weights(sample))
    if not len(rows) or not len(columns):
        return columns[:0]
    rows = rows[:: max(len(rows) // QUICK_ROWS, 1)]
    values = np.sort(dense(sample.X[rows][:, columns]).astype(np.float64), axis=0)
    middle_width = values[3 * len(rows) // 4] - values[len(rows) // 4]
    narrow: Array = columns[middle_width / BULK_WIDTH < spread[columns] / SQUASHED]
    return narrow


def _has_wild_targets(network: Network, sample: Dataset, ranges: Ranges) -> bool:
    if LOSSES[network.loss].classifies:
        return False
    bulk = robust_moments(target_table(sample), target_weights(sample), BULK)
    return bool((ranges.high - ranges.low > WILD_TARGETS * bulk.deviation).any())
