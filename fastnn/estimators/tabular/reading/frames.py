"""Takes frames, arrays and dictionaries apart into columns. narwhals handles the frames."""

import datetime
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from fastnn.estimators.tabular.reading.values import distinct
from fastnn.support.arrays import Array, TableLike
from fastnn.support.inputs import is_sparse


@dataclass
class RawColumn:
    """A column's values as they came."""

    values: Array | list[Any]  # (n_rows,)
    categorical: bool = False  # by its dtype
    zone: str = ""  # of datetime64 values, which are then in UTC

    @property
    def dtype_kind(self) -> str:
        return self.values.dtype.kind if isinstance(self.values, np.ndarray) else "O"

    def distinct(self) -> tuple[list[Any], Array]:
        found, places = distinct(self.values)
        return list(map(_as_utc, found)) if self.zone else found, places


def _as_utc(moment: np.datetime64) -> datetime.datetime | None:
    naive = moment.astype("M8[us]").item()
    return None if naive is None else naive.replace(tzinfo=datetime.UTC)


@dataclass
class Table:
    """Columns are converted only when asked for, so that a sample costs only its own rows."""

    names: list[str]  # of an array: "0", "1" and so on
    named: bool
    n_rows: int
    column: Callable[[str], RawColumn]
    rows: Callable[[], Iterable[Sequence[Any]]]  # each in the order of `names`
    take: Callable[[Any], "Table"]  # the rows in a slice, or in an array of row numbers
    ordered: bool = True  # the order of a dictionary's keys says nothing about its columns

    @classmethod
    def of(cls, X: TableLike) -> "Table":
        if is_sparse(X):
            raise TypeError(
                "sparse input is not supported: use MLPClassifier or MLPRegressor for it"
            )
        if nw.dependencies.is_into_dataframe(X):
            return cls._of_frame(_as_frame(X))
        if hasattr(X, "__arrow_c_stream__") and hasattr(X, "schema"):  # such as a record batch
            return cls.of(nw.from_arrow(X, backend="pyarrow").to_native())
        if isinstance(X, Mapping):
            return cls._of_records(_as_records(X))
        if isinstance(X, (list, tuple)) and X and isinstance(X[0], Mapping):
            return cls._of_records(X)
        if np.ma.isMaskedArray(X):
            X = X.tolist()  # with None where it is masked
        if isinstance(X, (list, tuple)):  # numpy would turn numbers beside text into text
            X = np.array(X, object)
        return cls._of_array(check_array(X, dtype=None, ensure_all_finite=False, input_name="X"))

    @classmethod
    def _of_array(cls, X: Array) -> Self:
        return cls(
            list(map(str, range(X.shape[1]))),
            False,
            len(X),
            lambda name: RawColumn(X[:, int(name)]),
            lambda: X if X.dtype.kind in "mM" else X.tolist(),
            lambda rows: cls._of_array(X[rows]),
        )

    @classmethod
    def _of_frame(cls, frame: Any) -> Self:
        keys = {str(key): key for key in frame.columns}
        return cls(
            list(keys),
            True,
            len(frame),
            lambda name: _of_series(name, frame.get_column(keys[name])),
            frame.rows,
            lambda rows: cls._of_frame(frame[rows]),
        )

    @classmethod
    def _of_records(cls, records: Sequence[Mapping[Any, Any]]) -> Self:
        every_key = chain.from_iterable(row for row in records if isinstance(row, Mapping))
        keys = {str(key): key for key in dict.fromkeys(every_key)}
        if not keys:
            raise ValueError("X is empty: its rows have no columns")

        def column(name: str) -> RawColumn:
            key = keys[name]
            try:
                return RawColumn([record[key] for record in records])
            except (KeyError, TypeError, IndexError):
                raise ValueError(
                    f"a row of X lacks the column {name!r}. Give None for a gap"
                ) from None

        def take(rows: Any) -> Table:
            return cls._of_records([records[row] for row in np.arange(len(records))[rows]])

        def rows() -> list[list[Any]]:
            return [[record[key] for key in keys.values()] for record in records]

        return cls(list(keys), True, len(records), column, rows, take, ordered=False)


def holds_columns(X: Mapping[Any, Any]) -> bool:
    """Whether a dictionary holds whole columns, and not the values of one row."""
    return all(np.ndim(value) == 1 for value in X.values())


def _as_records(X: Mapping[Any, Any]) -> list[Mapping[Any, Any]]:
    if not X or not holds_columns(X):
        return [X]
    if len(lengths := set(map(len, X.values()))) > 1 or lengths == {0}:
        raise ValueError(f"X's columns must have one positive length, but have {sorted(lengths)}")
    return [dict(zip(X, row, strict=True)) for row in zip(*X.values(), strict=True)]


def _as_frame(X: TableLike) -> Any:
    try:
        frame = nw.from_native(X, eager_only=True)
    except nw.exceptions.DuplicateError:
        _check_unique(getattr(X, "column_names", X.columns))
        raise
    _check_unique(frame.columns)
    if 0 in frame.shape:
        raise ValueError(f"X is empty: it has shape {frame.shape}")
    return frame


def _check_unique(names: Sequence[Any]) -> None:
    if repeated := [name for name, count in Counter(map(str, names)).items() if count > 1]:
        raise ValueError(f"column names must be unique, but these repeat: {repeated}")


def _of_series(name: str, series: Any) -> RawColumn:
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        in_utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return RawColumn(in_utc.to_numpy(), zone=dtype.time_zone)
    if dtype.is_float() or isinstance(dtype, (nw.Datetime, nw.Duration)):
        return RawColumn(series.to_numpy())
    if dtype.is_integer() or isinstance(dtype, nw.Boolean):
        array = series.to_numpy()
        if array.dtype.kind in "biu":  # a gap turns them into floats, which merges long ones
            return RawColumn(array)
    values = series.to_list()
    if isinstance(values[0], complex):
        raise ValueError(f"column {name!r} holds complex numbers, which are not supported")
    return RawColumn(values, categorical=isinstance(dtype, (nw.Categorical, nw.Enum)))
