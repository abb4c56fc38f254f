"""Spends `max_seconds`: on how many rows, and when to give up."""

import math
import time
from typing import Any

import numpy as np

from fastnn.support.arrays import Array

OVERRUN_SHARE, OVERRUN_SECONDS = 0.15, 0.8  # allowed, where a model cannot be had sooner
PREPARING_SHARE = 0.4  # of the time, for reading and encoding
CELLS_A_SECOND = 4e6  # numbers that a modest core reads and encodes
TEXT_CELLS = 20  # the cost of a text that must be parsed, in numbers
MIN_ROWS, MIN_CELLS = 500, 100_000  # a sample is never smaller than either
ROWS_OF_A_CLASS, FEWEST_OF_A_CLASS = 20, 3  # that a sample keeps, where there are so many


class Budget:
    def __init__(self, seconds: float, started: float) -> None:
        self.seconds = seconds
        self.deadline = started + seconds
        self.last_moment = self.deadline + max(OVERRUN_SHARE * seconds, OVERRUN_SECONDS)
        self.prepared_by = started + PREPARING_SHARE * seconds

    @property
    def limited(self) -> bool:
        return self.seconds < math.inf

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def check(self) -> None:
        if time.monotonic() > self.last_moment:
            raise self.exhausted()

    def exhausted(self) -> TimeoutError:
        return TimeoutError(
            f"no model can be trained on this table within max_seconds={self.seconds:g}. "
            "Allow more time, or give fewer columns"
        )

    def first_sample_size(self, n_columns: int, n_text_columns: int) -> float:
        """A cautious guess. `larger_sample_size` corrects it by the clock."""
        row_cells = n_columns + TEXT_CELLS * n_text_columns
        affordable = (self.prepared_by - time.monotonic()) * CELLS_A_SECOND / row_cells
        return max(affordable, MIN_CELLS / row_cells, MIN_ROWS)

    def larger_sample_size(self, n_rows: int, seconds_taken: float) -> float:
        """The rows that there is time to prepare instead, or 0 unless that is twice as many."""
        growth = (self.prepared_by - time.monotonic()) / max(seconds_taken, 1e-6)
        return n_rows * growth if growth >= 2 else 0


def sample_rows(
    size: int, n_rows: int, classes: Array | None, weights: Array | None, random: Any
) -> tuple[Array, Array | None]:
    """About `size` rows, and weights by which they stand for all the rows.

    Heavy rows are likelier to be drawn, and rare classes are kept whole.
    """
    if classes is None and weights is None:
        return np.sort(random.choice(n_rows, size, replace=False, shuffle=False)), None
    chances = np.full(n_rows, size / n_rows) if weights is None else size * weights / weights.sum()
    if classes is not None:
        expected = np.bincount(classes, chances)
        wanted = min(ROWS_OF_A_CLASS, max(size / len(expected), FEWEST_OF_A_CLASS))
        chances *= np.maximum(wanted / np.maximum(expected, 1e-300), 1)[classes]
    rows = np.flatnonzero(random.random(n_rows) < chances)
    given = 1.0 if weights is None else weights[rows]
    return rows, given / np.minimum(chances[rows], 1)
