"""Categories by value, whatever their dtype."""

import contextlib
import datetime
import math
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np

from fastnn.estimators.tabular.reading.clock_format import ClockFormat
from fastnn.estimators.tabular.reading.date_format import read_moment
from fastnn.estimators.tabular.reading.number_format import PLAIN
from fastnn.estimators.tabular.reading.values import GAP_WORDS, is_missing

LONGEST_NUMBER = 40  # characters; longer digits are compared as text


def as_label(value: Any) -> str:
    """A category's name. It is the same for 1 and 1.0, and for a moment in any unit."""
    if is_missing(value):
        return ""
    if isinstance(value, str):
        return str(value)
    if (seconds := ClockFormat().parse(value)) is not None:
        return str(datetime.timedelta(seconds=seconds))
    if isinstance(value, (int, np.integer, np.bool_)):
        return str(int(value))
    if isinstance(value, (float, np.floating, Decimal)):
        is_whole = math.isfinite(value) and value == int(value)
        return str(int(value) if is_whole else value)
    if isinstance(value, (datetime.date, np.datetime64)) and (readings := read_moment(value)):
        return _moment_label(next(iter(readings.values())))
    return str(value)


def _moment_label(moment: datetime.datetime) -> str:
    return (moment.astimezone(datetime.UTC) if moment.tzinfo else moment).isoformat()


def loose_label(label: str) -> str:
    """What a label has in common with its other spellings.

    Letter case and outer spaces go, and so does what a CSV reader changes: "01" is 1, "True" is 1,
    "n/a" is a gap.
    """
    text = unicodedata.normalize("NFC", label.strip()).casefold()
    if text in GAP_WORDS:
        return ""
    if len(text) <= LONGEST_NUMBER and PLAIN.fullmatch(text):
        return _number_label(text)
    if text[:1].isdecimal():
        with contextlib.suppress(ValueError, OverflowError):
            return _moment_label(datetime.datetime.fromisoformat(text.upper()))
        if (seconds := ClockFormat().parse(text)) is not None and abs(seconds) < 1e12:
            return str(datetime.timedelta(seconds=seconds))
    return {"true": "1", "false": "0"}.get(text, text)


def _number_label(text: str) -> str:
    with contextlib.suppress(ValueError):
        return str(int(text))
    number = float(text)
    if not math.isfinite(number):
        return text
    # Seven digits are what float32 and float64 agree on.
    return str(int(number)) if number.is_integer() else f"{number:.7g}"
