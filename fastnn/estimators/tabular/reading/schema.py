"""The fitted schema: how each column becomes features. Prediction only applies it."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from fastnn.estimators.tabular.reading.clock_format import ClockFormat
from fastnn.estimators.tabular.reading.date_format import DateFormat
from fastnn.estimators.tabular.reading.frames import RawColumn, Table
from fastnn.estimators.tabular.reading.labels import as_label, loose_label
from fastnn.estimators.tabular.reading.number_format import HUGE, NumberFormat
from fastnn.estimators.tabular.reading.values import is_gap_word, is_missing
from fastnn.support.arrays import Array
from fastnn.support.caching import cached_property

Format: TypeAlias = NumberFormat | DateFormat | ClockFormat

N_WORDS_SHOWN = 4
FEW_ROWS = 16  # up to which reading by rows is quicker than by columns


@dataclass(frozen=True, eq=False)
class Column:
    """One column of X. Its features are, in this order and where it has them:

    1. its number, if it has a `format`, with NaN for a gap;
    2. that number modulo each of the `periods`;
    3. its code, if it has `labels`: the label's place among them, or len(labels) for any other;
    4. the row of `means` for that code.
    """

    name: str
    kind: str  # "number", "date", "clock", "category", "ignore" or "code" (number and category)
    format: Format | None = None
    periods: tuple[float, ...] = ()  # in seconds
    labels: tuple[str, ...] = ()  # categories, or words among numbers; the commonest first
    means: Array = field(default_factory=lambda: np.empty((1, 0)))  # (n_labels + 1, n_means)
    reason: str = ""  # why it is ignored, wholly or for the most part

    @cached_property
    def n_numbers(self) -> int:
        return (self.format is not None) + len(self.periods)

    @cached_property
    def n_features(self) -> int:
        return self.n_numbers + bool(self.labels) + int(self.means.shape[1])

    # Categories

    def _loosely(self, label: str) -> str:
        return loose_label(label)

    @cached_property
    def _exact_codes(self) -> dict[str, int]:
        return {label: code for code, label in enumerate(self.labels)}

    @cached_property
    def _loose_codes(self) -> dict[str, int]:
        """Where spellings were told apart, yet another one goes to the commonest."""
        return {self._loosely(label): code for label, code in reversed(self._exact_codes.items())}

    def code_of(self, value: Any) -> int:
        label = value if type(value) is str else as_label(value)
        code = self._exact_codes.get(label)
        if code is None:
            return self._loose_codes.get(self._loosely(label), len(self.labels))
        return code

    # Reading

    def read_value(self, value: Any) -> tuple[float, int]:
        """Its number and its code."""
        if self.format is None:
            return math.nan, self.code_of(value)
        if is_missing(value):
            return math.nan, len(self.labels)
        try:
            number = self.format.parse(value)
        except ValueError as error:
            raise ValueError(f"column {self.name!r} has {value!r}, but {error}") from None
        if number is None:
            return self._read_word(value)
        return number, self.code_of(number) if self.kind == "code" else len(self.labels)

    def _read_word(self, word: Any) -> tuple[float, int]:
        code = self.code_of(word)
        if code < len(self.labels):
            return number_in_word(self.format, self.labels[code]), code
        if is_gap_word(word):
            return math.nan, code
        held = {"date": "dates", "clock": "clock times or durations"}.get(self.kind, "numbers")
        raise ValueError(f"column {self.name!r} held {held} in training, but now has {word!r}")

    def read(self, raw: RawColumn) -> tuple[Array, Array | int]:
        """Each row's number and code."""
        try:
            numbers = None if self.format is None else self.format.convert(raw)
        except ValueError as error:
            example = next(value for value in raw.values if not is_missing(value))
            raise ValueError(f"column {self.name!r} has {example}, but {error}") from None
        if numbers is not None and self.kind != "code":
            return numbers, len(self.labels)
        found, places = raw.distinct()
        read = np.array([self.read_value(value) for value in found])
        return read[places, 0], read[:, 1].astype(np.intp)[places]

    def write_features(self, numbers: Any, codes: Any, out: Array) -> None:
        """From what `read` gives. `out` is (n_rows, n_features)."""
        if self.format is not None:
            out[:, 0] = numbers
        for place, period in enumerate(self.periods, 1):
            out[:, place] = numbers % period
        if self.labels:
            out[:, self.n_numbers] = codes
            out[:, self.n_numbers + 1 :] = self.means[codes]

    def features_of(self, value: Any) -> list[float]:
        """What `read` and `write_features` give, for one value and without arrays."""
        number, code = self.read_value(value)
        features = [] if self.format is None else [number]
        for period in self.periods:
            features.append(number % period)
        if self.labels:
            features.append(code)
            if self.means.size:
                features += self.means[code].tolist()
        return features

    def describe(self) -> str:
        if self.kind == "ignore":
            return f"left out: {self.reason}"
        details = [] if self.format is None else self.format.describe()
        if self.kind in ("category", "code"):
            details.append(f"{len(self.labels):,} values")
        elif self.labels:
            more = ", ..." if len(self.labels) > N_WORDS_SHOWN else ""
            details.append("words " + ", ".join(map(repr, self.labels[:N_WORDS_SHOWN])) + more)
        if self.reason:
            details.append(f"but {self.reason}")
        kind = "number and category" if self.kind == "code" else self.kind
        return f"{kind}: {', '.join(details)}" if details else kind


