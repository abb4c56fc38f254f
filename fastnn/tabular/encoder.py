"""A whole table as a network's inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastnn.arrays import Array, require_memory, row_tiles
from fastnn.tabular.columns import PERIODS, CategoryColumn, NumberColumn, read_numbers
from fastnn.tabular.frames import RawColumn, kind_of
from fastnn.tabular.recipe import Recipe

# A wide table's columns share these inputs between them.
RAMP_BUDGET, FLAG_BUDGET = 400, 2000
MAX_FLAGS = 100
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

    def _parts(self, inputs: Array) -> list[Array]:
        ends = np.cumsum([column.width for column in self.columns], dtype=int)
        return np.hsplit(inputs, ends)[:-1]

    def tiles(self, table: list[RawColumn]) -> Iterator[tuple[slice, Array]]:
        values, width = [c.read(table[c.position]) for c in self.columns], len(self.groups)
        for rows in row_tiles(len(table[0].values), width, 4096):
            inputs = np.zeros((rows.stop - rows.start, width), np.float32)
            for column, read, out in zip(self.columns, values, self._parts(inputs), strict=True):
                column.encode(read[rows], out)
            yield rows, inputs

    def training_inputs(self, table: list[RawColumn], targets: Array, folds: Array) -> Array:
        require_memory(8 * len(folds) * len(self.groups), "this table, encoded,")
        inputs = np.empty((len(folds), len(self.groups)), np.float32)
        for rows, tile in self.tiles(table):
            inputs[rows] = tile
        for column, out in zip(self.columns, self._parts(inputs), strict=True):
            if isinstance(column, CategoryColumn) and column.means.size:
                column.hold_out_means(column.read(table[column.position]), targets, folds, out)
        return inputs
