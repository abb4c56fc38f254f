"""Weighted statistics of columns. A weight of 1 is one observation's worth of evidence."""

import math

import numpy as np

from fastnn.support.arrays import Array


def as_evidence(weights: Array) -> Array:
    """The weights, scaled to sum to their effective sample size (Kish, 1965)."""
    shares = weights / weights.max()
    return np.asarray(shares * (shares.sum() / np.square(shares).sum()))


def sorted_quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """Of values that are already in order. Each quantile is one of them."""
    totals = np.cumsum(weights)
    places = np.searchsorted(totals, levels * totals[-1])
    return np.asarray(values[np.where(levels < 1, np.minimum(places, len(values) - 1), -1)])


def group_sums(codes: Array, guide: Array, weights: Array, n_codes: int) -> tuple[Array, Array]:
    """Each group's weight (n_codes,), and its weighted sums of the guide (n_codes, n_guides)."""
    sums = [np.bincount(codes, weights * column, n_codes) for column in guide.T]
    return np.bincount(codes, weights, n_codes), np.column_stack(sums)


def explained_squares(totals: Array, sums: Array) -> float:
    """The part of the guide's sum of squares that the groups' means account for."""
    present = totals > 0
    return float(np.sum(np.square(sums[present]).sum(axis=1) / totals[present]))


def noise_variance(totals: Array, sums: Array, guide: Array, weights: Array) -> float:
    """The guide's variance within groups, or NaN if no group has two observations."""
    n_observations = max(len(weights), weights.sum())
    freedom = n_observations - np.count_nonzero(totals)
    if freedom < 1:
        return math.nan
    squares = np.einsum("r,rg,rg->", weights, guide, guide, dtype=np.float64)
    return max(float(squares - explained_squares(totals, sums)) / freedom, 1e-9)


def is_significant(squares: float, freedom: float, noise: float) -> bool:
    """Whether a sum of squares is four standard deviations above what noise alone would give."""
    return squares > noise * (freedom + 4 * math.sqrt(2 * freedom) + 4)
