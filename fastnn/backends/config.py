"""Which backend runs, on how many threads, and in what precision it multiplies."""

import functools
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from fastnn.backends import BACKENDS, fastest_backend, why_unavailable
from fastnn.support.options import check_choice, check_count

MAX_THREADS = 256
MATMULS = ("float32", "bfloat16")


class Settings(NamedTuple):
    backend: str
    n_threads: int
    matmul: str


_chosen: ContextVar[Settings | None] = ContextVar("fastnn_config", default=None)


def _checked_backend(name: str, backend: Any) -> str:
    if reason := why_unavailable(check_choice(name, backend, BACKENDS)):
        raise ValueError(f"the {backend} backend cannot run here: {reason}")
    return str(backend)


def _checked_threads(name: str, n_threads: Any) -> int:
    return min(check_count(name, n_threads), MAX_THREADS)


@functools.cache
def usable_cores() -> int:
    """The physical cores that affinity, a container's quota and OMP_NUM_THREADS leave to us."""
    import joblib

    # joblib gives each of its workers a share of the cores through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limit = int(share) if share.isdecimal() else 0
    # Two threads of one core share its multipliers, so the second would only add waiting.
    cores = int(joblib.cpu_count(only_physical_cores=True))
    return min(cores, limit or MAX_THREADS, MAX_THREADS)


def _default_backend() -> str:
    backend = os.environ.get("FASTNN_BACKEND")
    return _checked_backend("FASTNN_BACKEND", backend) if backend else fastest_backend()


def _default_threads() -> int:
    count = os.environ.get("FASTNN_NUM_THREADS", "").strip()
    if not count:
        return usable_cores()
    return _checked_threads("FASTNN_NUM_THREADS", int(count) if count.isdecimal() else count)


def _default_matmul() -> str:
    name = os.environ.get("FASTNN_MATMUL", "").strip().lower()
    return check_choice("FASTNN_MATMUL", name or "float32", MATMULS)


@functools.cache
def _defaults() -> Settings:
    return Settings(_default_backend(), _default_threads(), _default_matmul())


def settings() -> Settings:
    """Those in force."""
    return _chosen.get() or _defaults()


def get_config() -> dict[str, Any]:
    """The settings that a call made here would use."""
    return settings()._asdict()


@contextmanager
def config_context(
    *, backend: str | None = None, n_threads: int | None = None, matmul: str | None = None
) -> Iterator[None]:
    """Change some settings, for this thread and this block only.

    matmul="bfloat16" allows large products to round their operands, where that is faster.
    """
    if backend is None:
        chosen = settings()
    else:  # the default backend is not consulted, so asking for numpy never warns
        outer = _chosen.get() or Settings(backend, _default_threads(), _default_matmul())
        chosen = outer._replace(backend=_checked_backend("backend", backend))
    if n_threads is not None:
        chosen = chosen._replace(n_threads=_checked_threads("n_threads", n_threads))
    if matmul is not None:
        chosen = chosen._replace(matmul=check_choice("matmul", matmul, MATMULS))
    token = _chosen.set(chosen)
    try:
        yield
    finally:
        _chosen.reset(token)


if os.name == "posix":  # a child may narrow its affinity before it starts work
    # A child forked while another thread imports it would wait for that import for ever.
    os.register_at_fork(before=functools.partial(importlib.import_module, "joblib"))
    os.register_at_fork(after_in_child=usable_cores.cache_clear)
    os.register_at_fork(after_in_child=_defaults.cache_clear)
