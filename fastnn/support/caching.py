"""`functools.cached_property` as it is from Python 3.12 on: with no lock.

Python 3.11's holds one lock for all instances, and a child that is forked while another thread
holds it waits for ever.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached_property(Generic[T]):
    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, _owner: type | None = None) -> T:
        if instance is None:  # looked up on the class, as `help` does
            return self  # type: ignore[return-value]
        # The instance's own attribute hides this descriptor from now on.
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
