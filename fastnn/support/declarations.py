"""Holds plain data to a type annotation, such as a TypedDict."""

import functools
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

_annotations = functools.cache(get_type_hints)


def check_declared(place: str, value: Any, declared: Any) -> None:
    """Raise ValueError unless the value is as declared. `place` names it in the message."""
    origin, arguments = get_origin(declared), get_args(declared)
    if declared is Any:
        return
    if is_typeddict(declared):
        _check_record(place, value, declared)
    elif origin in (Union, UnionType):
        _check_union(place, value, arguments)
    elif origin is Literal:
        if not any(type(value) is type(choice) and value == choice for choice in arguments):
            raise ValueError(f"{place} must be one of {arguments}")
    else:
        _check_class(place, value, origin or declared)
        if origin is dict:
            _check_items(f"{place}'s keys", list(value), arguments[0])
            _check_items(place, list(value.values()), arguments[1])
        elif origin is list or (origin is tuple and arguments[-1] is ...):
            _check_items(place, value, arguments[0])
        elif origin is tuple:
            if len(value) != len(arguments):
                raise ValueError(f"{place} must have {len(arguments)} items, not {len(value)}")
            for index, item in enumerate(value):
                check_declared(f"{place}.{index}", item, arguments[index])


def _check_class(place: str, value: Any, declared: type) -> None:
    allowed = (int, float) if declared is float else declared
    bool_as_number = isinstance(value, bool) and declared is not bool
    if not isinstance(value, allowed) or bool_as_number:
        raise ValueError(f"{place} must be {declared.__name__}, not {type(value).__name__}")


def _check_items(place: str, items: Any, declared: Any) -> None:
    for index, item in enumerate(items):
        if type(item) is not declared:  # keeps long lists of labels quick
            check_declared(f"{place}.{index}", item, declared)


def _check_record(place: str, value: Any, declared: Any) -> None:
    _check_class(place, value, dict)
    annotations = _annotations(declared)
    if missing := declared.__required_keys__ - value.keys():
        raise ValueError(f"{place} lacks {sorted(missing)}")
    if unknown := value.keys() - annotations.keys():
        raise ValueError(f"{place} has the unknown keys {sorted(map(str, unknown))}")
    for key, item in value.items():
        check_declared(f"{place}.{key}", item, annotations[key])


def _check_union(place: str, value: Any, choices: tuple[Any, ...]) -> None:
    reasons = []
    for choice in choices:
        try:
            return check_declared(place, value, choice)
        except ValueError as error:
            reasons.append(str(error))
    raise ValueError("; or ".join(reasons))
