"""How models from files of format version 1 read their columns, so that they predict as before.

Those files do not say how training spelt its values, or whether its times had a zone.
"""

import contextlib
import datetime
import math
import re
from dataclasses import dataclass
from typing import Any

from fastnn.estimators.tabular.reading.clock_format import ClockFormat
from fastnn.estimators.tabular.reading.date_format import DateFormat, seconds_since_1970
from fastnn.estimators.tabular.reading.frames import RawColumn
from fastnn.estimators.tabular.reading.labels import as_label, loose_label
from fastnn.estimators.tabular.reading.number_format import NumberFormat
from fastnn.estimators.tabular.reading.schema import Column
from fastnn.support.arrays import Array

AMOUNT = re.compile(r"\s*-?[$€£¥]?-?(\d{1,3}(,\d{3})+|\d+)(\.\d+)? ?%?\s*")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def _read_number(text: str) -> float | None:
    with contextlib.suppress(ValueError):
        return float(re.sub("[$€£¥,%]", "", text) if AMOUNT.fullmatch(text) else text)
    return None


class Version1NumberFormat(NumberFormat):
    """Durations and clock times were numbers too. Among numbers as text, any word was a gap."""

    words_are_gaps: bool

    def __init__(self, words_are_gaps: bool) -> None:
        super().__init__()
        self.words_are_gaps = words_are_gaps

    def parse(self, value: Any) -> float | None:
        number = _read_number(value) if isinstance(value, str) else ClockFormat().parse(value)
        number = super().parse(value if number is None and not isinstance(value, str) else number)
        return math.nan if number is None and self.words_are_gaps else number


@dataclass(frozen=True)
class Version1DateFormat(DateFormat):
    """Times with a zone were read in UTC, and others as they stood."""

    def _on_local_clock(self, moment: datetime.datetime) -> datetime.datetime:
        if moment.tzinfo:
            moment = moment.astimezone(datetime.UTC)
        return datetime.datetime.combine(moment.date(), moment.time())

    def convert(self, column: RawColumn) -> Array | None:
        return seconds_since_1970(column) if column.dtype_kind == "M" else None


class Version1Column(Column):
    """Letter case told categories apart, and words among dates were gaps."""

    def _loosely(self, label: str) -> str:
        label = label.strip()
        if ISO_DATE.match(label) or ":" in label:  # dates and times had other labels then
            with contextlib.suppress(ValueError):
                return as_label(datetime.datetime.fromisoformat(label))
            return loose_label(label) if ClockFormat().parse(label) is not None else label
        number = {"true": 1, "false": 0}.get(label.lower(), _read_number(label))
        return as_label(number) or label

    def _read_word(self, word: Any) -> tuple[float, int]:
        if self.kind == "date" and isinstance(word, str) and not re.search(r"\d", word):
            return math.nan, 0
        return super()._read_word(word)
