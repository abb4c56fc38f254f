"""A whole table as a network's inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from fastnn.estimators.tabular.columns import (
    PERIODS,
    CategoryColumn,
    Entry,
    NumberColumn,
    read_numbers,
)
from fastnn.estimators.tabular.frames import RawColumn, kind_of
from fastnn.estimators.tabular.recipe import Recipe
from fastnn.support.arrays import Array, Rows, dense, require_memory, row_tiles

# A wide table's columns share these inputs between them.
RAMP_BUDGET, FLAG_BUDGET = 400, 2000
MAX_FLAGS = 100
SPARSE_ROWS, SPARSE_SHARE = 1000, 0.2
READINGS = {"number": ["number"], "text": ["text"], "time": ["time", *PERIODS], "category": []}


@dataclass
class Encoder:
    columns: list[NumberColumn | CategoryColumn]

    @classmethod
    def fit(cls, table: list[RawColumn], targets: Array, recipe: Recipe) -> Self:
        """`targets` is a centred matrix whose columns' variances sum to 1."""
        kinds = [kind_of(column) for column in table]
        n_numbers = sum(len(READINGS[kind]) for kind in kinds)
        n_quantiles = min(max(RAMP_BUDGET // max(n_numbers, 1), 1), recipe.n_quantiles)
        n_cuts = min(n_quantiles, recipe.n_cuts)
        max_flags = min(max(FLAG_BUDGET // max(kinds.count("category"), 1), 8), MAX_FLAGS)
        fitted: list[NumberColumn | CategoryColumn | None] = []
        for position, (column, kind) in enumerate(zip(table, kinds, strict=True)):
            if kind == "category":
                fitted.append(CategoryColumn.fit(position, column, targets, max_flags))
            for reading in READINGS[kind]:
                x = read_numbers(column, reading)
                fitted.append(NumberColumn.fit(position, reading, x, targets, n_quantiles, n_cuts))
        return cls([column for column in fitted if column is not None])

    @property
    def groups(self) -> Array:
        """Each input's column. A table with nothing to learn from gets one input, always 0."""
        widths = [column.width for column in self.columns] or [1]
        return np.repeat(np.arange(len(widths)), widths)

    def _spans(self) -> Iterator[tuple[NumberColumn | CategoryColumn, slice]]:
        end = 0
        for column in self.columns:
            yield column, slice(end, end := end + column.width)

    def _hats(self) -> Iterator[slice]:
        for column, span in self._spans():
            if isinstance(column, NumberColumn):
                yield slice(span.stop - column.n_hats, span.stop)

    def tiles(self, table: list[RawColumn]) -> Iterator[tuple[slice, Rows]]:
        """The inputs for runs of rows: sparse if that saves time, and otherwise dense."""
        values, width = [c.read(table[c.position]) for c in self.columns], len(self.groups)
        for rows in row_tiles(len(table[0].values), width, 4096):
            entries = [
                (span.start + place, value)
                for (column, span), read in zip(self._spans(), values, strict=True)
                for place, value in column.entries(read[rows])
            ]
            yield rows, _matrix(entries, rows.stop - rows.start, width)

    def training_inputs(self, table: list[RawColumn], targets: Array, folds: Array) -> Array:
        """With ramps in place of hats. They span the same functions, but learn smoother ones."""
        require_memory(8 * len(folds) * len(self.groups), "this table, encoded,")
        inputs = np.empty((len(folds), len(self.groups)), np.float32)
        for rows, tile in self.tiles(table):
            inputs[rows] = dense(tile)
            for hats in self._hats():
                backwards = inputs[rows, hats][:, ::-1]
                np.cumsum(backwards, axis=1, out=backwards)
        for column, span in self._spans():
            if isinstance(column, CategoryColumn) and column.means.size:
                codes = column.read(table[column.position])
                column.hold_out_means(codes, targets, folds, inputs[:, span])
        return inputs

    def adapt(self, first_layer: Array) -> None:
        """Make weights that were trained on ramps take hats, of which only two are non-zero."""
        for hats in self._hats():
            first_layer[hats] = np.cumsum(first_layer[hats], axis=0, dtype=np.float64)


def _matrix(entries: list[Entry], n_rows: int, width: int) -> Rows:
    places = np.empty((len(entries), n_rows), np.int32)
    values = np.empty((len(entries), n_rows), np.float32)
    for number, entry in enumerate(entries):
        places[number], values[number] = entry
    if n_rows >= SPARSE_ROWS and 0 < len(entries) < SPARSE_SHARE * width:
        starts = np.arange(n_rows + 1) * len(entries)
        return csr_array((values.T.ravel(), places.T.ravel(), starts), (n_rows, width))
    inputs = np.zeros((n_rows, width), np.float32)
    inputs[np.arange(n_rows), places] = values
    return inputs
