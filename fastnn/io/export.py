"""Models in other tools' formats."""

from typing import Any

from fastnn.io.c_source import c_source
from fastnn.io.files import PathLike, write_atomically
from fastnn.model.network import Network
from fastnn.support.arrays import Array, all_finite


def network_of(model: Any) -> Network:
    if not isinstance(model, Network) and not hasattr(type(model), "network_"):
        raise TypeError(
            f"this export takes a Network, MLPClassifier or MLPRegressor, not a "
            f"{type(model).__name__}; save and to_onnx take the tabular estimators too"
        )
    network: Network = model if isinstance(model, Network) else model.network_
    if not all_finite(network.params):
        raise ValueError("cannot export a network whose weights hold NaN or infinity")
    return network


def _classes_of(model: Any) -> Array | None:
    """Those of a classifier that gives each row one label."""
    return None if getattr(model, "_multilabel", True) else model.classes_


def require_plain(network: Network, destination: str) -> None:
    """Refuse an export that holds dense layers only, and so would give another function."""
    architecture = network.architecture
    if architecture.residual or architecture.layer_norm:
        lacking = "residual connections" if architecture.residual else "layer normalisation"
        raise ValueError(
            f"{destination} cannot hold {lacking}: use fastnn.save, fastnn.to_onnx or fastnn.to_c"
        )


def to_onnx(model: Any, path: PathLike) -> None:
    """Write an ONNX graph from "X" to "outputs", or for a classifier to "probabilities", "label".

    A multilabel classifier's probabilities are its "outputs". A tabular estimator has an input for
    each column in place of "X". Needs the `onnx` extra.
    """
    from fastnn.io.onnx import onnx_bytes

    if hasattr(model, "_onnx_bytes"):  # the tabular estimators add their columns and their encoding
        write_atomically(path, model._onnx_bytes())
    else:
        write_atomically(path, onnx_bytes(network_of(model), _classes_of(model)))


def to_c(model: Any, path: PathLike, name: str = "model") -> None:
    """Write a C99 file with `void <name>_predict(const float *x, float *y)`, for one row.

    It is in double for a float64 model. y is what `predict` gives, or a classifier's
    `predict_proba`.
    """
    network = network_of(model)
    two_classes = _classes_of(model) is not None and network.sizes[-1] == 1
    write_atomically(path, c_source(network, name, two_classes).encode("ascii"))
