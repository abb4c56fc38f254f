"""Single values of any type: which are gaps, and which are the same."""

from typing import Any

import numpy as np

from fastnn.support.arrays import Array

# What people and programs write for a gap, in lower case.
GAP_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null"})


def is_missing(value: Any) -> bool:
    """None, blank text, or any library's NaN, NaT or NA."""
    if isinstance(value, str):
        return not value.strip()
    same = value == value  # pandas' NA makes this neither true nor false
    return value is None or not (same is True or same is np.True_)


def is_gap_word(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() in GAP_WORDS


def distinct(values: Array | list[Any]) -> tuple[list[Any], Array]:
    """The distinct values, and each row's place among them."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind not in "OUT":
            found, places = np.unique(values, return_inverse=True)
            # As Python objects, nanoseconds would be integers, and float32 would gain digits.
            return list(found) if values.dtype.kind in "mMf" else found.tolist(), places
        values = values.tolist()
    try:
        uniques = dict.fromkeys(values)
    except TypeError:  # lists and dictionaries count as their text
        values = [value if value.__hash__ else str(value) for value in values]
        uniques = dict.fromkeys(values)
    place_of = dict(zip(uniques, range(len(uniques)), strict=True))
    return list(uniques), np.fromiter(map(place_of.__getitem__, values), np.intp, len(values))
