"""MATLAB and Octave files: data as `X` and `y`, and weights as `Theta1`, `Theta2` and so on."""

import io
import re
from typing import Any, NamedTuple

import numpy as np

from fastnn.io.export import network_of, require_plain
from fastnn.io.files import PathLike, write_atomically
from fastnn.support.arrays import Array, dense

THETA = re.compile(r"Theta(0|[1-9]\d*)")
# What MATLAB calls the arrays that SciPy reads as these kinds of dtype.
OTHER_KINDS = {"c": "complex", "O": "cell", "U": "char", "V": "struct or object"}


class MatContents(NamedTuple):
    X: Array | None  # sparse if it was
    y: Array | None  # a vector if it was one; labels are as stored, so they usually start at 1
    thetas: list[Array]


class _Variable(NamedTuple):
    path: PathLike
    value: Any


def load_mat(*paths: PathLike) -> MatContents:
    """Read `X`, `y` and the `Theta` matrices, whichever are there, from one or more files."""
    found: dict[str, _Variable] = {}
    for path in paths:
        for name, variable in _variables(path).items():
            if name in found and _is_wanted(name):
                raise ValueError(f"both {found[name].path} and {path} have {name}: load them apart")
            found[name] = variable
    numbers = sorted(int(match[1]) for match in map(THETA.fullmatch, found) if match)
    if not numbers and not {"X", "y"} & found.keys():
        raise ValueError(
            f"found none of X, y and Theta1 in {list(map(str, paths))}, only {list(found)}"
        )
    if numbers and (numbers[0] > 1 or numbers[-1] - numbers[0] >= len(numbers)):
        raise ValueError(f"a layer is missing: the Theta matrices are numbered {numbers}")
    return MatContents(
        _numbers("X", found["X"]) if "X" in found else None,
        _labels(found["y"]) if "y" in found else None,
        [dense(_numbers(f"Theta{number}", found[f"Theta{number}"])) for number in numbers],
    )


def _is_wanted(name: str) -> bool:
    return name in ("X", "y") or THETA.fullmatch(name) is not None


def _variables(path: PathLike) -> dict[str, _Variable]:
    from scipy.io import loadmat

    with open(path, "rb") as file:
        try:
            values = {name: value for name, value in loadmat(file).items() if name[:2] != "__"}
            # MATLAB stores whole doubles as small integers, which would wrap round. Reading every
            # variable in the dtype that MATLAB shows would drop imaginary parts in silence.
            matrices = [name for name in values if _is_wanted(name) and name != "y"]
            if narrowed := [name for name in matrices if values[name].dtype.kind in "iu"]:
                shown = loadmat(file, mat_dtype=True, variable_names=narrowed)
                values |= {name: shown[name] for name in narrowed}
        except Exception as error:
            raise ValueError(
                f"cannot read {path} as a .mat file ({error}). Version 7.3 and Octave's text "
                "format are not supported: save it again with save('-v7', 'file.mat')."
            ) from error
    # SciPy files an object, such as a categorical array, under "None", with its name inside.
    if "None" in values and values["None"].dtype.names and "s0" in values["None"].dtype.names:
        values[values["None"]["s0"].item().decode()] = values["None"]
    return {name: _Variable(path, value) for name, value in values.items()}


def _numbers(name: str, variable: _Variable) -> Any:
    value = variable.value
    if value.dtype.kind in OTHER_KINDS:
        raise ValueError(
            f"{name} in {variable.path} is a {OTHER_KINDS[value.dtype.kind]} array: save it as a "
            "matrix of real numbers"
        )
    return value if isinstance(value, np.ndarray) else value.astype(np.float64)  # sparse


def _labels(variable: _Variable) -> Array:
    kind = variable.value.dtype.kind
    if kind == "U":  # a char matrix's rows are padded to one length
        return np.strings.rstrip(variable.value, " ")
    y = _cell_contents(variable) if kind == "O" else dense(_numbers("y", variable))
    if y.dtype.kind in "biu":
        y = y.astype(np.int64)  # so that y - 1 cannot wrap round
    return y.ravel() if y.ndim == 2 and 1 in y.shape else y


def _cell_contents(variable: _Variable) -> Array:
    cells = [np.asarray(cell) for cell in variable.value.flat]
    kinds = {cell.dtype.kind for cell in cells}
    if any(cell.size != 1 for cell in cells) or not (kinds == {"U"} or kinds <= set("biuf")):
        raise ValueError(
            f"y in {variable.path} is a cell array, so either each cell must hold one number, or "
            "each must hold one piece of text"
        )
    return np.array([cell.item() for cell in cells]).reshape(variable.value.shape)


def save_mat(model: Any, path: PathLike) -> None:
    """Write the weights as `Theta1`, `Theta2` and so on: (n_out, 1 + n_in), bias first."""
    from scipy.io import savemat

    network, content = network_of(model), io.BytesIO()
    require_plain(network, "Theta matrices")
    savemat(content, {f"Theta{n}": theta for n, theta in enumerate(network.thetas(), 1)})
    write_atomically(path, content.getvalue())
