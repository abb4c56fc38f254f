"""Deals rows into folds."""

import heapq
from typing import Any

import numpy as np

from fastnn.support.arrays import Array

MIN_ROWS_TO_HOLD_OUT = 24
NO_FOLD = -1


def deal_rows(strata: Array, weights: Array, n_folds: int, random: Any) -> Array:
    """Each row's fold. Rows are dealt in order of stratum and weight, so the folds are alike."""
    n_rows = len(strata)
    folds = np.full(n_rows, NO_FOLD)
    if n_rows >= MIN_ROWS_TO_HOLD_OUT:
        shuffled = random.permutation(n_rows)
        order = shuffled[np.lexsort((weights[shuffled], strata[shuffled]))]
        turns = random.random((-(-n_rows // n_folds), n_folds)).argsort(axis=1)
        folds[order] = turns.ravel()[:n_rows]
    return folds


def deal_groups(groups: Array, weights: Array, n_folds: int, random: Any) -> Array:
    """Each row's fold. The heaviest group left goes, whole, to the lightest fold."""
    groups = np.unique(groups, return_inverse=True)[1]
    totals = np.bincount(groups, weights)
    if len(totals) < 2:
        raise ValueError("groups has only one value, so no group can be held out")
    shuffled = random.permutation(len(totals))
    fold_of = np.empty(len(totals), np.intp)
    loads = [(0.0, fold) for fold in range(n_folds)]
    for group in shuffled[np.argsort(-totals[shuffled], kind="stable")].tolist():
        load, fold = loads[0]
        fold_of[group] = fold
        heapq.heapreplace(loads, (load + totals[group], fold))
    return np.asarray(fold_of[groups])
