"""Reads a `Sequential` as the function that it computes in evaluation mode."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastnn.io.pytorch.state_dicts import as_array
from fastnn.model.network import Network
from fastnn.spec.activations import LEAK
from fastnn.spec.layers import NORM_EPSILON
from fastnn.support.arrays import Array

# By the name of a class in torch.nn: our name for it, and the values that its options may have.
ACTIVATIONS: dict[str, tuple[str, dict[str, tuple[Any, ...]]]] = {
    "ReLU": ("relu", {}),
    "LeakyReLU": ("leaky_relu", {"negative_slope": (LEAK,)}),
    "Sigmoid": ("sigmoid", {}),
    "Tanh": ("tanh", {}),
    "SELU": ("selu", {}),
    "GELU": ("gelu", {"approximate": ("none",)}),
    "SiLU": ("silu", {}),
    "Softplus": ("softplus", {"beta": (1,), "threshold": (20,)}),
    "Softmax": ("softmax", {"dim": (1, -1, None)}),
}
# These leave a matrix of rows as it is.
SKIPPED: dict[str, dict[str, tuple[Any, ...]]] = {
    "Identity": {},
    "Dropout": {},
    "Dropout1d": {},
    "AlphaDropout": {},
    "Flatten": {"start_dim": (1, -1), "end_dim": (1, -1)},
}
KINDS = ("Sequential", "Linear", "BatchNorm1d", "LayerNorm", *ACTIVATIONS, *SKIPPED)
# Here the loss sets the output activation.
LOSS_OF_OUTPUT = {"sigmoid": "binary_cross_entropy", "softmax": "cross_entropy"}


class _Module(NamedTuple):
    path: str  # such as "model[2][0]"
    module: Any
    kind: str | None  # one of KINDS

    def refusal(self, reason: str) -> ValueError:
        described = f"{type(self.module).__name__}({self.module.extra_repr()})"
        return ValueError(f"cannot hold {self.path}, {described}: {reason}")

    def tensor(self, name: str, default: float, length: int) -> Array:
        """In float64, so that folding adds no rounding of its own."""
        tensor = getattr(self.module, name, None)
        return np.full(length, default) if tensor is None else as_array(tensor).astype(np.float64)

    def require(self, options: dict[str, tuple[Any, ...]]) -> None:
        for name, allowed in options.items():
            if getattr(self.module, name) not in allowed:
                raise self.refusal(f"its {name} must be {allowed[0]!r}")


class _Affine(NamedTuple):
    """outputs = inputs * scale + shift, each of shape (n_units,)"""

    scale: Array
    shift: Array

    def then(self, other: "_Affine") -> "_Affine":
        return _Affine(self.scale * other.scale, self.shift * other.scale + other.shift)


@dataclass
class _Layer:
    """A Linear, then perhaps a LayerNorm, then perhaps an activation."""

    linear: _Module
    weights: Array  # (n_in, n_out)
    biases: Array  # (n_out,)
    norm: _Affine | None = None  # the LayerNorm's gains and shifts
    activation: str = "identity"
    last: _Module | None = None  # the LayerNorm or the activation, to be named in an error


class _Reader:
    """Takes the modules in order, and gathers them into layers."""

    def __init__(self) -> None:
        self.layers: list[_Layer] = []
        # A BatchNorm1d at the inputs or after an activation waits for the next Linear.
        self.waiting: tuple[_Module, _Affine] | None = None

    def read(self, module: _Module) -> None:
        if module.kind == "Linear":
            self._read_linear(module)
        elif module.kind == "BatchNorm1d":
            self._read_batch_norm(module)
        elif module.kind == "LayerNorm":
            self._read_layer_norm(module)
        elif module.kind in ACTIVATIONS:
            self._read_activation(module, *ACTIVATIONS[module.kind])
        elif module.kind in SKIPPED:
            module.require(SKIPPED[module.kind])
        else:
            raise module.refusal(f"only {', '.join(KINDS)} can be read")

    def _open_layer(self) -> _Layer | None:
        """The last layer, if its activation is still to come."""
        return self.layers[-1] if self.layers and self.layers[-1].activation == "identity" else None

    def _read_linear(self, module: _Module) -> None:
        weights = module.tensor("weight", 0, 0).T
        biases = module.tensor("bias", 0, weights.shape[1])
        if self.waiting is not None:
            batch_norm, (scale, shift) = self.waiting
            _require_width(batch_norm, scale.shape, len(weights))
            weights, biases = scale[:, None] * weights, shift @ weights + biases
            self.waiting = None
        self.layers.append(_Layer(module, weights, biases))

    def _read_batch_norm(self, module: _Module) -> None:
        if module.module.running_mean is None:
            raise module.refusal("it keeps no running statistics, so a row depends on its batch")
        width = module.module.num_features
        deviations = np.sqrt(module.tensor("running_var", 1, width) + module.module.eps)
        scale = module.tensor("weight", 1, width) / deviations
        shift = module.tensor("bias", 0, width) - module.tensor("running_mean", 0, width) * scale
        affine, layer = _Affine(scale, shift), self._open_layer()
        if layer is None:
            self.waiting = module, (self.waiting[1].then(affine) if self.waiting else affine)
            return
        _require_width(module, scale.shape, len(layer.biases))
        if layer.norm is None:
            layer.weights, layer.biases = layer.weights * scale, layer.biases * scale + shift
        else:
            layer.norm = layer.norm.then(affine)

    def _read_layer_norm(self, module: _Module) -> None:
        layer = self._open_layer()
        if layer is None or layer.norm is not None:
            raise module.refusal("a LayerNorm must come between a Linear and its activation")
        width = len(layer.biases)
        _require_width(module, module.module.normalized_shape, width)
        if not module.module.eps > 0:
            raise module.refusal("its eps must be positive")
        # Scaling the inputs of a LayerNorm changes nothing but what its epsilon amounts to.
        factor = math.sqrt(NORM_EPSILON / module.module.eps)
        layer.weights, layer.biases = layer.weights * factor, layer.biases * factor
        layer.norm = _Affine(module.tensor("weight", 1, width), module.tensor("bias", 0, width))
        layer.last = module

    def _read_activation(
        self, module: _Module, name: str, options: dict[str, tuple[Any, ...]]
    ) -> None:
        module.require(options)
        layer = self._open_layer()
        if layer is None:
            raise module.refusal("each activation needs a Linear before it")
        layer.activation, layer.last = name, module


def from_torch(model: Any, loss: str | None = None, **options: Any) -> Network:
    """Copy a `Sequential`, with its activations. BatchNorm is folded in, and Dropout is skipped.

    `loss` sets the output activation. By default it is the one that suits a last Sigmoid or
    Softmax, or else "squared_error". `options` are as for `Network`.
    """
    import torch

    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"expected a torch.nn.Sequential, got a {type(model).__name__}; from_state_dict takes "
            "a state dict"
        )
    if fixed := options.keys() & {"activation", "residual", "layer_norm"}:
        raise ValueError(f"{min(fixed)} cannot be given: the modules say what the layers are")
    reader = _Reader()
    for module in _flattened(model, "model"):
        reader.read(module)
    if not reader.layers:
        raise ValueError("the model has no Linear layer")
    if reader.waiting is not None:
        raise reader.waiting[0].refusal("it needs a Linear just before it or after it")
    *hidden, output = layers = reader.layers
    norms = _norms(hidden, output)
    for layer in hidden:
        if layer.activation == "softmax" and layer.last is not None:
            raise layer.last.refusal("a Softmax can only be the last module")
    double = any(layer.linear.module.weight.dtype == torch.float64 for layer in layers)
    options.setdefault("dtype", "float64" if double else "float32")
    network = Network.from_layers(
        [layer.weights for layer in layers],
        [layer.biases for layer in layers],
        [layer.activation for layer in hidden],
        _loss(output, loss),
        layer_norm=bool(norms),
        **options,
    )
    if norms:
        network.gains = [norm.scale for norm in norms]
        network.shifts = [norm.shift for norm in norms]
    return network


def _flattened(model: Any, path: str) -> Iterator[_Module]:
    module = _Module(path, model, _kind(model))
    if model._forward_hooks or model._forward_pre_hooks:
        raise module.refusal("it has a forward hook, which may change its outputs; remove that")
    if module.kind != "Sequential":
        yield module
        return
    for index, child in enumerate(model):
        yield from _flattened(child, f"{path}[{index}]")


def _kind(module: Any) -> str | None:
    """A subclass counts only if it keeps the `forward` of its base."""
    import torch

    for kind in KINDS:
        base = getattr(torch.nn, kind)
        if isinstance(module, base) and getattr(module.forward, "__func__", None) is base.forward:
            return kind
    return None


def _require_width(module: _Module, shape: tuple[int, ...], width: int) -> None:
    if tuple(shape) != (width,):
        raise module.refusal(f"the layer beside it has {width} units")


def _norms(hidden: list[_Layer], output: _Layer) -> list[_Affine]:
    if output.norm is not None:
        raise output.linear.refusal("the last Linear cannot have a LayerNorm")
    norms = [layer.norm for layer in hidden if layer.norm is not None]
    for layer in hidden:
        if norms and layer.norm is None:
            raise layer.linear.refusal("either every hidden Linear has a LayerNorm, or none has")
    return norms


def _loss(output: _Layer, given: str | None) -> str:
    if output.last is None:
        return "squared_error" if given is None else given
    if output.activation not in LOSS_OF_OUTPUT:
        raise output.last.refusal("only a Sigmoid or a Softmax can follow the last Linear")
    implied = LOSS_OF_OUTPUT[output.activation]
    if given not in (None, implied):
        raise output.last.refusal(f"this output activation needs loss={implied!r}, not {given!r}")
    return implied
