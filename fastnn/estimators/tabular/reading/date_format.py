"""Dates, with or without a time of day, as seconds since 1970 on the local clock."""

import contextlib
import datetime
import functools
import re
import zoneinfo
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from dateutil import parser

from fastnn.estimators.tabular.reading.clock_format import CLOCK, read_clock
from fastnn.estimators.tabular.reading.frames import RawColumn
from fastnn.support.arrays import Array

EPOCH = datetime.datetime(1970, 1, 1)
ORDERS = {"day_first": "%d-%m-%Y", "month_first": "%m-%d-%Y", "year_first": "%Y-%m-%d"}
OWN_OFFSETS = "own offsets"  # the zone of a column whose values have several, as across a summer
QUARTER_HOUR = 900  # clocks change only at multiples of this
DATETIME_RANGE = (-6.2e10, 2.5e11)  # seconds since 1970, well within Python's years 1 to 9999
NO_YEAR = datetime.datetime(4, 1, 1)

TIME_OF_DAY = re.compile(
    rf"(?:^|[T_]|(?<=\d{{4}}):|,? +(?:at |- )?){CLOCK}"
    r" ?(?P<utc>Z|UTC|GMT)?(?P<offset>[-+]\d\d(:?\d\d)?)?",
    re.IGNORECASE,
)
THREE_NUMBERS = re.compile(r"(?<![\d:.])\d{1,2}([-/.]| (?=\d\d? \d{4})) ?\d{1,2}\1 ?(\d\d|\d{4})")
YEAR_FIRST = re.compile(r"(\d{4})[-/. 年년] ?(\d\d?)[-/. 月월] ?(\d\d?)[日일]?")
QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])|Q([1-4])[- /](\d{4})", re.IGNORECASE)
SHORT_MONTH = re.compile(r"[a-zA-Z]{3}-\d\d")  # Mar-24, as spreadsheets write March 2024
# What dateutil gets: a leading year, a month and a year, or a month's name. It would make a date
# of nearly anything else too.
UNAMBIGUOUS = re.compile(r"\d{4}-\d\d?-\d\d?|\d{4}[-/]\d\d|\d\d?[-/](19|20)\d\d|.*[a-zA-Z]{3}.*")


class _FixedCentury(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """Two digits mean 1969 to 2068, as in strptime. dateutil's range moves with the clock."""
        return year if century_specified or year > 99 else 1969 + (year - 69) % 100


DATE_PARSER = parser.parser(_FixedCentury())


def _respelt(text: str) -> str:
    """A day, a month or a quarter, in a spelling that dateutil knows."""
    if parts := YEAR_FIRST.fullmatch(text):
        return "-".join(parts.groups())
    if parts := QUARTER.fullmatch(text):
        year, quarter = parts[1] or parts[4], int(parts[2] or parts[3])
        return f"{year}-{3 * quarter - 2}-1"
    return f"01-{text}" if SHORT_MONTH.fullmatch(text) else text


@functools.lru_cache(1 << 15)
def _read_day(text: str) -> dict[str, datetime.datetime]:
    """Its midnight, by each order of day, month and year in which it can be read."""
    text, readings = _respelt(text.removesuffix(".")), {}
    if parts := THREE_NUMBERS.fullmatch(text):
        dashed = "-".join(re.findall(r"\d+", text))
        for order, pattern in ORDERS.items():
            with contextlib.suppress(ValueError):
                year = "%Y" if len(parts[2]) == 4 else "%y"
                readings[order] = datetime.datetime.strptime(dashed, pattern.replace("%Y", year))
    elif UNAMBIGUOUS.fullmatch(text) and re.search(r"\d\d", text):
        with contextlib.suppress(ValueError, OverflowError):
            day = DATE_PARSER.parse(text, default=NO_YEAR, ignoretz=True)
            if day.year != NO_YEAR.year and day.time() == datetime.time():
                readings = dict.fromkeys(ORDERS, day)
    return readings


def read_moment(value: Any) -> dict[str, datetime.datetime]:
    """What the value means, by each order in which it can be read. Empty if it is no date."""
    if isinstance(value, str):
        return _read_text(value.strip().replace("\u202f", " "))
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]").item()
    value = getattr(value, "start_time", value)  # of a period
    if isinstance(value, datetime.datetime):
        return dict.fromkeys(ORDERS, value)
    if isinstance(value, datetime.date):
        return dict.fromkeys(ORDERS, datetime.datetime.combine(value, datetime.time()))
    return {}


