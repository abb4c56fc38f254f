"""Settles each column's labels, and the target's mean in each, from the training rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastnn.estimators.tabular.reading.detection import Draft
from fastnn.estimators.tabular.reading.labels import as_label, loose_label
from fastnn.estimators.tabular.reading.schema import Column
from fastnn.estimators.tabular.reading.values import distinct, is_gap_word
from fastnn.estimators.tabular.statistics import (
    explained_squares,
    group_sums,
    is_significant,
    noise_variance,
)
from fastnn.support.arrays import Array

DAY = 86400.0
PERIODS = (365.2425 * DAY, 7 * DAY, DAY)

MIN_COUNT = 3  # of a category that gets a flag
MANY_CATEGORIES = 32  # past which the target's mean in each is a feature too
OWN_SPELLING_ROWS = 30  # a spelling this common loses nothing as a category of its own
MIN_ROUGHNESS = 0.01  # of the target's variance, for whole numbers to count as codes
PRIOR_ROWS = (0.5, 50.0)  # the least and the most that pull a mean towards the overall one

CONSTANT = "it is constant"
IDENTIFIER = "its values hardly ever repeat, as with identifiers and free text"
MOSTLY_RARE = "most rows have a value too rare to learn from"


@dataclass
class Evidence:
    """What the training rows say of the target."""

    guide: Array  # (n_rows, n_guides): the target, centred, with variances that sum to 1
    weights: Array  # (n_rows,)
    folds: Array  # (n_rows,)

    def sums(self, codes: Array, n_codes: int) -> tuple[Array, Array]:
        return group_sums(codes, self.guide, self.weights, n_codes)

    def noise(self, totals: Array, sums: Array) -> float:
        return noise_variance(totals, sums, self.guide, self.weights)


class Settled(NamedTuple):
    column: Column
    n_flags: int = 0
    numbers: Array | None = None  # (n_rows,)
    codes: Array | None = None  # (n_rows,)
    held_out_means: Array | None = None  # (n_rows, n_means)

    def write_features(self, out: Array) -> None:
        self.column.write_features(self.numbers, self.codes, out)
        if self.held_out_means is not None:
            out[:, self.column.n_numbers + 1 :] = self.held_out_means


def settle(draft: Draft, evidence: Evidence, max_flags: int) -> Settled:
    column, numbers = draft.column, draft.numbers
    if column.kind == "ignore":
        return Settled(column)
    if not any(map(_varies, draft.arrays())):
        return _left_out(column, CONSTANT)
    if numbers is not None and column.kind == "date":
        present = numbers[~np.isnan(numbers)]
        column = replace(column, periods=tuple(p for p in PERIODS if _varies(present % p)))

    labels, codes = draft.labels, draft.codes
    if codes is not None:
        labels, codes = _merge_spellings(labels, codes, evidence)
    may_be_codes = column.kind == "number" and not draft.declared
    if numbers is not None and may_be_codes and _are_codes(numbers, evidence):
        column = replace(column, kind="code")
        labels, codes = _numbers_as_labels(numbers, labels, codes)
    if codes is None:
        return Settled(column, 0, numbers)
    settled = _settle_labels(column, numbers, labels, codes, evidence, max_flags)
    if settled.column.kind == "category" and not draft.declared and _is_mostly_rare(settled):
        return settled._replace(column=replace(settled.column, reason=MOSTLY_RARE))
    return settled


def _is_mostly_rare(settled: Settled) -> bool:
    """Whether most rows, gaps aside, count as unseen. A few chance repeats kept the column in."""
    labels = settled.column.labels
    *counts, n_unseen = np.bincount(np.asarray(settled.codes), minlength=len(labels) + 1).tolist()
    n_known = sum(n for label, n in zip(labels, counts, strict=True) if not is_gap_word(label))
    return bool(n_unseen > n_known)


def _left_out(column: Column, reason: str) -> Settled:
    return Settled(Column(column.name, "ignore", reason=reason))


def _varies(values: Array) -> bool:
    return bool(len(values) and (values != values[0]).any() and not np.isnan(values).all())


def _merge_spellings(
    labels: tuple[str, ...], codes: Array, evidence: Evidence
) -> tuple[tuple[str, ...], Array]:
    """Spellings such as "Bath" and "bath " are one category, unless the target tells them apart."""
    loose, families = distinct(list(map(loose_label, labels)))
    if len(loose) == len(labels):
        return labels, codes
    families = np.append(families, len(loose))  # for the rows without a label
    totals, sums = evidence.sums(codes, len(families))
    family_totals, family_sums = evidence.sums(families[codes], len(loose) + 1)
    gain = explained_squares(totals, sums) - explained_squares(family_totals, family_sums)
    freedom = int(np.count_nonzero(totals) - np.count_nonzero(family_totals))
    if is_significant(gain, freedom, evidence.noise(totals, sums)):
        return labels, codes
    commonest = np.empty(len(loose) + 1, np.intp)
    rising = np.argsort(totals, kind="stable")
    commonest[families[rising]] = rising
    merged = np.where(totals >= OWN_SPELLING_ROWS, np.arange(len(families)), commonest[families])
    return labels, merged[codes]


def _are_codes(numbers: Array, evidence: Evidence) -> bool:
    """Whether these are whole numbers whose neighbours have unrelated targets, as postcodes do.

    Each value's mean target is compared with the line through its neighbours' means. That leaves
    only noise if the target is smooth (Gasser, Sroka and Jennen-Steinmetz, 1986).
    """
    if (numbers[:100] % 1 > 0).any() or (numbers % 1 > 0).any():
        return False
    values, codes = np.unique(numbers, return_inverse=True)
    if not MANY_CATEGORIES < len(values) < 0.6 * max(len(numbers), evidence.weights.sum()):
        return False
    totals, sums = evidence.sums(codes, len(values))
    means, noise = sums / totals[:, None], evidence.noise(totals, sums)
    bumps = np.square(means[1:-1] - (means[:-2] + means[2:]) / 2).sum(axis=1)
    squares = bumps / (1 / totals[1:-1] + (1 / totals[:-2] + 1 / totals[2:]) / 4)
    # The median is blind to the few bumps of a step or a tail. For noise it is 0.455 of the mean.
    typical = min(np.median(squares) / 0.455, squares.mean())
    roughness = (typical - noise) * len(squares) / totals.sum()
    return roughness > MIN_ROUGHNESS and is_significant(
        typical * len(squares) / 4, len(squares) / 4, noise
    )


def _numbers_as_labels(
    numbers: Array, words: tuple[str, ...], word_codes: Array | None
) -> tuple[tuple[str, ...], Array]:
    values, places = np.unique(numbers, return_inverse=True)
    labels = (*words, *map(as_label, values[~np.isnan(values)].tolist()))
    codes = len(words) + places  # NaN sorts last, and so gets the code for no label
    if word_codes is not None:
        codes = np.where(word_codes < len(words), word_codes, codes)
    return labels, codes


def _settle_labels(
    column: Column,
    numbers: Array | None,
    labels: tuple[str, ...],
    codes: Array,
    evidence: Evidence,
    max_flags: int,
) -> Settled:
    totals = np.bincount(codes, evidence.weights, len(labels) + 1)[:-1]
    counts = np.bincount(codes, minlength=len(labels) + 1)[:-1]
    # Ties go by the label, so that neither the rows' order nor the dtype matters.
    by_label = np.argsort(
        np.array([label.strip().casefold() for label in labels], object), kind="stable"
    )
    ranked = by_label[np.argsort(-totals[by_label], kind="stable")][: np.count_nonzero(totals)]
    n_repeated = int(np.sum(counts > 1))

    if column.kind in ("category", "code"):
        n_common = np.sum(counts >= min(MIN_COUNT, max(len(codes) // 20, 1)))
        n_flags = min(int(n_common), max_flags)
        has_means = n_repeated > min(MANY_CATEGORIES, max_flags)
    else:  # every word among numbers must stay known, however rare
        n_flags, has_means = min(len(ranked), max_flags), False
    if column.kind == "category":
        if len(ranked) == 1 or not (n_flags or has_means):
            return _left_out(column, CONSTANT if len(ranked) == 1 else IDENTIFIER)
        if not has_means:
            ranked = ranked[counts[ranked] >= np.sort(counts)[-n_flags]]
        elif counts[counts > 1].sum() < len(codes) / 2:  # mostly identifiers
            ranked = ranked[counts[ranked] > 1]

    new_codes = np.full(len(labels) + 1, len(ranked))
    new_codes[ranked] = np.arange(len(ranked))
    codes = new_codes[codes]
    means, held_out = np.empty((len(ranked) + 1, 0), np.float32), None
    if has_means:
        means, held_out = _target_means(codes, len(ranked), evidence)
    column = replace(column, labels=tuple(labels[code] for code in ranked.tolist()), means=means)
    return Settled(column, n_flags, numbers, codes, held_out)


def _target_means(codes: Array, n_labels: int, evidence: Evidence) -> tuple[Array, Array]:
    """Each label's mean of the guide, shrunk by empirical Bayes (Micci-Barreca, 2001).

    Training rows get the means of the other folds, since their own would leak their targets.
    """
    totals, sums = evidence.sums(codes, n_labels + 1)
    noise = evidence.noise(totals, sums)
    prior_rows = np.clip(noise / max(1 - noise, 1e-9), *PRIOR_ROWS)
    held_out = np.zeros((len(codes), sums.shape[1]), np.float32)
    for fold in range(evidence.folds.max() + 1):
        rows = np.flatnonzero(evidence.folds == fold)
        own = codes[rows]
        own_totals, own_sums = group_sums(
            own, evidence.guide[rows], evidence.weights[rows], n_labels + 1
        )
        held_out[rows] = (sums - own_sums)[own] / ((totals - own_totals)[own, None] + prior_rows)
    return (sums / (totals[:, None] + prior_rows)).astype(np.float32), held_out
