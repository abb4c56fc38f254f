"""The backend's passes over a network, for the layers above. Arguments are already checked."""

from typing import TYPE_CHECKING

import numpy as np

from fastnn.backends import open_passes
from fastnn.backends.config import settings
from fastnn.backends.interface import Dataset, Passes
from fastnn.support.arrays import Array, Rows, row_tiles
from fastnn.support.inputs import check_finite

if TYPE_CHECKING:
    from fastnn.model.network import Network


def passes_of(network: "Network") -> tuple[Passes, int]:
    """The configured backend's passes over these parameters, and the threads they may use."""
    backend, n_threads, matmul = settings()
    passes = network._opened.get((backend, matmul))
    if passes is None:
        passes = open_passes(backend, network._architecture, network._params, matmul)
        network._opened[backend, matmul] = passes
    return passes, n_threads


def evaluate(
    network: "Network", data: Dataset, total_weight: float, l2: float, gradient: Array | None
) -> float:
    """(sum_i w_i loss_i + l2 / 2 sum(W**2)) / total_weight. Its gradient overwrites `gradient`."""
    passes, n_threads = passes_of(network)
    return passes.evaluate(data, total_weight, l2, gradient, n_threads)


def require_finite(network: "Network", name: str, values: Rows, locate: bool = True) -> None:
    """Refuse values that are not finite in this network's precision."""
    if isinstance(values, np.ndarray):
        passes, n_threads = passes_of(network)
        # Many tiles at a time keep the threads busy, and still let Ctrl-C in.
        runs = row_tiles(len(values), values.size // len(values) // 64)
        if not all(passes.surely_finite(values[rows], n_threads) for rows in runs):
            check_finite(name, values, network.dtype, locate)
