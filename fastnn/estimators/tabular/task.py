"""Prepares a raw table for training: its schema, its encoding, its features and its folds."""

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastnn.backends.interface import Dataset, Units
from fastnn.estimators.tabular.budget import Budget, sample_rows
from fastnn.estimators.tabular.copies import find_observations
from fastnn.estimators.tabular.encoder import fit_encoding
from fastnn.estimators.tabular.folds import MIN_ROWS_TO_HOLD_OUT, deal_groups, deal_rows
from fastnn.estimators.tabular.moments import input_moments, screened
from fastnn.estimators.tabular.reading.detection import read_drafts
from fastnn.estimators.tabular.reading.frames import Table
from fastnn.estimators.tabular.reading.schema import Schema
from fastnn.estimators.tabular.recipe import Recipe
from fastnn.estimators.tabular.statistics import as_evidence
from fastnn.estimators.tabular.targets import Targets
from fastnn.estimators.tabular.vocabulary import Evidence, settle
from fastnn.spec.encoding import Encoding
from fastnn.spec.losses import softmax
from fastnn.support.arrays import Array, require_memory
from fastnn.support.caching import cached_property

MAX_FLAGS, MIN_FLAGS = 100, 8  # of one column
FLAG_BUDGET = 2000  # which a wide table's columns share
N_COLUMNS_PROBED = 30


class Examples(NamedTuple):
    """Rows as the user gave them."""

    table: Table
    targets: Targets
    weights: Array | None = None  # (n_rows,)
    groups: Array | None = None  # (n_rows,) whole numbers

    def take(self, rows: Array) -> "Examples":
        weights, groups = (None if v is None else v[rows] for v in (self.weights, self.groups))
        return Examples(self.table.take(rows), self.targets.take(rows), weights, groups)

    def without_weightless_rows(self) -> "Examples":
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))

    def sample(self, size: float, random: Any) -> "Examples":
        if size >= self.table.n_rows:
            return self
        classes = self.targets.Y if self.targets.labelled else None
        rows, weights = sample_rows(int(size), self.table.n_rows, classes, self.weights, random)
        return self.take(rows)._replace(weights=weights)


@dataclass
class Task:
    """What all the networks share. An own validation set comes after the training rows."""

    schema: Schema
    encoding: Encoding
    features: Array  # (n_rows, n_features)
    targets: Targets
    weights: Array  # (n_rows,), in observations
    folds: Array  # (n_training_rows,)
    input_scales: Array  # (n_inputs,), as are the next two
    input_means: Array
    input_variances: Array

    @cached_property
    def start_logits(self) -> Array:
        training = np.arange(len(self.folds))
        return self.targets.take(training).best_constant(self.weights[training])

    @cached_property
    def is_ramp(self) -> Array:
        """(n_inputs,)"""
        ramp_starts = self.encoding.input_starts[1:] - self.encoding.n_ramps
        return np.arange(self.encoding.n_inputs) >= ramp_starts[self.encoding.input_features]

    @cached_property
    def n_trained_rows(self) -> int:
        """Of one fold."""
        return len(self.split(0)[0])

    def dataset(self, rows: Array, units: Units, smoothing: float) -> Dataset:
        """These rows, with that share of each label spread over the classes by their frequency."""
        Y, labelled = self.targets.Y[rows], self.targets.labelled
        if labelled and smoothing:
            frequencies = softmax(self.start_logits[None])
            soft = np.tile((smoothing * frequencies).astype(np.float32), (len(rows), 1))
            soft[np.arange(len(rows)), Y] += 1 - smoothing
            Y, labelled = soft, False
        features, weights = self.features[rows], self.weights[rows]
        return Dataset(
            features, Y, labelled, weights, weights.sum(), 0, units=units, encoding=self.encoding
        )

    def split(self, fold: int) -> tuple[Array, Array]:
        """The rows that this fold's networks train on, and those that they are judged on."""
        n_training = len(self.folds)
        if n_training < len(self.features):
            return np.arange(n_training), np.arange(n_training, len(self.features))
        held = self.folds == fold % max(self.folds.max() + 1, 1)
        return np.flatnonzero(~held), np.flatnonzero(held)


