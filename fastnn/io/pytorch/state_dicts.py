"""State dicts of `Linear` layers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastnn.io.export import network_of, require_plain
from fastnn.io.pytorch.order import certain_order
from fastnn.model.network import Network
from fastnn.support.arrays import Array


def to_state_dict(model: Any) -> dict[str, Any]:
    """Tensors for Sequential(Linear, activation, Linear, ...), which gives the logits."""
    import torch

    network, state = network_of(model), {}
    require_plain(network, "a state dict of Linear layers")
    for layer, (weights, biases) in enumerate(zip(network.weights, network.biases, strict=True)):
        state[f"{2 * layer}.weight"] = torch.from_numpy(weights.T.copy())
        state[f"{2 * layer}.bias"] = torch.from_numpy(biases.copy())
    return state


def as_array(tensor: Any) -> Array:
    if hasattr(tensor, "detach"):
        if tensor.is_floating_point() and tensor.element_size() < 4:  # numpy has no bfloat16
            tensor = tensor.float()
        tensor = tensor.numpy(force=True)
    return np.asarray(tensor)


def from_state_dict(
    state: Mapping[str, Any], *args: Any, layers: Sequence[str] | None = None, **options: Any
) -> Network:
    """A network with these layers. A state dict names no activation: give it as for `Network`.

    `layers` names them in the order in which they run. It is needed where that is not certain.
    """
    if not isinstance(state, Mapping):
        raise TypeError(
            f"expected a state dict, got a {type(state).__name__}; from_torch takes a Sequential"
        )
    weights, biases = _linear_layers(state)
    if layers is None:
        shapes = {name: matrix.shape for name, matrix in weights.items()}
        layers = certain_order(shapes, registered=list(getattr(state, "_metadata", ())))
    elif isinstance(layers, str) or set(layers) != weights.keys():
        raise ValueError(f"layers must list all of {list(weights)} and no others, got {layers!r}")
    return Network.from_layers(
        [weights[name] for name in layers], [biases[name] for name in layers], *args, **options
    )


def _linear_layers(state: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, Array]]:
    """By the layer's name: its weights (n_in, n_out), and its biases (n_out,)."""
    arrays = {key: as_array(tensor) for key, tensor in state.items()}
    weights, biases = {}, {}
    for key in list(arrays):
        name, _, part = key.rpartition(".")
        if part == "weight" and arrays[key].ndim == 2:
            weights[name] = arrays.pop(key).T
    for name, matrix in weights.items():
        biases[name] = arrays.pop(f"{name}.bias" if name else "bias", np.zeros(matrix.shape[1]))
    if arrays:
        raise ValueError(
            f"only Linear layers can be read, but there is also {sorted(arrays)}. from_torch "
            "reads a Sequential with BatchNorm1d or LayerNorm"
        )
    if not weights:
        raise ValueError("the state dict is empty")
    return weights, biases
