"""Dask's arrays and data frames as input, and prediction on them, block by block."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from fastnn.backends import available_backends
from fastnn.backends.config import config_context, get_config
from fastnn.support.arrays import Array, Rows, TableLike
from fastnn.support.inputs import check_shape

if TYPE_CHECKING:
    from fastnn.model.network import Network


def as_lazy_array(table: TableLike) -> Any:
    """A Dask array, whose chunks may be of unknown height."""
    import dask.array as da

    return table.to_dask_array() if hasattr(table, "to_dask_array") else da.asarray(table)


def configured_as_client(
    config: dict[str, Any], n_threads: int | None = None
) -> AbstractContextManager[None]:
    """The client's settings on a worker, which has its own cores and perhaps an older processor."""
    backend = config["backend"] if config["backend"] in available_backends() else None
    changes: dict[str, Any] = {"backend": backend, "n_threads": n_threads}
    return config_context(**config | changes)


def predict_lazily(network: "Network", X: Any, logits: bool) -> Array:
    X = as_lazy_array(X)
    check_shape(X, network.sizes[0])
    n_out, X = network.sizes[-1], X.rechunk({1: -1})
    outputs: Array = X.map_blocks(
        _predict_block,
        network=network.copy(),  # so that later training does not change what the result stands for
        logits=logits,
        config=get_config(),
        chunks=(X.chunks[0], (n_out,)),
        meta=np.empty((0, n_out), network.dtype),
    )
    return outputs


def _predict_block(block: Rows, network: "Network", logits: bool, config: dict[str, Any]) -> Array:
    if block.shape[0] == 0:
        return np.empty((0, network.sizes[-1]), network.dtype)
    with configured_as_client(config):
        return network.predict(block, logits=logits)