def prepare_within(
    budget: Budget,
    training: Examples,
    validation: Examples | None,
    column_types: dict[str, str],
    recipe: Recipe,
    random: Any,
) -> Task:
    """Prepare all the rows, or as large a sample as leaves most of the time for training."""
    table, size = training.table, float("inf")
    sampler = np.random.default_rng(random.integers(2**62))
    if budget.limited:
        top = table.take(slice(0, 1))
        probed = table.names[:: len(table.names) // N_COLUMNS_PROBED + 1]
        text_share = np.mean([top.column(name).dtype_kind not in "biufmM" for name in probed])
        size = budget.first_sample_size(len(table.names), round(text_share * len(table.names)))
    seed = random.integers(2**62)
    while True:
        started, sample = time.monotonic(), training.sample(size, sampler)
        task = _prepare(sample, column_types, recipe, np.random.default_rng(seed), budget)
        if validation is not None:
            task = _with_validation(task, validation.sample(size, sampler))
        size = budget.larger_sample_size(sample.table.n_rows, time.monotonic() - started)
        if sample is training or not size:
            return task


def _prepare(
    examples: Examples, column_types: dict[str, str], recipe: Recipe, random: Any, budget: Budget
) -> Task:
    table, targets, weights, groups = examples
    require_memory(16 * table.n_rows * len(table.names), "this table")
    drafts = []
    for draft in read_drafts(table, column_types):
        drafts.append(draft)
        budget.check()

    rows, weights, folds = find_observations(drafts, targets.Y, weights, recipe.n_folds, random)
    targets = targets.take(rows)
    if groups is not None:
        folds = deal_groups(groups[rows], weights, recipe.n_folds, random)
    elif folds is None or len(rows) < MIN_ROWS_TO_HOLD_OUT:
        folds = deal_rows(targets.strata, weights, recipe.n_folds, random)
    weights = _with_class_weights(targets, weights)
    evidence = Evidence(targets.guide(weights), weights, folds)

    n_labelled = sum(draft.codes is not None for draft in drafts)
    max_flags = min(max(FLAG_BUDGET // max(n_labelled, 1), MIN_FLAGS), MAX_FLAGS)
    all_rows = np.array_equal(rows, np.arange(table.n_rows))
    columns = []
    for draft in drafts:
        columns.append(settle(draft if all_rows else draft.take(rows), evidence, max_flags))
        budget.check()
    schema = Schema(tuple(settled.column for settled in columns), table.named)

    features = schema.blank_features(len(rows))
    for position, _, span in schema.spans():
        columns[position].write_features(features[:, span])
        budget.check()
    encoding, scales = fit_encoding(columns, features, evidence, recipe, budget.check)
    means, variances, _ = moments = input_moments(encoding, features, evidence, budget.check)
    scales = screened(scales, encoding, moments)
    return Task(schema, encoding, features, targets, weights, folds, scales, means, variances)


def _with_class_weights(targets: Targets, weights: Array) -> Array:
    if targets.class_weights is None:
        return weights
    weighted = weights * targets.class_weights[targets.Y]
    return np.asarray(weighted * (weights.sum() / weighted.sum()))


def _with_validation(task: Task, validation: Examples) -> Task:
    table, targets, weights, _ = validation
    try:
        features = task.schema.read(table, "the model")
    except ValueError as error:
        raise ValueError(f"in X_val, {error}") from None
    weights = np.ones(table.n_rows) if weights is None else as_evidence(weights)
    return replace(
        task,
        features=np.concatenate([task.features, features]),
        targets=replace(targets, Y=np.concatenate([task.targets.Y, targets.Y])),
        weights=np.concatenate([task.weights, _with_class_weights(targets, weights)]),
    )
