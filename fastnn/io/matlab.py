"""MATLAB and Octave files: data as `X` and `y`, and weights as `Theta1`, `Theta2` and so on."""

import io
import re
from typing import Any, NamedTuple

import numpy as np

from fastnn.io.export import network_of
from fastnn.io.files import PathLike, write_atomically
from fastnn.support.arrays import Array


class MatContents(NamedTuple):
    X: Array | None
    y: Array | None  # a vector if it was one; labels are as stored, so they usually start at 1
    thetas: list[Array]


def _variables(path: PathLike) -> dict[str, Any]:
    from scipy.io import loadmat

    with open(path, "rb") as file:
        try:
            return dict(loadmat(file))
        except Exception as error:
            raise ValueError(
                f"cannot read {path} as a .mat file ({error}). Version 7.3 and Octave's text "
                "format are not supported: save it again with save('-v7', 'file.mat')."
            ) from error


def load_mat(*paths: PathLike) -> MatContents:
    """Read `X`, `y` and the `Theta` matrices, whichever are there, from one or more files."""
    found = {name: value for path in paths for name, value in _variables(path).items()}
    numbers = sorted(int(name[5:]) for name in found if re.fullmatch(r"Theta(0|[1-9]\d*)", name))
    if not numbers and not {"X", "y"} & found.keys():
        names = [name for name in found if not name.startswith("__")]
        raise ValueError(f"found none of X, y and Theta1 in {list(map(str, paths))}, only {names}")
    if numbers and (numbers[0] > 1 or numbers[-1] - numbers[0] >= len(numbers)):
        raise ValueError(f"a layer is missing: the Theta matrices are numbered {numbers}")
    y = found.get("y")
    if isinstance(y, np.ndarray):
        y = y.ravel() if 1 in y.shape else y
        y = y.astype(np.int64) if y.dtype.kind == "u" else y  # so that y - 1 cannot wrap round
    return MatContents(found.get("X"), y, [found[f"Theta{number}"] for number in numbers])


def save_mat(model: Any, path: PathLike) -> None:
    """Write the weights as `Theta1`, `Theta2` and so on: (n_out, 1 + n_in), bias first."""
    from scipy.io import savemat

    content = io.BytesIO()
    savemat(content, {f"Theta{n}": theta for n, theta in enumerate(network_of(model).thetas(), 1)})
    write_atomically(path, content.getvalue())
