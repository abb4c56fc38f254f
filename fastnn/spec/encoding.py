"""How a table's features become a network's inputs, as flat arrays that native code can follow.

A feature is a float64: a number, with NaN for a gap, or a category's code. Each feature owns a run
of inputs.

A category's inputs are flags: input `code` is 1 and the others 0. A code past the last sets none.

A number's inputs are, in this order:
- Its value, z / sqrt(1 + (bend * z)**2), where z = (x - median) / spread, cut off at +-MAX_Z.
  This is the robust scaling and smooth clipping of RealMLP (Holzmüller et al., 2024).
- If `flags_gaps`, a flag that is 1 for a gap. Everywhere else a gap counts as the median.
- A ramp from each knot to the next, which rises from 0 to 1 between them. This is the piecewise
  linear encoding of Gorishniy et al. (2022).

Ramps are 1 up to the one that x lies on, and 0 after it. So their product with a matrix is an
interpolation between two rows of its running sum, and a number costs three rows, not all of them.
"""

from dataclasses import dataclass

import numpy as np

from fastnn.support.arrays import Array
from fastnn.support.caching import cached_property

MAX_Z = 1e6


@dataclass(frozen=True, eq=False)
class Encoding:
    """Every array is (n_features,), unless it says otherwise. Features are never infinite."""

    is_number: Array  # bool
    n_flags: Array  # int64: of a category, and 0 for a number
    medians: Array  # float64
    spreads: Array  # float64, positive
    bends: Array  # float64: the value stays within +-1 / bend
    flags_gaps: Array  # bool: False for a category
    n_knots: Array  # int64: 0, or at least 2
    knots: Array  # float64 (sum of n_knots,): each feature's in turn, strictly rising

    @property
    def n_features(self) -> int:
        return len(self.is_number)

    @cached_property
    def n_inputs(self) -> int:
        return int(self.input_starts[-1])

    @cached_property
    def n_ramps(self) -> Array:
        return np.asarray(np.maximum(self.n_knots - 1, 0))

    @cached_property
    def input_starts(self) -> Array:
        """(n_features + 1,): where each feature's inputs start. A feature may have none."""
        widths = self.n_flags + self.is_number + self.flags_gaps + self.n_ramps
        return np.concatenate([[0], np.cumsum(widths)])

    @cached_property
    def knot_starts(self) -> Array:
        """(n_features + 1,): where each feature's knots start."""
        return np.concatenate([[0], np.cumsum(self.n_knots)])

    @cached_property
    def input_features(self) -> Array:
        """(n_inputs,): the feature that each input comes from."""
        return np.repeat(np.arange(self.n_features), np.diff(self.input_starts))

    def knots_of(self, feature: int) -> Array:
        return self.knots[self.knot_starts[feature] : self.knot_starts[feature + 1]]

    def ramps_of(self, feature: int) -> slice:
        """Where this feature's ramps lie among the inputs."""
        end = self.input_starts[feature + 1]
        return slice(end - self.n_ramps[feature], end)

    def inputs(self, features: Array) -> Array:
        """From (n_rows, n_features), all the inputs: (n_rows, n_inputs), in float32."""
        starts = self.input_starts[:-1]
        by_input = np.zeros((self.n_inputs, len(features)), np.float32)
        by_feature = np.ascontiguousarray(features.T)

        flagged, rows = np.nonzero(
            by_feature < np.where(self.is_number, -np.inf, self.n_flags)[:, None]
        )
        by_input[starts[flagged] + by_feature[flagged, rows].astype(np.intp), rows] = 1

        gaps = np.isnan(by_feature)
        by_input[starts[self.flags_gaps] + 1] = gaps[self.flags_gaps]

        x = np.where(gaps, self.medians[:, None], by_feature)
        with np.errstate(over="ignore"):
            z = np.clip((x - self.medians[:, None]) / self.spreads[:, None], -MAX_Z, MAX_Z)
        values = z / np.sqrt(1 + (self.bends[:, None] * z) ** 2)
        by_input[starts[self.is_number]] = values[self.is_number]

        for feature in np.flatnonzero(self.n_knots).tolist():
            steps = np.arange(self.n_knots[feature], dtype=np.float32)
            climbed = np.interp(x[feature], self.knots_of(feature), steps).astype(np.float32)
            np.clip(climbed - steps[:-1, None], 0, 1, out=by_input[self.ramps_of(feature)])
        return by_input.T
