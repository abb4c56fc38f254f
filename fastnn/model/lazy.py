"""Prediction on Dask arrays, block by block."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastnn.support.arrays import Array, Rows
from fastnn.support.inputs import check_shape

if TYPE_CHECKING:
    from fastnn.model.network import Network


def predict_lazily(network: "Network", X: Any, logits: bool) -> Array:
    check_shape(X, network.sizes[0])
    n_out, X = network.sizes[-1], X.rechunk({1: -1})
    outputs: Array = X.map_blocks(
        _predict_block,
        network=network.copy(),  # so that later training does not change what the result stands for
        logits=logits,
        chunks=(X.chunks[0], (n_out,)),
        meta=np.empty((0, n_out), network.dtype),
    )
    return outputs


def _predict_block(block: Rows, network: "Network", logits: bool) -> Array:
    if block.shape[0] == 0:
        return np.empty((0, network.sizes[-1]), network.dtype)
    return network.predict(block, logits=logits)
