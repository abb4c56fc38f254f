"""A snapshot of a network whose weights are packed once, for many predictions."""

import numpy as np

from fastnn.backends import open_passes
from fastnn.backends.config import settings
from fastnn.model.network import Network
from fastnn.support.arrays import Array, TableLike


class PackedNetwork:
    """It keeps the backend and the `matmul` that were in force when it was made.

    Nothing in it changes afterwards, so any number of threads may predict at once.
    """

    __slots__ = ("_passes", "matmul", "network")

    def __init__(self, network: Network, matmul: str | None = None) -> None:
        self.network = network.copy()  # the source, which nobody else may change
        self.matmul = matmul or settings().matmul
        self._passes = open_passes(
            settings().backend, network.architecture, self.network.params, self.matmul
        )
        self._passes.pack()

    def predict(self, X: TableLike, logits: bool = False) -> Array:
        """As `Network.predict`."""
        passes, n_threads = self._passes, settings().n_threads
        if type(X) is np.ndarray and (outputs := passes.predict(X, logits, n_threads)) is not None:
            return outputs
        return self.network._predict_unusual(passes, X, logits, n_threads)
