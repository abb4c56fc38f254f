"""The versioned state that model files, pickles and copies of a model all carry.

A state is plain data: None, booleans, numbers, text, lists, tuples, dicts, and numpy's arrays and
random states. It holds no object of ours, so no class or module can be renamed from under it.
saved_keys.py declares its keys.
"""

import importlib
from collections.abc import Collection
from typing import Any

import numpy as np

from fastnn.model.saved_keys import VERSION


class Saved:
    """A public class whose instances pickle and copy through their state.

    Each sets `__module__ = "fastnn"`, which is the name that a pickle then keeps.
    """

    __slots__ = ()

    def _state(self) -> Any:
        """The state, in the current version. It may share arrays with the model."""
        raise NotImplementedError

    def _restore(self, state: Any) -> None:
        """Fill an instance that `__init__` has not seen. It may keep the state's arrays."""
        raise NotImplementedError

    def _covered_attributes(self) -> Collection[str]:
        """The attributes that the state stands for, caches too. Any others are a subclass's."""
        raise NotImplementedError

    @classmethod
    def _upgraded(cls, state: Any, version: int) -> Any:
        """The current version of a state of an earlier one."""
        raise NotImplementedError

    @classmethod
    def _from_file(cls, state: Any) -> Any:
        """The model of a state that nobody vouches for. Raise unless it is whole and usable."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {"version": VERSION, "state": self._state(), "attributes": other_attributes(self)}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        version, state = pickled["version"], pickled["state"]
        if version > VERSION:
            raise ValueError(f"this pickle {newer_version(version)}")
        if version < VERSION:
            state = self._upgraded(state, version)
        # The arrays may be another model's, or on a read-only memory map.
        self._restore(with_new_arrays(state))
        set_attributes(self, pickled["attributes"])


def public_class(model_class: type) -> type:
    """The public class that this one is, or derives from."""
    return next(base for base in model_class.__mro__ if base.__module__ == "fastnn")


def class_named(name: str) -> Any:
    """A state names a model's class as a pickle does: by where users find it."""
    return getattr(importlib.import_module("fastnn"), name)


def newer_version(version: int) -> str:
    return (
        f"has format version {version}, from a newer fastnn. This one reads up to version "
        f"{VERSION}: upgrade it."
    )


def other_attributes(model: Saved) -> dict[str, Any]:
    """What a subclass or a user has added to the model."""
    found: Any = object.__getstate__(model)  # a dict, or with slots a pair; either may be None
    in_dict, in_slots = found if isinstance(found, tuple) else (found, None)
    attributes = {**(in_dict or {}), **(in_slots or {})}
    covered = model._covered_attributes()
    return {name: value for name, value in attributes.items() if name not in covered}


def set_attributes(model: Saved, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        object.__setattr__(model, name, value)


def with_new_arrays(value: Any) -> Any:
    """A state that shares no array, list or dict with this one."""
    if isinstance(value, np.ndarray):
        return np.array(value)
    if type(value) is dict:
        return {key: with_new_arrays(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(with_new_arrays, value))
    return value
