"""Builds the kernels: one Cython source, compiled for each instruction set and precision."""

import os
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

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
LINK_FLAGS = []
if sys.platform == "win32":
    # For MinGW, which gets neither CFLAGS nor LDFLAGS, and does not align the stack for AVX.
    FLAGS += ["-DMS_WIN64", "-Wa,-muse-unaligned-vector-move"]
    LINK_FLAGS += ["-static"]

# macOS names the targets of a cross build in ARCHFLAGS.
TARGET = os.environ.get("ARCHFLAGS") or sysconfig.get_platform()
UNIVERSAL = "universal2" in TARGET or ("x86_64" in TARGET and "arm64" in TARGET)
AVX2 = ["-mavx2", "-mfma", "-mbmi"]
BFLOAT16 = ["-mavx512bf16"]  # from GCC 10 and Clang 9 on
INSTRUCTION_SETS = {"baseline": []}
if UNIVERSAL or "x86_64" in TARGET or "amd64" in TARGET:
    INSTRUCTION_SETS["avx2"] = AVX2
    INSTRUCTION_SETS["avx512"] = AVX2 + [f"-mavx512{part}" for part in ("f", "dq", "vl", "bw")]
if UNIVERSAL:  # the ARM half of each file must not see these flags
    for flags in (*INSTRUCTION_SETS.values(), BFLOAT16):
        flags[:] = [part for flag in flags for part in ("-Xarch_x86_64", flag)]


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "msvc":
            self.warn(
                "fastnn's kernels use GCC's vector types, which MSVC lacks, so it will run on "
                "numpy. For the kernels, install MinGW-w64 and build with: pip install . "
                "--config-settings=--global-option=build_ext "
                "--config-settings=--global-option=--compiler=mingw32"
            )
            return
        if "avx512" in INSTRUCTION_SETS and self.accepts(BFLOAT16):
            for extension in self.extensions:
                if extension.name.endswith("avx512_f32"):
                    extension.extra_compile_args += BFLOAT16
        super().build_extensions()

    def accepts(self, flags: list[str]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / "probe.c"
            source.write_text("int probe;")
            try:
                self.compiler.compile([str(source)], folder, extra_postargs=flags)
            except CompileError:
                return False
        return True


def kernel(name: str, flags: list[str]) -> Extension:
    return Extension(
        f"fastnn._kernels.{name}",
        [(KERNELS / f"{name.replace('.', '/')}.pyx").as_posix()],
        include_dirs=[str(KERNELS / "simd"), numpy.get_include()],
        depends=[header.as_posix() for header in KERNELS.glob("simd/*.h")],
        extra_compile_args=FLAGS + flags,
        extra_link_args=LINK_FLAGS,
    )


variants = [
    kernel(f"{name}_f{bits}", [*flags, f"-DREAL_BITS={bits}"])
    for name, flags in INSTRUCTION_SETS.items()
    for bits in (32, 64)
]
extensions = cythonize(
    [kernel("cpu", []), kernel("threads.pool", []), *variants],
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

setup(
    ext_modules=extensions,
    cmdclass={"build_ext": BuildKernels},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