def number_in_word(format: Format | None, word: str) -> float:
    number = format.parse_word(word) if isinstance(format, NumberFormat) else None
    return math.nan if number is None else number


class ColumnReport(dict[str, str]):
    """By name, how each column was read or why it was left out. It prints as a table."""

    def __repr__(self) -> str:
        rows = [("column", "read as")]
        rows += [(name if name.isprintable() else repr(name), text) for name, text in self.items()]
        width = max(len(name) for name, _ in rows)
        return "\n".join(f"{name:<{width}}  {text}" for name, text in rows)


@dataclass(frozen=True, eq=False)
class Schema:
    columns: tuple[Column, ...]  # all of X's, in their order
    named: bool  # whether X had column names

    @cached_property
    def feature_columns(self) -> Array:
        """(n_features,): the column that each feature comes from.

        A network needs an input, so a table with nothing to learn from has one feature, always 0.
        """
        owners = np.repeat(np.arange(len(self.columns)), [c.n_features for c in self.columns])
        return owners if len(owners) else np.zeros(1, np.intp)

    @property
    def n_features(self) -> int:
        return len(self.feature_columns)

    def blank_features(self, n_rows: int) -> Array:
        return np.zeros((n_rows, self.n_features))

    def spans(self) -> Iterator[tuple[int, Column, slice]]:
        """Each column that is used: its position in X, itself, and where its features lie."""
        start = 0
        for position, column in enumerate(self.columns):
            if column.n_features:
                yield position, column, slice(start, start + column.n_features)
                start += column.n_features

    def report(self) -> ColumnReport:
        return ColumnReport({column.name: column.describe() for column in self.columns})

    def read(self, table: Table, reader: str) -> Array:
        """(n_rows, n_features). Columns go by name in dictionaries, or if both sides have names."""
        own_names = [column.name for column in self.columns]
        by_name = (self.named and table.named) or not table.ordered
        names = own_names if by_name else table.names  # X's name for each of the columns
        if by_name:
            given = set(table.names)
            if missing := [c.name for c in self.columns if c.n_features and c.name not in given]:
                raise ValueError(f"X lacks columns that the model was fitted on: {missing}")
        elif len(names) != len(self.columns):
            raise ValueError(
                f"X has {len(names)} features, but {reader} is expecting {len(self.columns)} "
                "features as input."
            )
        if table.n_rows <= FEW_ROWS:
            keys = table.names if by_name else own_names
            with contextlib.suppress(KeyError, TypeError):  # the general way says what is wrong
                rows = [dict(zip(keys, row, strict=True)) for row in table.rows()]
                return np.array(list(map(self.read_row, rows)), np.float64)
        features = self.blank_features(table.n_rows)
        for position, column, span in self.spans():
            column.write_features(*column.read(table.column(names[position])), features[:, span])
        return features

    @cached_property
    def _row_plan(self) -> list[tuple[str, bool, dict[str, int], Column]]:
        """For each column that is used: its name, whether a float is its one feature as it is, the
        codes of the texts that are its one feature, and the column."""
        plan = []
        for _, column, _ in self.spans():
            single, format = column.n_features == 1, column.format
            plain = single and isinstance(format, NumberFormat) and not format.only_thousands
            codes = column._exact_codes if single and format is None else {}
            plan.append((column.name, plain, codes, column))
        return plan

    def read_row(self, row: Mapping[str, Any]) -> list[float]:
        """One row's features, in a few microseconds. KeyError if it lacks a column."""
        features: list[float] = []
        for name, plain, codes, column in self._row_plan:
            value = row[name]
            kind = type(value)
            if plain and (kind is float or kind is int) and -HUGE < value < HUGE:
                features.append(value)
            elif kind is str and value in codes:
                features.append(codes[value])
            elif kind is list or kind is tuple or getattr(value, "shape", None):
                raise KeyError(name)  # this is a whole column
            else:
                features += column.features_of(value)
        return features or [0.0]
