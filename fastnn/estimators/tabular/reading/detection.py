"""Decides from a column's values whether it holds numbers, dates, clock times or categories."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastnn.estimators.tabular.reading.clock_format import ClockFormat
from fastnn.estimators.tabular.reading.date_format import ORDERS, DateFormat, read_moment
from fastnn.estimators.tabular.reading.frames import RawColumn, Table
from fastnn.estimators.tabular.reading.labels import as_label
from fastnn.estimators.tabular.reading.number_format import SIGNS, NumberFormat, read_amount
from fastnn.estimators.tabular.reading.schema import Column, Format, number_in_word
from fastnn.estimators.tabular.reading.values import distinct, is_gap_word, is_missing
from fastnn.support.arrays import Array
from fastnn.support.options import check_choice

DECIMAL_MARKS = {"decimal_point": ".", "decimal_comma": ","}
COLUMN_TYPES = ("number", *DECIMAL_MARKS, "date", *ORDERS, "clock", "category", "ignore")
KIND_OF_DTYPE = {"M": "date", "m": "clock", **dict.fromkeys("biuf", "number")}

N_VALUES_TRIED = 200  # to find the kind; the format is then fitted to all
FEW_VALUES = 12  # up to this many numbers among words are just more categories
MAX_LONE_WORDS = 10  # words seen once. More, in over 1% of the rows, promise yet others later
EXACT_DIGITS = 15  # of a float64
DATE_IN_DIGITS = re.compile(r"(19|20)\d{6}(\d{6})?")  # 20240301, perhaps with its time


@dataclass
class Draft:
    """A column that has been read, before the target has had a say in its labels."""

    column: Column  # without labels
    declared: bool  # by column_types
    numbers: Array | None = None  # (n_rows,)
    labels: tuple[str, ...] = ()  # every spelling of a category or a word
    codes: Array | None = None  # (n_rows,): places in `labels`, and len(labels) for no word

    def arrays(self) -> list[Array]:
        return [values for values in (self.numbers, self.codes) if values is not None]

    def take(self, rows: Array) -> "Draft":
        numbers = None if self.numbers is None else self.numbers[rows]
        codes = None if self.codes is None else self.codes[rows]
        return replace(self, numbers=numbers, codes=codes)


def check_column_types(column_types: Any, names: list[str] | None) -> dict[str, str]:
    if column_types is None:
        return {}
    if not isinstance(column_types, Mapping):
        raise ValueError(f"column_types must be a dictionary by name, got {column_types!r}")
    types = {
        str(name): check_choice(f"column_types[{name!r}]", given, COLUMN_TYPES)
        for name, given in column_types.items()
    }
    if names is not None and (unknown := sorted(types.keys() - set(names))):
        raise ValueError(f"column_types names columns that X lacks: {unknown}")
    return types


def read_drafts(table: Table, column_types: dict[str, str]) -> Iterator[Draft]:
    """One column at a time, so that the caller can watch the clock."""
    for name in table.names:
        declared = column_types.get(name, "")
        if declared == "ignore":
            yield Draft(Column(name, "ignore", reason="as column_types asks"), True)
            continue
        raw = table.column(name)
        if not declared and _merge_as_floats(raw):
            raw = RawColumn(list(raw.values), categorical=True)
        try:
            yield _read_draft(name, raw, declared)
        except ValueError as error:
            raise ValueError(f"column {name!r}: {error}") from None


def _merge_as_floats(raw: RawColumn) -> bool:
    """Whether these are whole numbers that differ only in digits which a float64 would lose."""
    if raw.dtype_kind not in "iuO":
        return False
    tried = raw.values[:: len(raw.values) // N_VALUES_TRIED + 1]
    wholes = {int(value) for value in tried if type(value) in (int, np.int64, np.uint64)}
    long = {whole for whole in wholes if abs(whole) >= 10**EXACT_DIGITS}
    return len(set(map(NumberFormat().parse, long))) < 0.9 * len(long)


def _read_draft(name: str, raw: RawColumn, declared: str) -> Draft:
    by_dtype = KIND_OF_DTYPE.get(raw.dtype_kind)
    if by_dtype and _kind_of_type(declared or by_dtype) == by_dtype:
        typed = DateFormat.in_zone(raw.zone) if by_dtype == "date" else _fit_format(by_dtype, [])
        return Draft(Column(name, by_dtype, typed), bool(declared), typed.convert(raw))

    found, places = raw.distinct()
    present = [value for value in found if not (is_missing(value) or is_gap_word(value))]
    column_type = declared or _likely_kind(present)
    if raw.categorical and not declared:
        # Times that hardly repeat would teach nothing as categories.
        are_times = column_type != "number" and len(present) > max(len(places) / 2, FEW_VALUES)
        column_type = column_type if are_times else "category"
    if column_type != "category":
        format = _fit_format(column_type, present)
        column = Column(name, _kind_of_type(column_type), format)
        draft = _read_numbers(column, format, bool(declared), found, places)
        if declared and present and draft.numbers is not None and np.isnan(draft.numbers).all():
            raise ValueError(f"no value can be read as {declared!r}; one is {present[0]!r}")
        if declared or not _has_endless_words(draft):
            return draft
    labels, merged = distinct([as_label(value) for value in found])
    return Draft(Column(name, "category"), bool(declared), None, tuple(labels), merged[places])


def _kind_of_type(column_type: str) -> str:
    if column_type in DECIMAL_MARKS:
        return "number"
    return "date" if column_type in ORDERS else column_type


def _fit_format(column_type: str, values: list[Any]) -> Format:
    match _kind_of_type(column_type):
        case "number":
            texts = [value for value in values if isinstance(value, str)]
            return NumberFormat.fit(texts, DECIMAL_MARKS.get(column_type, ""))
        case "date":
            return DateFormat.fit(values, column_type if column_type in ORDERS else "")
    return ClockFormat()


def _kind_of_value(value: Any) -> str:
    """A "number", "date", "clock" or "bound", a number with a "unit" in letters, or a "word"."""
    amount = read_amount(value) if isinstance(value, str) else None
    if amount and amount.unit in ("d", "h", "m", "min", "s"):  # 5 m need not be minutes
        return "unit"
    if ClockFormat().parse(value) is not None:
        return "clock"
    if amount and amount.digits.isdecimal() and len(amount.digits) > EXACT_DIGITS:
        return "word"
    if amount:
        return "number" if amount.unit in SIGNS else "unit"
    if NumberFormat().parse(value) is not None:
        return "number"
    if NumberFormat().parse_word(str(value)) is not None:
        return "bound"
    return "date" if read_moment(value) else "word"


def _is_date_in_digits(value: Any) -> bool:
    return isinstance(value, str) and bool(DATE_IN_DIGITS.fullmatch(value) and read_moment(value))


def _likely_kind(values: list[Any]) -> str:
    """From a column's distinct values, without its gaps."""
    tried = values[:: max(len(values) // N_VALUES_TRIED, 1)]
    if len(tried) > FEW_VALUES and all(map(_is_date_in_digits, tried)):
        return "date"
    kinds = [_kind_of_value(value) for value in tried]
    if kinds.count("unit") > FEW_VALUES:
        units = {getattr(read_amount(str(value)), "unit", "") for value in tried} - {""}
        kinds = ["number" if kind == "unit" and len(units) == 1 else kind for kind in kinds]
    if "number" in kinds:
        kinds = ["number" if kind == "bound" else kind for kind in kinds]
    for kind in ("number", "date", "clock"):
        count = kinds.count(kind)
        enough = FEW_VALUES + 1 if kind == "number" else 2
        if count == len(kinds) or count >= max(enough, len(kinds) / 2):
            return kind
    return "category"


def _read_numbers(
    column: Column, format: Format, declared: bool, found: list[Any], places: Array
) -> Draft:
    numbers = np.full(len(found), math.nan)
    words: dict[int, str] = {}  # by place in `found`
    gap_spellings = set()
    for place, value in enumerate(found):
        try:
            number = None if is_missing(value) else format.parse(value)
        except ValueError as error:
            raise ValueError(f"it has {value!r}, but {error}") from None
        if number is not None:
            numbers[place] = number
            continue
        label = as_label(value)
        if is_gap_word(label):
            gap_spellings.add(label)
        if label:
            words[place] = label
            numbers[place] = number_in_word(format, label)
    if len(gap_spellings) == 1:  # but "none" beside blanks may mean something of its own
        words = {place: word for place, word in words.items() if word not in gap_spellings}
    if not words:
        return Draft(column, declared, numbers[places])
    labels, merged = distinct(list(words.values()))
    codes = np.full(len(found), len(labels))
    codes[list(words)] = merged
    return Draft(column, declared, numbers[places], tuple(labels), codes[places])


def _has_endless_words(draft: Draft) -> bool:
    """Whether new rows would keep bringing new words, which a column of numbers must refuse."""
    if draft.codes is None:
        return False
    n_lone = np.sum(np.bincount(draft.codes, minlength=len(draft.labels))[: len(draft.labels)] == 1)
    return bool(n_lone > max(MAX_LONE_WORDS, len(draft.codes) / 100))
