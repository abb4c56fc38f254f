"""Tells copies of a row from separate observations that happen to be equal.

A copy in another fold would show a network the answer, so copies are merged into one heavier row.
But fifty sales of one shop are fifty observations, and each fold should get some of them. That
holds whether they come as fifty rows or as one row of weight fifty.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastnn.estimators.tabular.reading.detection import Draft
from fastnn.estimators.tabular.reading.labels import loose_label
from fastnn.estimators.tabular.reading.values import distinct
from fastnn.estimators.tabular.statistics import as_evidence
from fastnn.support.arrays import Array

FEW_ROWS = 50  # so few distinct rows cannot spare a fold of their own
FEW_NUMBERS = 100  # a column with more distinct numbers measures something continuous
FILLED_SHARE = 0.25  # of all combinations of values, past which rows coincide by chance
DISAGREEMENT = 0.1  # of that between any two rows, past which equal rows count as separate
FEW_CASES = 10
MAX_COUNT, MAX_LEAST_COUNT = 1e9, 100


class Observations(NamedTuple):
    rows: Array  # of the table; copies are gone, and a row that is a count may come several times
    weights: Array  # in observations
    folds: Array | None = None  # where counts were split between them


def _identify(columns: list[Array], n_rows: int) -> Array:
    """For each row, a number from 0 up that only equal rows share. It compares 64-bit hashes."""
    hashes = np.zeros(n_rows, np.uint64)
    for values in columns:
        canonical = np.where(np.isnan(values), np.nan, values + 0.0)  # one NaN, and no -0.0
        hashes ^= canonical.astype(np.float64).view(np.uint64)
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return np.unique(hashes, return_inverse=True)[1]


def _is_serial(draft: Draft) -> bool:
    """Whether each row has a text, a whole number or a time of its own, as identifiers do."""
    if draft.numbers is None:
        return draft.codes is not None and len(draft.labels) == len(draft.codes) >= FEW_ROWS
    return all(  # the first rows rule out most columns quickly
        (numbers % 1 == 0).all() and len(np.unique(numbers)) == len(numbers)
        for numbers in (draft.numbers[:1000], draft.numbers)
    )


def _is_continuous(draft: Draft) -> bool:
    return draft.numbers is not None and len(np.unique(draft.numbers)) > FEW_NUMBERS


def _in_one_spelling(draft: Draft) -> Draft:
    if draft.codes is None:
        return draft
    _, families = distinct(list(map(loose_label, draft.labels)))
    return replace(draft, codes=np.append(families, len(families))[draft.codes])


def _comparable(drafts: list[Draft]) -> list[Draft]:
    """The columns in which a copy equals its original. It may have got a new identifier."""
    serials: list[Draft] = []
    others: list[Draft] = []
    for draft in drafts:
        (serials if _is_serial(draft) else others).append(draft)
    # Numbers that never repeat may be measurements. They count unless others tell rows apart.
    numbered = [draft for draft in serials if draft.numbers is not None]
    if numbered and not any(map(_is_continuous, others)):
        others += numbered
    return list(map(_in_one_spelling, others))


def _fills_its_space(drafts: list[Draft], one_of_each: Array) -> bool:
    """Whether the distinct rows are a good share of all that their columns' values allow."""
    log_combinations, limit = 0.0, np.log(len(one_of_each) / FILLED_SHARE)
    for draft in drafts:
        for values in draft.arrays():
            counts = np.unique(values[one_of_each], return_counts=True)[1]
            shares = counts / len(one_of_each)
            log_combinations -= np.sum(shares * np.log(shares))
            if log_combinations > limit or (values is draft.numbers and len(counts) > FEW_NUMBERS):
                return False
    return True


def _disagreement(input_ids: Array, row_ids: Array, one_of_each_row: Array) -> Array:
    """For each distinct input, the chance that two of its rows have different targets."""
    sizes, repeats = np.bincount(input_ids), np.bincount(row_ids)
    agreeing = np.bincount(input_ids[one_of_each_row], repeats * (repeats - 1.0))
    pairs = sizes * (sizes - 1.0)
    return np.asarray((pairs - agreeing) / np.maximum(pairs, 1))


def _is_common_case(repeats: Array) -> Array:
    """Copying repeats many rows alike. A few rows far commoner than the rest are usual cases, such
    as the customers who bought nothing."""
    usual = np.sort(repeats)[-min(FEW_CASES, len(repeats) // 2 + 1)]
    return np.asarray(repeats > 4 * usual)


def find_observations(
    drafts: list[Draft], Y: Array, weights: Array | None, n_folds: int, random: Any
) -> Observations:
    n_rows, drafts = len(Y), _comparable(drafts)
    given = np.ones(n_rows) if weights is None else weights
    input_ids = _identify([values for draft in drafts for values in draft.arrays()], n_rows)
    n_inputs = input_ids.max() + 1
    if n_inputs == n_rows and weights is None:
        return Observations(np.arange(n_rows), given)

    target_ids = _identify(list(Y.reshape(n_rows, -1).T), n_rows)
    _, firsts, row_ids = np.unique(
        target_ids * n_inputs + input_ids, return_index=True, return_inverse=True
    )
    disagreement = _disagreement(input_ids, row_ids, firsts)
    by_chance = 1 - np.sum(np.square(np.bincount(target_ids) / n_rows))
    targets_disagree = disagreement.mean() > DISAGREEMENT * by_chance

    # Where equal inputs have targets all of their own, an equal target is no coincidence.
    n_distinct = len(firsts)
    if target_ids.max() > n_distinct / 2 and n_distinct > max(1.5 * n_inputs, FEW_ROWS):
        is_copy = np.ones(n_rows, bool)
    elif (
        targets_disagree
        or n_inputs < min(FEW_ROWS, n_rows / 4)
        or _fills_its_space(drafts, np.unique(input_ids, return_index=True)[1])
    ):
        whole = bool((given % 1 == 0).all())
        if weights is not None and n_distinct == n_rows and (whole or targets_disagree):
            return _split_counts(given if whole else _as_counts(given), n_folds, random)
        is_copy = np.zeros(n_rows, bool)
    else:
        is_copy = disagreement[input_ids] == 0
    is_copy &= ~_is_common_case(np.bincount(row_ids))[row_ids]
    originals = np.where(is_copy, firsts[row_ids], np.arange(n_rows))
    rows = np.unique(originals)
    return Observations(rows, as_evidence(np.bincount(originals, given / given.max())[rows]))


def _as_counts(weights: Array) -> Array:
    """The smallest whole numbers in these proportions, or else multiples of the least weight."""
    multiples = np.asarray(weights / weights.min())
    for least in range(1, MAX_LEAST_COUNT):
        tried = least * multiples[:1000]
        if np.abs(tried - tried.round()).max() < 1e-3:
            return np.asarray(least * multiples)
    return multiples


def _split_counts(counts: Array, n_folds: int, random: Any) -> Observations:
    """Deal each row's observations at random into one part for each fold."""
    counts = counts * min(MAX_COUNT / counts.max(), 1)
    whole = np.maximum(counts.round(), 1).astype(np.int64)
    parts = random.multinomial(whole, np.full(n_folds, 1 / n_folds))  # (n_rows, n_folds)
    rows, places = np.nonzero(parts)
    return Observations(rows, parts[rows, places] * (counts / whole)[rows], places)
