"""State dicts of a PyTorch `Sequential` of `Linear` layers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastnn.io.export import network_of
from fastnn.model.network import Network
from fastnn.support.arrays import Array


def to_state_dict(model: Any) -> dict[str, Any]:
    """Tensors for Sequential(Linear, activation, Linear, ...), which gives the logits."""
    import torch

    network, state = network_of(model), {}
    for layer, (weights, biases) in enumerate(zip(network.weights, network.biases, strict=True)):
        state[f"{2 * layer}.weight"] = torch.from_numpy(weights.T.copy())
        state[f"{2 * layer}.bias"] = torch.from_numpy(biases.copy())
    return state


def _as_array(tensor: Any) -> Array:
    if hasattr(tensor, "detach"):  # numpy has no bfloat16
        tensor = (tensor if tensor.element_size() == 8 else tensor.float()).numpy(force=True)
    return np.asarray(tensor)


def from_state_dict(state: Mapping[str, Any], *args: Any, **options: Any) -> Network:
    """A network with these layers. A state dict names no activation: give it as for `Network`."""
    arrays = {key: _as_array(tensor) for key, tensor in state.items()}
    layers = [key[:-6] for key in arrays if key.endswith("weight") and arrays[key].ndim == 2]
    if others := arrays.keys() - {layer + part for layer in layers for part in ("weight", "bias")}:
        raise ValueError(f"only Linear layers can be read, but there is also {sorted(others)}")
    if all(layer.rstrip(".").rpartition(".")[2].isdecimal() for layer in layers):
        # A dict that has been through a file may be in alphabetical order, with 10 before 2.
        layers.sort(key=lambda layer: [part.zfill(9) for part in layer.split(".")])
    weights = [arrays[f"{layer}weight"].T for layer in layers]
    biases = [
        arrays.get(f"{layer}bias", np.zeros(matrix.shape[1]))
        for layer, matrix in zip(layers, weights, strict=True)
    ]
    return Network.from_layers(weights, biases, *args, **options)
