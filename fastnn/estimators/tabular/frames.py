"""Reads pandas and polars frames and arrays column by column, as numbers, times or text."""

import contextlib
import datetime
import math
import re
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from fastnn.support.arrays import Array, TableLike
from fastnn.support.inputs import is_sparse

MOSTLY = 0.9  # of a text column's values must parse, for it to count as numbers or times
FEW_CODES = 12  # distinct texts, up to which digits are taken for codes
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
AMOUNT = re.compile(r"\s*-?[$€£¥]?-?(\d{1,3}(,\d{3})+|\d+)(\.\d+)? ?%?\s*")
EPOCH = datetime.datetime(1970, 1, 1)


class RawColumn(NamedTuple):
    name: str
    values: Array
    categorical: bool  # by its dtype


def is_frame(X: TableLike) -> bool:
    return hasattr(type(X), "columns") and (hasattr(X, "iloc") or hasattr(X, "get_column"))


def read_columns(X: TableLike, names: list[str] | None = None) -> list[RawColumn]:
    """All of X's columns, or of a frame's those with these names, in their order."""
    if is_sparse(X):
        raise TypeError("sparse input is not supported: use MLPClassifier or MLPRegressor for it")
    if not is_frame(X):
        if np.ma.isMaskedArray(X):
            X = X.tolist()  # with None where it is masked
        if isinstance(X, (list, tuple)):  # numpy would turn numbers beside text into text
            X = np.array(X, object)
        X = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
        return [RawColumn(str(number), values, False) for number, values in enumerate(X.T)]
    if repeated := [name for name, count in Counter(map(str, X.columns)).items() if count > 1]:
        raise ValueError(f"column names must be unique, but these repeat: {repeated}")
    if 0 in X.shape:
        raise ValueError(f"X is empty: it has shape {X.shape}")
    keys = {str(key): key for key in X.columns}
    if missing := [name for name in names or () if name not in keys]:
        raise ValueError(f"X lacks columns that the model was fitted on: {missing}")
    return [_from_series(name, X[keys[name]]) for name in names or keys]


def _from_series(name: str, series: Any) -> RawColumn:
    kind = str(series.dtype).lower()
    values = (series.dt.to_timestamp() if kind.startswith("period") else series).to_numpy()
    if values.dtype.kind == "c" or values.ndim != 1:
        raise ValueError(f"column {name!r} holds {series.dtype}, which is not supported")
    return RawColumn(name, values, kind.startswith(("categor", "enum", "dictionary")))


def rows_of(table: list[RawColumn], rows: Array) -> list[RawColumn]:
    return [column._replace(values=column.values[rows]) for column in table]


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
    same = value == value  # pandas' NA makes this neither true nor false
    return value is None or not (same is True or same is np.True_)


def as_label(value: Any) -> str:
    """A category's name. It is the same for 1 and 1.0, as a gap turns integers into floats."""
    if is_missing(value):
        return ""
    whole = isinstance(value, (Real, np.bool_)) and math.isfinite(value) and value % 1 == 0
    return str(int(value) if whole else value)


def loosely(label: str) -> str:
    """What is left of a label when a CSV reader has had its way: "01" is 1, and "True" too."""
    label = label.strip()
    number = {"true": 1, "false": 0}.get(label.lower(), _number(label))
    return as_label(number) or label


def _number(value: Any) -> float:
    if isinstance(value, (datetime.timedelta, np.timedelta64)):
        return float(np.timedelta64(value, "us") / np.timedelta64(1, "s"))
    if isinstance(value, datetime.time):
        return 3600.0 * value.hour + 60 * value.minute + value.second
    if isinstance(value, str) and AMOUNT.fullmatch(value):
        value = re.sub("[$€£¥,%]", "", value)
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


def as_floats(values: Array, times: bool) -> tuple[Array, Any]:
    """Numbers, or seconds, with NaN for the rest; and a value that is neither that nor a gap."""
    if values.dtype.kind == ("M" if times else "m"):
        zero = np.datetime64(0, "s") if times else np.timedelta64(0, "s")
        return (values - zero) / np.timedelta64(1, "s"), None
    if values.dtype.kind in "biuf" and not times:
        return values.astype(np.float64), None
    found, places = distinct(values)
    parse = _seconds if times else _number
    floats = np.array([math.nan if is_missing(value) else parse(value) for value in found])
    unread = (found[i] for i in np.flatnonzero(np.isnan(floats)) if not is_missing(found[i]))
    return floats[places], next(unread, None)


def kind_of(column: RawColumn) -> str:
    """A "number", a number as "text" among words for gaps, a "time" or a "category"."""
    values = column.values
    if column.categorical:
        return "category"
    if values.dtype.kind in "biufmM":
        return "time" if values.dtype.kind == "M" else "number"
    found = [value for value in distinct(values)[0] if not is_missing(value)]
    sample = found[:: max(len(found) // 500, 1)]

    def mostly(parse: Callable[[Any], float]) -> bool:
        return sum(not math.isnan(parse(value)) for value in sample) > MOSTLY * len(sample)

    if mostly(_seconds):
        return "time"
    if not mostly(_number):
        return "category"
    if not any(isinstance(value, str) for value in found):
        return "number"
    return "text" if len(found) > FEW_CODES else "category"
