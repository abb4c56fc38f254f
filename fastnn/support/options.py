"""Checks of scalar options. Each names the option, and returns a plain Python value."""

import difflib
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not whole or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}")
    return int(value)


def check_number(name: str, value: Any, interval: str = "[0, inf)") -> float:
    """`interval` is "(" or "[", "0, ", an upper bound, then ")" or "]"."""
    try:
        number = float(value) if isinstance(value, (float, Real)) else math.nan
    except OverflowError:  # an integer past the largest float
        number = math.nan
    high = float(interval[4:-1])
    on_a_closed_end = (number, interval[0]) == (0, "[") or (number, interval[-1]) == (high, "]")
    if not (0 < number < high or on_a_closed_end):
        raise ValueError(f"{name} must be a number in {interval}, got {value!r}")
    return number


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return str(value)
    close = difflib.get_close_matches(str(value), choices, 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}.{hint}")


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def one_for_each(name: str, value: Any, count: int, what: str) -> tuple[Any, ...]:
    """Repeat a single value, or check that there are `count` of them."""
    if isinstance(value, (str, float)) or not isinstance(value, Iterable):
        return (value,) * count
    values = tuple(value)
    if len(values) != count:
        raise ValueError(
            f"{name} must be one value, or one for each of the {count} {what}; got {len(values)}"
        )
    return values
