"""Holds numpy's BLAS to one thread while a solver does its own algebra.

Its idle threads spin, and would take cores from the kernels; and its sums depend on their number.
"""

import functools
import threading
from typing import Any


@functools.cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _OneThread:
    """The limit is process-wide, so the first thread to enter sets it and the last restores it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._saved: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._saved = [(library, library.num_threads) for library in _libraries()]
                for library, _ in self._saved:
                    library.set_num_threads(1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                for library, count in self._saved:
                    library.set_num_threads(count)


one_blas_thread = _OneThread()
