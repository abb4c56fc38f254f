"""Many networks that predict together from a table's features."""

from collections.abc import Sequence

from fastnn.backends import open_ensemble
from fastnn.backends.config import settings
from fastnn.backends.interface import Ensemble
from fastnn.model.network import Network
from fastnn.spec.encoding import Encoding
from fastnn.support.arrays import Array


class PackedEnsemble:
    """The mean over the folds of the link of their summed logits. The weights must not change."""

    def __init__(self, encoding: Encoding, folds: Sequence[Sequence[Network]]) -> None:
        self._encoding = encoding
        self._folds = [[(net.architecture, net.params) for net in fold] for fold in folds]
        self._opened: dict[str, Ensemble] = {}

    def predict(self, features: Array) -> Array:
        """From C-ordered float64 (n_rows, n_features) to float64 (n_rows, n_out)."""
        backend, n_threads, _ = settings()
        if backend not in self._opened:
            self._opened[backend] = open_ensemble(backend, self._encoding, self._folds)
        return self._opened[backend].predict(features, n_threads)
