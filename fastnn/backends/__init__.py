"""Finds the backends that run on this machine, and opens one on a network's parameters."""

import functools
import importlib
import warnings
from types import ModuleType

from fastnn.backends import numpy_passes
from fastnn.backends.interface import Passes
from fastnn.spec.architecture import Architecture
from fastnn.support.arrays import Array

BACKENDS = ("avx512", "avx2", "baseline", "numpy")


def kernel_module(backend: str, bits: int) -> ModuleType:
    return importlib.import_module(f"fastnn._kernels.{backend}_f{bits}")


def _supported() -> list[str]:
    from fastnn._kernels.cpu import instruction_sets

    return instruction_sets()


@functools.cache
def why_unavailable(backend: str) -> str | None:
    if backend == "numpy":
        return None
    try:
        if backend not in _supported():
            return "this processor lacks its instructions"
        for bits in (32, 64):
            kernel_module(backend, bits)
    except ImportError as error:
        return f"the compiled kernels cannot be imported ({error})"
    return None


def available_backends() -> list[str]:
    """The backends that can run here, fastest first."""
    return [backend for backend in BACKENDS if why_unavailable(backend) is None]


@functools.cache
def fastest_backend() -> str:
    backend = next(backend for backend in BACKENDS if why_unavailable(backend) is None)
    if backend == "numpy":
        warnings.warn(
            f"fastnn runs on its slow numpy backend: {why_unavailable('baseline')}. Install it "
            "again with a C compiler present, and check that no fastnn/ folder in the working "
            "directory hides the installed one. FASTNN_BACKEND=numpy silences this warning.",
            RuntimeWarning,
            stacklevel=2,
        )
    return backend


def open_passes(backend: str, architecture: Architecture, params: Array) -> Passes:
    module = numpy_passes if backend == "numpy" else kernel_module(backend, 8 * params.itemsize)
    passes: Passes = module.Passes(architecture, params)
    return passes
