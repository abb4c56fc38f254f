"""The kernels' folders use only those below them. `lint-imports` checks the Python ones."""

import re
from pathlib import Path

import fastnn

FOLDERS = [
    "simd",
    "threads",
    "product",
    "data",
    "activations",
    "losses",
    "updates",
    "plan",
    "layers",
    "passes",
    "bindings",
]


def test_each_folder_uses_only_those_below_it():
    sources = list((Path(fastnn.__file__).parent / "_kernels").glob("*/*.px[di]"))
    assert {source.parent.name for source in sources} == set(FOLDERS)
    for source in sources:
        allowed = FOLDERS[: FOLDERS.index(source.parent.name) + 1]
        used = re.findall(r"from fastnn\._kernels\.(\w+)", source.read_text("utf-8"))
        assert set(used) <= set(allowed), source
