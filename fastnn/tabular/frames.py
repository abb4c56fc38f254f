"""Reads pandas and polars frames and arrays column by column, as numbers, times or text."""

import contextlib
import datetime
import math
import re
from collections import Counter
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from fastnn.arrays import Array, TableLike
from fastnn.inputs import is_sparse

MOSTLY = 0.9  # of a text column's values must parse, for it to count as numbers or times
FEW_CODES = 12  # distinct texts, up to which digits are taken for codes
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
EPOCH = datetime.datetime(1970, 1, 1)


class RawColumn(NamedTuple):
    name: Any
    values: Array
    categorical: bool  # by its dtype


def read_columns(X: TableLike) -> list[RawColumn]:
    if is_sparse(X):
        raise TypeError("sparse input is not supported: use MLPClassifier or MLPRegressor for it")
    if not hasattr(X, "columns"):
        if isinstance(X, (list, tuple)):  # numpy would turn numbers beside text into text
            X = np.array(X, object)
        X = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
        return [RawColumn(number, values, False) for number, values in enumerate(X.T)]
    if repeated := [name for name, count in Counter(X.columns).items() if count > 1]:
        raise ValueError(f"column names must be unique, but these repeat: {repeated}")
    if 0 in X.shape:
        raise ValueError(f"X is empty: it has shape {X.shape}")
    return [_from_series(name, X[name]) for name in X.columns]


def _from_series(name: Any, series: Any) -> RawColumn:
    kind = str(series.dtype).lower()
    values = series.to_numpy()
    if values.dtype.kind == "c" or values.ndim != 1:
        raise ValueError(f"column {name!r} holds {series.dtype}, which is not supported")
    return RawColumn(name, values, kind.startswith(("categor", "enum", "dictionary")))


def distinct(values: Array) -> tuple[list[Any], Array]:
    """The distinct values, and each row's place among them."""
    if values.dtype.kind != "O":
        found, places = np.unique(values, return_inverse=True)
        return list(found) if values.dtype.kind in "mMf" else found.tolist(), places
    items = values.tolist()
    try:
        place_of = dict.fromkeys(items, 0)
    except TypeError:  # lists and dictionaries count as their text
        items = [item if item.__hash__ else str(item) for item in items]
        place_of = dict.fromkeys(items, 0)
    place_of = dict(zip(place_of, range(len(place_of)), strict=True))
    return list(place_of), np.fromiter(map(place_of.__getitem__, items), np.intp, len(items))


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (value == value) is not True and (value == value) is not np.True_


def as_label(value: Any) -> str:
    """A category's name. It is the same for 1 and 1.0, as a gap turns integers into floats."""
    if is_missing(value):
        return ""
    if isinstance(value, (Real, np.bool_)) and not isinstance(value, int) and value % 1 == 0:
        return str(int(value))
    return str(int(value)) if isinstance(value, bool) else str(value)


def _number(value: Any) -> float:
    if isinstance(value, (datetime.timedelta, np.timedelta64)):
        return float(np.timedelta64(value, "us") / np.timedelta64(1, "s"))
    if isinstance(value, datetime.time):
        return 3600.0 * value.hour + 60 * value.minute + value.second
    if isinstance(value, (str, Real, Decimal, np.bool_)):
        with contextlib.suppress(ValueError, OverflowError):
            return float(value)
    return math.nan


def _seconds(value: Any) -> float:
    """Since 1970, in UTC if the value has a time zone."""
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]").item()
    if isinstance(value, str) and ISO_DATE.match(value):
        with contextlib.suppress(ValueError):
            value = datetime.datetime.fromisoformat(value)
    if isinstance(value, datetime.datetime):
        return value.timestamp() if value.tzinfo else (value - EPOCH).total_seconds()
    if isinstance(value, datetime.date):
        return (value - EPOCH.date()).total_seconds()
    return math.nan


def as_floats(values: Array, times: bool) -> tuple[Array, float]:
    """Numbers, or seconds, with NaN for the rest; and the share of the values present that parse."""
    if values.dtype.kind in ("M" if times else "m"):
        zero = np.datetime64(0, "s") if times else np.timedelta64(0, "s")
        return (values - zero) / np.timedelta64(1, "s"), 1.0
    if values.dtype.kind in "biuf" and not times:
        return values.astype(np.float64), 1.0
    found, places = distinct(values)
    missing = np.array([is_missing(value) for value in found])
    parse = _seconds if times else _number
    floats = np.array([math.nan if gap else parse(x) for x, gap in zip(found, missing, strict=True)])
    share = float(np.mean(~np.isnan(floats[~missing]))) if not missing.all() else 1.0
    return floats[places], share


def kind_of(column: RawColumn) -> str:
    """Whether a column holds a "number", a "time" or a "category"."""
    values = column.values
    if column.categorical:
        return "category"
    if values.dtype.kind in "biufmM":
        return "time" if values.dtype.kind == "M" else "number"
    spread = values[:: max(len(values) // 500, 1)]
    found = [value for value in distinct(spread)[0] if not is_missing(value)]
    found = found or [value for value in distinct(values)[0] if not is_missing(value)]
    for kind, parse in {"time": _seconds, "number": _number}.items():
        parsed = [value for value in found if not math.isnan(parse(value))]
        are_codes = kind == "number" and len(found) <= FEW_CODES and str in map(type, found)
        if len(parsed) > MOSTLY * len(found) and not are_codes:
            return kind
    return "category"
