"""Finds the backends that run on this machine, and opens one on a network's parameters."""

import functools
import importlib
import warnings
from types import ModuleType

from fastnn._kernels.plan.tuning import BFLOAT16_MAKERS, TUNINGS, Machine, forced_routes
from fastnn.backends.interface import Ensemble, Passes
from fastnn.backends.numpy import ensemble as numpy_ensemble
from fastnn.backends.numpy import passes as numpy_passes
from fastnn.spec.architecture import Architecture
from fastnn.spec.encoding import Encoding
from fastnn.spec.losses import LOSSES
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


@functools.cache
def why_no_bfloat16(backend: str) -> str | None:
    """Why float32 runs on this backend even where bfloat16 is allowed, or None if it does not."""
    if backend == "numpy":
        return None  # it gains nothing, but it is the specification of the rounding
    from fastnn._kernels.cpu import bfloat16_maker

    if backend != "avx512" or bfloat16_maker() is None:
        return "it needs the avx512 backend, on a processor with AVX-512 BF16"
    if bfloat16_maker() not in BFLOAT16_MAKERS:
        return "this processor's bfloat16 instructions are no faster than its float32 ones"
    if not kernel_module(backend, 32).BUILT_WITH_BFLOAT16:
        return "the kernels were built by a compiler older than GCC 10 or Clang 9"
    return None


def rounds_to_bfloat16(backend: str, itemsize: int, matmul: str) -> bool:
    return matmul == "bfloat16" and itemsize == 4 and why_no_bfloat16(backend) is None


@functools.cache
def _machine(backend: str, itemsize: int, matmul: str) -> Machine:
    from fastnn._kernels.cpu import cache_size

    machine = Machine(
        TUNINGS[backend],
        bfloat16=rounds_to_bfloat16(backend, itemsize, matmul),
        **kernel_module(backend, 8 * itemsize).SHAPE,
    )
    return machine._replace(
        second_level_cache=cache_size(2) or machine.second_level_cache,
        last_level_cache=cache_size(3) or machine.last_level_cache,
    )


def machine_for(backend: str, itemsize: int, matmul: str = "float32") -> Machine:
    """What a compiled backend's plans are made for."""
    machine, routes = _machine(backend, itemsize, matmul), forced_routes()
    return machine._replace(forced=routes) if routes else machine


def open_passes(
    backend: str, architecture: Architecture, params: Array, matmul: str = "float32"
) -> Passes:
    if backend == "numpy":
        bfloat16 = rounds_to_bfloat16(backend, params.itemsize, matmul)
        return numpy_passes.Passes(architecture, params, bfloat16)
    machine = machine_for(backend, params.itemsize, matmul)
    passes: Passes = kernel_module(backend, 8 * params.itemsize).Passes(
        architecture, params, machine
    )
    return passes


def open_ensemble(
    backend: str, encoding: Encoding, folds: list[list[tuple[Architecture, Array]]]
) -> Ensemble:
    """Each network is its architecture and its parameters. The first one's loss gives the link."""
    architecture, params = folds[0][0]
    module = numpy_ensemble if backend == "numpy" else kernel_module(backend, 8 * params.itemsize)
    members = [[open_passes(backend, *network) for network in fold] for fold in folds]
    ensemble: Ensemble = module.Ensemble(encoding, members, LOSSES[architecture.loss].link.name)
    return ensemble
