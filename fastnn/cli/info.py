"""`fastnn info`: what runs here and, for a given shape, how."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import fastnn
from fastnn._kernels.plan.describe import describe
from fastnn._kernels.plan.plan import InputForm, Purpose, Request
from fastnn._kernels.plan.planner import make_plan
from fastnn.backends import BACKENDS, machine_for, why_no_bfloat16, why_unavailable
from fastnn.backends.config import settings
from fastnn.spec.architecture import Architecture
from fastnn.support.options import check_count


def print_installation() -> None:
    print(f"installed in {Path(fastnn.__file__).parent}")
    for backend in BACKENDS:
        print(f"  {backend:9}{why_unavailable(backend) or 'available'}")
    backend, _, matmul = settings()
    if reason := why_no_bfloat16(backend):
        print(f"products run in float32, even where bfloat16 is allowed: {reason}")
    elif matmul == "bfloat16":
        print("large products of float32 networks run in bfloat16")
    else:
        print("products run in float32; FASTNN_MATMUL=bfloat16 would round the large ones")


def print_plans(sizes: Sequence[int], rows: int, activation: str, loss: str, dtype: str) -> None:
    """Of predicting on these rows, and of a training step on a shuffled batch of them."""
    architecture = Architecture.checked(sizes, activation, loss, 1.0, 0.5)
    rows, itemsize = check_count("--rows", rows), np.dtype(dtype).itemsize
    backend, n_threads, matmul = settings()
    if backend == "numpy":
        print("the numpy backend makes no plans")
        return
    for request in (
        Request(Purpose.PREDICT, rows, n_threads),
        Request(Purpose.DESCEND, rows, n_threads, InputForm.CONVERTED),
    ):
        plan = make_plan(architecture, request, machine_for(backend, itemsize, matmul))
        print(f"\n{describe(plan, itemsize)}")
