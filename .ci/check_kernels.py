"""Fails unless the installed fastnn has every kernel that its platform should have.

A failed compile still gives a wheel, and a missing AVX module only makes it slower.
"""

import importlib.util
import platform
import sys

import fastnn
from fastnn.backends import BACKENDS

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
wanted = [name for name in BACKENDS if name != "numpy"] if IS_X86 else ["baseline"]

# They are looked for and not imported, as this processor may lack their instructions.
modules = ["cpu", *(f"{name}_f{bits}" for name in wanted for bits in (32, 64))]
if missing := [name for name in modules if not importlib.util.find_spec(f"fastnn._kernels.{name}")]:
    sys.exit(f"these kernels were not built: {', '.join(missing)}")

supported = importlib.import_module("fastnn._kernels.cpu").instruction_sets()
if broken := set(wanted).intersection(supported).difference(fastnn.available_backends()):
    sys.exit(f"these backends are built, but do not load: {', '.join(sorted(broken))}")
print(f"all kernels are in {fastnn.__path__[0]}")
