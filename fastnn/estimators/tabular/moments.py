"""The inputs' means and variances, and which of a wide table's features to start with."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastnn.estimators.tabular.statistics import as_evidence
from fastnn.estimators.tabular.vocabulary import Evidence
from fastnn.spec.encoding import Encoding
from fastnn.support.arrays import Array, row_tiles

MAX_CELLS, MIN_ROWS = 1 << 21, 2000  # of the inputs that are looked at
N_SCREENING_GUIDES = 8
UNPROVEN_FEATURES = 30  # however many there are, together they vary as much as this many
MAX_BOOST = 4.0


class Moments(NamedTuple):
    """Each is (n_inputs,)."""

    means: Array
    variances: Array
    signals: Array  # squared correlations with the guide, times the rows; noise gives about 1


def input_moments(
    encoding: Encoding, features: Array, evidence: Evidence, check_time: Callable[[], None]
) -> Moments:
    """Weighted, and from evenly spaced rows."""
    chosen = slice(None, None, len(features) // max(MAX_CELLS // encoding.n_inputs, MIN_ROWS) + 1)
    features, weights = features[chosen], as_evidence(evidence.weights[chosen])
    shares = (weights / weights.sum()).astype(np.float32)
    guide = evidence.guide[chosen, :N_SCREENING_GUIDES]
    guide = (guide - np.average(guide, axis=0, weights=weights)).astype(np.float32)

    means, squares = np.zeros((2, encoding.n_inputs))
    covariances = np.zeros((guide.shape[1], encoding.n_inputs))
    for rows in row_tiles(len(features), encoding.n_inputs, 128):
        check_time()
        inputs = encoding.inputs(features[rows])
        weighted = shares[rows, None] * inputs
        means += weighted.sum(axis=0)
        squares += np.einsum("ri,ri->i", weighted, inputs)
        covariances += np.einsum("rg,ri->gi", guide[rows], weighted)
    variances = np.maximum(squares - means**2, 0)
    guide_variance = np.einsum("r,rg,rg->", shares, guide, guide)
    correlations = np.square(covariances).sum(axis=0) / (variances * guide_variance + 1e-9)
    return Moments(means, variances, weights.sum() * correlations)


def screened(scales: Array, encoding: Encoding, moments: Moments) -> Array:
    """Smaller scales for features that show no link to the target, where there are very many.

    This is a soft form of sure independence screening (Fan and Lv, 2008). Without it, a network
    learns the noise in thousands of columns sooner than it finds the few that matter.
    """
    owners = encoding.input_features
    linked = moments.signals > 2 * np.log(encoding.n_inputs)  # above the most that noise gives
    proven = np.bincount(owners, linked, encoding.n_features) > 0
    n_unproven = np.sum(~proven)
    if n_unproven <= UNPROVEN_FEATURES:
        return scales
    factors = np.where(proven, 1, np.sqrt(UNPROVEN_FEATURES / n_unproven))
    boost = min(1 / np.sqrt(np.mean(factors**2)), MAX_BOOST)
    return np.asarray(scales * boost * factors[owners])
