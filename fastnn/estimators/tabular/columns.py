"""How one column becomes inputs. A fitted column holds plain arrays, and is saved as it is."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from fastnn.estimators.tabular.cuts import find_cuts
from fastnn.estimators.tabular.frames import RawColumn, as_floats, as_label, distinct, loosely
from fastnn.support.arrays import Array

# The sizes of the kinds of input, which set how fast each is learnt. Saved models rely on them.
VALUE_SCALE, RAMP_SCALE, FLAG_SCALE = 3.0, 2.0, 0.8
CLIP = 3.0  # interquartile ranges, which a scaled value approaches but never reaches
HUGE = 1e150  # stands in for anything larger, so that differences and squares stay finite
DAY = 86400.0
PERIODS = {"year": 365.2425 * DAY, "week": 7 * DAY, "day": DAY}

MIN_COUNT = 3  # of a category that gets an input of its own
MANY_CATEGORIES = 32  # from which the target's mean in each is an input too
PRIOR_ROWS = 10  # that pull such a mean towards the overall one

Entry: TypeAlias = tuple[int | Array, Array]  # for each row, one of the inputs and its value


def read_numbers(column: RawColumn, reading: str) -> Array:
    """`reading` is "number", "text" (numbers among words for gaps), "time", or a period's name."""
    times = reading not in ("number", "text")
    values, unread = as_floats(column.values, times)
    if unread is not None and reading == "number":
        raise ValueError(f"column {column.name!r} held numbers in training, but now has {unread!r}")
    if unread is not None and times and np.isnan(values).all():
        raise ValueError(f"column {column.name!r} held dates in training, but now has {unread!r}")
    return np.asarray(values % PERIODS[reading] if reading in PERIODS else values.clip(-HUGE, HUGE))


@dataclass
class NumberColumn:
    """A robustly scaled value, a flag for gaps, and for each knot a hat that peaks there."""

    position: int
    reading: str
    median: float
    spread: float
    flags_gaps: bool
    knots: Array

    @classmethod
    def fit(
        cls, position: int, reading: str, x: Array, targets: Array, n_quantiles: int, n_cuts: int
    ) -> Self | None:
        present = ~np.isnan(x)
        values = np.sort(x := x[present])
        if not len(values) or (values[0] == values[-1] and present.all()):
            return None

        def quantiles(count: int) -> Array:
            ranks: Array = np.linspace(0, len(values) - 1, count + 1).round().astype(int)
            return values[ranks]

        low, lower, median, upper, high = quantiles(4).tolist()
        cuts = find_cuts(x, targets[present], n_cuts) if n_cuts else []
        knots = np.unique([*quantiles(n_quantiles), *cuts])
        knots = knots[np.diff(knots, prepend=-np.inf) > 1 / HUGE]
        spread = upper - lower or (high - low) / 2 or 1.0
        if len(knots) < 3:  # the value says as much
            knots = knots[:0]
        return cls(position, reading, median, spread, not present.all(), knots)

    @property
    def n_hats(self) -> int:
        return max(len(self.knots) - 1, 0)

    @property
    def width(self) -> int:
        return 1 + self.flags_gaps + self.n_hats

    def read(self, column: RawColumn) -> Array:
        return read_numbers(column, self.reading)

    def entries(self, x: Array) -> Iterator[Entry]:
        missing = np.isnan(x)
        x = np.where(missing, self.median, x)
        distance = x - self.median
        yield 0, VALUE_SCALE * distance / np.hypot(self.spread, distance / CLIP)
        if self.flags_gaps:
            yield 1, FLAG_SCALE * missing
        if n_hats := self.n_hats:
            places = np.interp(x, self.knots, np.arange(-1.0, n_hats))  # the first knot has no hat
            lower = np.minimum(places, n_hats - 2).astype(np.int32) * (places > 0)
            past, size = places - lower, RAMP_SCALE / n_hats**0.5
            yield lower + (self.width - n_hats), size * (1 - np.abs(past))
            yield lower + (self.width - n_hats + 1), size * np.maximum(past, 0)


def read_labels(column: RawColumn) -> tuple[list[str], Array]:
    found, places = distinct(column.values)
    return [as_label(value) for value in found], places


def mean_targets(codes: Array, targets: Array, n_codes: int) -> Array:
    """For each category, of a centred target."""
    sums = np.column_stack([np.bincount(codes, column, n_codes) for column in targets.T])
    means: Array = sums / (np.bincount(codes, minlength=n_codes) + PRIOR_ROWS)[:, None]
    return means


@dataclass
class CategoryColumn:
    """A flag for each common category and, if there are many, the target's mean in each."""

    position: int
    labels: list[str]  # the commonest first. The code after theirs is for all others
    n_flags: int
    means: Array

    @classmethod
    def fit(cls, position: int, column: RawColumn, targets: Array, max_flags: int) -> Self | None:
        names, places = read_labels(column)
        labels, merged = np.unique(np.array(names, object), return_inverse=True)
        counts = np.bincount(merged[places])
        ranked = np.argsort(-counts, kind="stable")
        common = int(np.sum(counts >= min(MIN_COUNT, max(len(places) // 20, 1))))
        n_flags, n_repeated = min(common, max_flags), int(np.sum(counts > 1))
        many = n_repeated > min(MANY_CATEGORIES, max_flags)
        if len(labels) == 1 or not (n_flags or many):  # a constant, or an identifier
            return None
        kept = labels[ranked[: n_repeated if many else n_flags]].tolist()
        fitted = cls(position, kept, n_flags, np.empty((len(kept) + 1, 0), np.float32))
        if many:
            fitted.means = mean_targets(fitted.read(column), targets, len(kept) + 1)
        return fitted

    @property
    def width(self) -> int:
        return self.n_flags + int(self.means.shape[1])

    def read(self, column: RawColumn) -> Array:
        names, places = read_labels(column)
        code_of = {label: code for code, label in enumerate(self.labels)}
        if unknown := set(names) - code_of.keys():
            alike = {loosely(label): code for label, code in reversed(code_of.items())}
            code_of |= {name: alike.get(loosely(name), len(self.labels)) for name in unknown}
        codes: Array = np.array([code_of[name] for name in names])[places]
        return codes

    def entries(self, codes: Array) -> Iterator[Entry]:
        if self.n_flags:
            yield np.minimum(codes, self.n_flags - 1), FLAG_SCALE * (codes < self.n_flags)
        yield from enumerate(self.means[codes].T, self.n_flags)

    def hold_out_means(self, codes: Array, targets: Array, folds: Array, out: Array) -> None:
        """Give training rows the means of the other folds: their own would leak their targets."""
        for fold in np.unique(folds):
            held = folds == fold
            means = mean_targets(codes[~held], targets[~held], len(self.means))
            out[held, self.n_flags :] = means[codes[held]]
