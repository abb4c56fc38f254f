"""Models in other tools' formats."""

from typing import Any

from fastnn.io.files import PathLike, write_atomically
from fastnn.model.network import Network


def network_of(model: Any) -> Network:
    if isinstance(model, Network):
        return model
    if not hasattr(type(model), "network_"):
        raise TypeError(
            "only a Network, MLPClassifier or MLPRegressor can be exported, not a "
            f"{type(model).__name__}; fastnn.save keeps the tabular estimators whole"
        )
    network: Network = model.network_
    return network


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

    A multilabel classifier's probabilities are its "outputs". Needs the `onnx` extra.
    """
    from fastnn.io.onnx import onnx_bytes

    network = network_of(model)
    classes = None if getattr(model, "_multilabel", True) else model.classes_
    write_atomically(path, onnx_bytes(network, classes))