def _read_text(text: str) -> dict[str, datetime.datetime]:
    if text.isdecimal() and len(text) > 8:
        # Python takes any digit for the T, and so finds a date in some counts of milliseconds.
        return _read_text(f"{text[:8]}T{text[8:]}") if len(text) == 14 else {}
    with contextlib.suppress(ValueError):
        return dict.fromkeys(ORDERS, datetime.datetime.fromisoformat(text))
    # Days repeat far more often than moments do, so they are parsed apart, and remembered.
    parts = TIME_OF_DAY.search(text)
    if parts is None:
        return _read_day(text)
    seconds = read_clock(parts["clock"])
    if seconds is None or seconds > 86400:
        return {}
    try:
        zone = _zone_named(parts["offset"] or "UTC") if parts["offset"] or parts["utc"] else None
    except ValueError:
        return {}
    days = _read_day(f"{text[: parts.start()]} {text[parts.end() :]}".strip())
    clock = datetime.timedelta(seconds=seconds)
    return {order: (day + clock).replace(tzinfo=zone) for order, day in days.items()}


def _separator(value: Any) -> str:
    parts = THREE_NUMBERS.search(value) if isinstance(value, str) else None
    return parts[1] if parts else ""


@functools.cache
def _zone_named(name: str) -> Any:
    """From a name such as Europe/Paris, or an offset such as UTC+01:00."""
    if offset := re.search(r"(?:^|UTC)([-+][\d:]+)$", name):
        return datetime.time.fromisoformat("00:00" + offset[1]).tzinfo
    if name == "UTC":
        return datetime.UTC
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"the time zone {name!r} is not known by that name") from None


def _offset(moment: datetime.datetime) -> float:
    return (moment.utcoffset() or datetime.timedelta()).total_seconds()


@dataclass(frozen=True)
class DateFormat:
    """Most text can be read in one way only. The order settles the rest, such as 01/02/2024."""

    order: str = ""  # one of ORDERS, if training showed it
    separator: str = ""  # of the dates that showed it; "" stands for any
    zone: str = ""  # whose clock is followed; "" for times without a zone
    offsets: tuple[float, ...] = ()  # from UTC, in seconds, with OWN_OFFSETS

    @classmethod
    def fit(cls, values: list[Any], order: str = "") -> Self:
        """From the column's distinct values. A given `order` is taken on trust."""
        dated = [(value, readings) for value in values if (readings := read_moment(value))]
        separator = ""
        if not order:
            numeric = [(value, readings) for value, readings in dated if _separator(value)]
            separators = {_separator(value) for value, _ in numeric}
            order = _settle_order(numeric) if numeric else ""
            separator = separators.pop() if len(separators) == 1 else ""
        moments = [next(iter(readings.values())) for _, readings in dated]
        return cls(order, separator, *_settle_zone(moments))

    @classmethod
    def in_zone(cls, zone: str) -> Self:
        if zone:
            _zone_named(zone)
        return cls(zone=zone)

    def parse(self, value: Any) -> float | None:
        """None for what is no date."""
        if isinstance(value, (int, float, np.number)) and not isinstance(value, np.timedelta64):
            value = str(value).removesuffix(".0")  # 20240301, which a gap makes a float
        readings = read_moment(value)
        if not readings:
            return None
        if self.order in readings and self.separator in ("", _separator(value)):
            moment = readings[self.order]
        elif self.order and self.separator == _separator(value) != "":
            raise ValueError(f"in training its dates were {self.order.replace('_', ' ')}")
        elif len(set(readings.values())) == 1:
            moment = next(iter(readings.values()))
        else:
            raise ValueError(
                "training did not show which is the day and which the month in that spelling. "
                "Write the date as year-month-day"
            )
        return (self._on_local_clock(moment) - EPOCH).total_seconds()

    def _on_local_clock(self, moment: datetime.datetime) -> datetime.datetime:
        self._check_zoned(moment.tzinfo is not None)
        if self.zone == OWN_OFFSETS:
            self._check_offsets({_offset(moment)})
        elif self.zone:
            with contextlib.suppress(OverflowError):  # 9999-12-31 often stands for "never"
                moment = moment.astimezone(_zone_named(self.zone))
        return datetime.datetime.combine(moment.date(), moment.time())

    def _check_offsets(self, offsets: set[float]) -> None:
        if not offsets.issubset(self.offsets):
            raise ValueError("training had no such offset from UTC, so its local time is unknown")

    def _check_zoned(self, zoned: bool) -> None:
        if zoned and not self.zone:
            raise ValueError("the times in training had no time zone, and this has one")
        if self.zone and not zoned:
            raise ValueError(f"the times in training had a zone ({self.zone}), and this has none")

    def convert(self, column: RawColumn) -> Array | None:
        """The whole column at once, if its dtype allows."""
        if column.dtype_kind != "M":
            return None
        seconds = seconds_since_1970(column)
        if np.isnan(seconds).all():
            return seconds
        self._check_zoned(bool(column.zone))
        if not self.zone:
            return seconds
        offsets = _offsets_at(seconds, column.zone if self.zone == OWN_OFFSETS else self.zone)
        if self.zone == OWN_OFFSETS:
            self._check_offsets(set(offsets[~np.isnan(seconds)].tolist()))
        return np.asarray(seconds + offsets)

    def describe(self) -> list[str]:
        return [text for text in (self.order.replace("_", " "), self.zone) if text]


