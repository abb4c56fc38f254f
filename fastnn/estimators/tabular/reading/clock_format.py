"""Clock times and durations, as seconds: 14:30, 2:30 pm, 1h 30m or 3 days 04:05:06."""

import datetime
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastnn.estimators.tabular.reading.frames import RawColumn
from fastnn.support.arrays import Array

CLOCK = r"(?P<clock>\d{1,2}(:\d\d){0,2} ?[ap]\.?m\b\.?|\d{1,2}(:\d\d){1,2}([.,]\d+)?)"
DURATION = re.compile(r"(?:(-?\d+) days?,? ?\+?)?(?:(-?\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?")
# 1h 30m, 14h30, or ISO 8601's PT1H30M
WITH_UNITS = re.compile(
    r"(?:p(?=t|\d+d))?(?:(\d+) ?d ?)?(?:(?<=[pd])t)?(?:(\d+) ?h ?)?"
    r"(?:(\d+)(?: ?m(?:in)? ?|(?<=h\d\d)$))?(?:(\d+(?:\.\d+)?) ?s)?"
)
TWELVE_HOUR_FORMATS = ("%I%p", "%I:%M%p", "%I:%M:%S%p")


def read_clock(text: str) -> float | None:
    """Seconds since midnight, or of a duration."""
    text = text.strip().lower().replace("\u202f", " ")
    if (parts := WITH_UNITS.fullmatch(text)) and any(parts.groups()):
        days, hours, minutes, seconds = map(float, parts.groups("0"))
        return 86400 * days + 3600 * hours + 60 * minutes + seconds
    if text.endswith(("m", "m.")):
        bare = re.sub(r"\.(?=\d)", ":", text).replace(" ", "").replace(".", "")
        try:
            moment = datetime.datetime.strptime(bare, TWELVE_HOUR_FORMATS[bare.count(":")])
        except (ValueError, IndexError):
            return None
        return _seconds_of_day(moment.time())
    parts = DURATION.fullmatch(re.sub(r",(?=\d)", ".", text))
    if parts is None or not text:
        return None
    days, hours, minutes, seconds = map(float, parts.groups("0"))
    clock = 3600 * abs(hours) + 60 * minutes + seconds
    return 86400 * days + math.copysign(clock, hours)  # -0:30 has hours of -0.0


def _seconds_of_day(time: datetime.time) -> float:
    return 3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6


@dataclass(frozen=True)
class ClockFormat:
    def parse(self, value: Any) -> float | None:
        """None for anything else. A bare number has no unit, so it is not read."""
        if isinstance(value, str):
            return read_clock(value)
        if isinstance(value, datetime.time):
            return _seconds_of_day(value)
        if isinstance(value, datetime.timedelta):
            return value.total_seconds()
        if isinstance(value, np.timedelta64):
            return float(value / np.timedelta64(1, "s"))
        return None

    def convert(self, column: RawColumn) -> Array | None:
        """The whole column at once, if its dtype allows."""
        if column.dtype_kind != "m":
            return None
        return np.asarray(np.asarray(column.values) / np.timedelta64(1, "s"))

    def describe(self) -> list[str]:
        return ["in seconds"]
