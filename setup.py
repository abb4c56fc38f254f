"""Builds the kernels: one Cython source, compiled for each instruction set and precision."""

import os
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("fastnn/_kernels")
FLAGS = [
    "-O3",
    "-g0",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fno-tree-slp-vectorize",  # it reads fresh structs as vectors, which stalls
    "--param=max-completely-peeled-insns=4000",
    "-Wno-psabi",
    # Tile sizes must reach the inner loops as constants.
    "-DCYTHON_INLINE=inline __attribute__((always_inline))",
    "-DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION",
]
INSTRUCTION_SETS = {"baseline": []}
# macOS names the target of a cross build in ARCHFLAGS.
if (os.environ.get("ARCHFLAGS") or sysconfig.get_platform()).endswith(("x86_64", "amd64")):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma", "-mbmi"]
    INSTRUCTION_SETS["avx512"] = INSTRUCTION_SETS["avx2"] + [
        f"-mavx512{part}" for part in ("f", "dq", "vl", "bw")
    ]


def kernel(name: str, flags: list[str]) -> Extension:
    return Extension(
        f"fastnn._kernels.{name}",
        [(KERNELS / f"{name}.pyx").as_posix()],
        include_dirs=[str(KERNELS), numpy.get_include()],
        depends=[header.as_posix() for header in KERNELS.glob("*.h")],
        extra_compile_args=FLAGS + flags,
    )


variants = [
    kernel(f"{name}_f{bits}", [*flags, f"-DREAL_BITS={bits}"])
    for name, flags in INSTRUCTION_SETS.items()
    for bits in (32, 64)
]
extensions = cythonize(
    [kernel("cpu", []), kernel("pool", []), *variants],
    build_dir="build",
    compiler_directives={
        "language_level": 3,
        "boundscheck": False,
        "wraparound": False,
        "initializedcheck": False,
        "cdivision": True,
    },
)
for extension in extensions:
    # Without a compiler the package still installs, and says at run time that it uses numpy.
    extension.optional = True

setup(ext_modules=extensions, options={"build_ext": {"parallel": os.cpu_count()}})
