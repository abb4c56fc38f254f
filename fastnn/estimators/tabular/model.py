"""A fitted tabular model, apart from what its outputs mean."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fastnn.estimators.tabular.reading.frames import Table
from fastnn.estimators.tabular.reading.schema import Schema
from fastnn.model.ensemble import PackedEnsemble
from fastnn.model.network import Network
from fastnn.spec.encoding import Encoding
from fastnn.spec.losses import LOSSES, Link
from fastnn.support.arrays import Array, TableLike
from fastnn.support.caching import cached_property


@dataclass(frozen=True, eq=False)
class TabularModel:
    """X -> schema -> features -> encoding -> inputs -> networks -> outputs."""

    schema: Schema
    encoding: Encoding
    folds: list[list[Network]]  # the logits of each fold's networks sum to that fold's
    input_means: Array  # (n_inputs,): over the training rows
    importances: Array | None = None  # (n_columns,); version 1 files have none

    @property
    def n_outputs(self) -> int:
        return self.folds[0][0].sizes[-1]

    @property
    def link(self) -> Link:
        return LOSSES[self.folds[0][0].loss].link

    def features(self, X: TableLike, reader: str) -> Array:
        """(n_rows, n_features). `reader` names the estimator in errors."""
        if isinstance(X, Mapping) and self.schema.named:
            try:
                return np.array([self.schema.read_row(X)], np.float64)
            except KeyError:
                pass  # the general way copes, or says what is wrong
        return self.schema.read(Table.of(X), reader)

    @cached_property
    def _packed(self) -> PackedEnsemble:
        return PackedEnsemble(self.encoding, self.folds)

    def outputs(self, features: Array) -> Array:
        """(n_rows, n_outputs): the mean over the folds of the link of their logits."""
        return self._packed.predict(features)
