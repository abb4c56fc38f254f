"""Checks the target, and puts it in the form that the networks learn."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri
from sklearn.utils import check_array, column_or_1d

from fastnn.estimators.tabular.reading.values import distinct, is_missing
from fastnn.estimators.tabular.statistics import sorted_quantiles
from fastnn.spec.losses import LOSSES, Link
from fastnn.support.arrays import Array, TableLike

MAX_GUIDES = 32  # classes or targets that guide the encoding of the columns
MAX_QUANTILE_GUIDE = 4.0  # a wild value must not steer the knots of a model that ignores it
MAX_SCALING_ROWS = 50_000
PERCENTILES = np.arange(1, 100) / 100


def read_target(y: TableLike, n_rows: int, name: str = "y", rows_of: str = "X") -> Array:
    """(n_rows,), or (n_rows, n_targets) if there are several."""
    if np.ma.is_masked(y):
        raise ValueError(f"{name} has masked values, which are missing: drop those rows")
    y = np.asarray(y, object if isinstance(y, (list, tuple)) else None)
    if y.ndim != 2 or y.shape[1] == 1:
        y = column_or_1d(y, warn=True)
    if y.dtype.kind in "OUTmM":
        found = distinct(y.ravel())[0]
        if any(map(is_missing, found)):
            raise ValueError(f"{name} has missing values (None, NaN or blanks): drop those rows")
        others = [value for value in found if not isinstance(value, str)]
        if 0 < len(others) < len(found):
            raise ValueError(f"{name} mixes text with other values, such as {others[0]!r}")
        y = np.array(y.tolist()) if others and y.dtype == object else y
    y = check_array(y, dtype=None, ensure_2d=False, input_name=name)
    if len(y) != n_rows:
        raise ValueError(f"{rows_of} has {n_rows} rows, but {name} has {len(y)}")
    return np.asarray(y)


@dataclass(frozen=True)
class Targets:
    Y: Array  # (n_rows,) class indices, or (n_rows, n_outputs) in float32
    n_outputs: int
    loss: str
    quantiles: tuple[float, ...] = ()  # one for each output
    class_weights: Array | None = None  # (n_outputs,)

    @property
    def labelled(self) -> bool:
        return self.Y.ndim == 1

    @property
    def link(self) -> Link:
        return LOSSES[self.loss].link

    @property
    def strata(self) -> Array:
        """(n_rows,): what folds should be alike in."""
        return self.Y if self.labelled else self.Y[:, 0]

    def take(self, rows: Array) -> Self:
        return replace(self, Y=self.Y[rows])

    def guide(self, weights: Array) -> Array:
        """(n_rows, n_guides): the target as a centred matrix whose variances sum to 1."""
        if self.labelled:
            commonest = np.argsort(-np.bincount(self.Y, weights), kind="stable")[:MAX_GUIDES]
            matrix = self.Y[:, None] == commonest[: 1 if len(commonest) == 2 else None]
        elif self.quantiles:
            one_of_each = self.Y[:, :: len(set(self.quantiles))][:, :MAX_GUIDES]
            matrix = one_of_each.clip(-MAX_QUANTILE_GUIDE, MAX_QUANTILE_GUIDE)
        else:
            matrix = self.Y[:, :MAX_GUIDES]
        centred = matrix - np.average(matrix, axis=0, weights=weights)
        variance = np.average(np.square(centred).sum(axis=1), weights=weights)
        return np.asarray(centred / (np.sqrt(variance) or 1))

    def best_constant(self, weights: Array) -> Array:
        """(n_outputs,): the logits to start from. A rare class would take long to get there."""
        if self.labelled:
            totals = np.bincount(self.Y, weights, self.n_outputs)
            logits = np.log(totals / totals.sum() + 1e-9)
            return np.asarray(logits - logits.max())
        if self.quantiles:
            return np.asarray(ndtri(self.quantiles) * (np.ptp(self.Y, axis=0) > 0))
        if self.loss == "binary_cross_entropy":
            shares = np.average(self.Y, axis=0, weights=weights).clip(1e-9, 1 - 1e-9)
            return np.asarray(np.log(shares / (1 - shares)))
        return np.zeros(self.n_outputs)


@dataclass(frozen=True, eq=False)
class TargetScale:
    """From the networks' outputs to a regressor's predictions. Each array is (n_outputs,).

    First z = shift + scale * output. If there are `widths`, z becomes centre + width * sinh(z).
    The result is kept between `lowest` and `highest`.
    """

    shifts: Array
    scales: Array
    lowest: Array  # 0 for a target that was never negative, or else -inf
    highest: Array  # 0 for one that was never positive, or else inf
    centres: Array | None = None
    widths: Array | None = None

    @classmethod
    def fit(cls, y: Array, weights: Array, loss: str) -> Self:
        """`y` is (n_rows, n_outputs), and every weight is positive."""
        lowest = np.where(y.min(axis=0) >= 0, 0, -np.inf)
        highest = np.where((y.max(axis=0) <= 0) & (lowest < 0), 0, np.inf)
        if loss == "quantile":
            stride = len(y) // MAX_SCALING_ROWS + 1
            fits = [_fit_sinh(column[::stride], weights[::stride]) for column in y.T]
            shifts, scales, centres, widths = np.array(fits).T.copy()
            return cls(shifts, scales, lowest, highest, centres, widths)
        units = np.abs(y).max(axis=0)  # so that no square overflows
        y = y / np.where(units > 0, units, 1)
        means = np.average(y, axis=0, weights=weights)
        if loss == "poisson":
            return cls(np.zeros_like(means), units * means, lowest, highest)
        deviations = np.sqrt(np.average(np.square(y - means), axis=0, weights=weights))
        return cls(units * means, units * deviations, lowest, highest)

    def to_outputs(self, y: Array) -> Array:
        z = y if self.widths is None else np.arcsinh((y - self.centres) / self.widths)
        scales = np.where(self.scales > 0, self.scales, 1)
        return np.ascontiguousarray(z / scales - self.shifts / scales, np.float32)

    def to_predictions(self, outputs: Array) -> Array:
        z = outputs * self.scales + self.shifts
        if self.widths is not None:
            z = self.centres + self.widths * np.sinh(z)
        return np.asarray(np.minimum(np.maximum(z, self.lowest), self.highest))


def _fit_sinh(y: Array, weights: Array) -> tuple[float, float, float, float]:
    """The shift, scale, centre and width that make y most nearly normal (Johnson, 1949).

    Quantiles pass through any rising function unchanged. So they can be learnt on this scale, where
    a heavy tail does not drown the small values. Percentiles decide it, which a wild value cannot.
    """
    order = np.argsort(y)
    percentiles = sorted_quantiles(y[order], weights[order], PERCENTILES)
    median, span = percentiles[len(percentiles) // 2], np.ptp(percentiles) or np.ptp(y)
    if not span:
        return 0.0, 0.0, median, 1.0
    if not np.ptp(percentiles):
        return 0.0, 1.0, median, span
    normal = ndtri(PERCENTILES)

    def normality(candidate: tuple[float, float]) -> float:
        centre, width = candidate
        return float(np.corrcoef(np.arcsinh((percentiles - centre) / width), normal)[0, 1])

    centres = (median, percentiles[0], percentiles[-1])
    widths = span * np.geomspace(1, 1e-8, 17)
    centre, width = max(((c, w) for w in widths for c in centres), key=normality)
    z = np.arcsinh((percentiles - centre) / width)
    return z.mean(), z.std(), centre, width
