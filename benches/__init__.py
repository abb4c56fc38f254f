"""Benchmarks. Run each as a module from the checkout: `python -m benches.race`."""

import os

# These can hold numpy to slow BLAS kernels, and are read when it is imported.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)
if "FASTNN_BENCH_CORETYPE" in os.environ:
    os.environ["OPENBLAS_CORETYPE"] = os.environ["FASTNN_BENCH_CORETYPE"]