def seconds_since_1970(column: RawColumn) -> Array:
    # One unit for all, so that a moment is rounded alike whichever unit it came in.
    moments = np.asarray(column.values).astype("M8[us]")
    return np.asarray((moments - np.datetime64(0, "us")) / np.timedelta64(1, "s"))


def _offsets_at(utc_seconds: Array, zone_name: str) -> Array:
    zone = _zone_named(zone_name)
    within_range = np.nan_to_num(utc_seconds).clip(*DATETIME_RANGE)
    quarters, places = np.unique(within_range // QUARTER_HOUR, return_inverse=True)
    start = EPOCH.replace(tzinfo=datetime.UTC)
    moments = (start + datetime.timedelta(seconds=QUARTER_HOUR * q) for q in quarters.tolist())
    return np.asarray(np.array([_offset(moment.astimezone(zone)) for moment in moments])[places])


def _settle_order(dated: list[tuple[str, dict[str, datetime.datetime]]]) -> str:
    """The one order in which all these texts are dates; "" if it makes no difference."""
    by_order = {
        order: [readings[order] for _, readings in dated]
        for order in ORDERS
        if all(order in readings for _, readings in dated)
    }
    if "year_first" in by_order and len(by_order) > 1:
        # 20-01-15 can be read from either end. Days taken for years spread over three decades.
        spans = {
            order: max(day.year for day in days) - min(day.year for day in days) + 1
            for order, days in by_order.items()
        }
        tightest = min(spans.values())
        by_order = {order: by_order[order] for order in spans if spans[order] < tightest + 10}
    if len(by_order) == 1:
        return next(iter(by_order))
    if len(set(map(tuple, by_order.values()))) == 1:
        return ""
    unclear = (text for text, readings in dated if len(set(readings.values())) > 1)
    problem = "do not settle" if by_order else "disagree on"
    raise ValueError(
        f"its dates, such as {next(unclear, dated[0][0])!r}, {problem} which is the day and which "
        'the month. Give it the type "day_first", "month_first" or "year_first" in column_types'
    )


def _settle_zone(moments: list[datetime.datetime]) -> tuple[str, tuple[float, ...]]:
    zoned = [moment for moment in moments if moment.tzinfo]
    if not zoned:
        return "", ()
    if len(zoned) < len(moments):
        raise ValueError(f"it mixes times that have a zone, such as {zoned[0]}, with others")
    names = {getattr(moment.tzinfo, "key", None) for moment in zoned}
    if len(names) == 1 and (name := names.pop()):
        return name, ()
    offsets = sorted(set(map(_offset, zoned)))
    if len(offsets) == 1:
        return str(datetime.timezone(datetime.timedelta(seconds=offsets[0]))), ()
    return OWN_OFFSETS, tuple(offsets)
