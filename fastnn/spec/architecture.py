"""A network's shape, and the layout of its flat parameter vector."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from fastnn.spec.activations import ACTIVATIONS
from fastnn.spec.layers import Dense, Layer, LayerNorm, Residual, Tensor
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import Array, DType
from fastnn.support.caching import cached_property
from fastnn.support.options import check_choice, check_count, check_flag, check_number, one_for_each

MAX_WIDTH = 2**31 - 1  # sparse inputs are indexed with 32 bits
MAX_CLASSES = 2**24  # float32 holds every class index below it


@dataclass(frozen=True)
class Architecture:
    sizes: tuple[int, ...]
    activations: tuple[str, ...]  # of the hidden layers
    loss: str
    huber_delta: float
    quantiles: tuple[float, ...]  # one for each output under the quantile loss
    residual: bool = False
    layer_norm: bool = False

    @classmethod
    def checked(
        cls,
        sizes: Any,
        activation: Any,
        loss: Any,
        huber_delta: Any,
        quantile: Any,
        residual: Any = False,
        layer_norm: Any = False,
    ) -> Self:
        sizes = tuple(sizes) if isinstance(sizes, Iterable) else (sizes,)
        if len(sizes) < 2:
            raise ValueError(f"sizes must hold the inputs' and the outputs' widths, got {sizes}")
        sizes = tuple(check_count("each layer's size", size) for size in sizes)
        if max(sizes) > MAX_WIDTH:
            raise MemoryError(f"a layer of {max(sizes):,} units is past the limit, {MAX_WIDTH:,}")
        if isinstance(activation, str):
            check_choice("activation", activation, ACTIVATIONS)
        activations = tuple(
            check_choice("activation", name, ACTIVATIONS)
            for name in one_for_each("activation", activation, len(sizes) - 2, "hidden layers")
        )
        loss = check_choice("loss", loss, LOSSES)
        if loss == "cross_entropy" and sizes[-1] == 1:
            raise ValueError(
                "a softmax over one output is always 1: give cross_entropy an output for each "
                "class, or use binary_cross_entropy"
            )
        if LOSSES[loss].classifies and sizes[-1] > MAX_CLASSES:
            raise ValueError(f"{sizes[-1]:,} classes are past the limit, {MAX_CLASSES:,}")
        levels = one_for_each("quantile", quantile, sizes[-1] * (loss == "quantile"), "quantiles")
        quantiles = tuple(check_number("quantile", level, "(0, 1)") for level in levels)
        huber_delta = check_number("huber_delta", huber_delta, "(0, inf)")
        residual = check_flag("residual", residual)
        if residual and not any(a == b for a, b in pairwise(sizes[1:-1])):
            raise ValueError(
                "residual=True needs two hidden layers of the same width in a row, but the hidden "
                f"widths are {list(sizes[1:-1])}"
            )
        layer_norm = check_flag("layer_norm", layer_norm)
        if layer_norm and min(sizes[1:-1], default=0) < 2:
            raise ValueError(
                "layer_norm=True needs hidden layers of at least 2 units, but the hidden widths "
                f"are {list(sizes[1:-1])}"
            )
        return cls(sizes, activations, loss, huber_delta, quantiles, residual, layer_norm)

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """In the order in which they run. This is the only place that works out offsets."""
        layers: list[Layer] = []
        offset = 0

        def tensor(name: str, number: int, *shape: int) -> Tensor:
            nonlocal offset
            new = Tensor(name, number, offset, shape, penalized=name == "weights")
            offset += new.size
            return new

        for number, (n_in, n_out) in enumerate(pairwise(self.sizes)):
            hidden, source = number < len(self.activations), len(layers) - 1
            activates = hidden and not self.layer_norm
            activation = self.activations[number] if activates else "identity"
            weights = tensor("weights", number, n_in, n_out)
            biases = tensor("biases", number, n_out)
            layers.append(Dense(number, n_in, n_out, activation, activates, weights, biases))
            if hidden and self.layer_norm:
                gains, shifts = tensor("gains", number, n_out), tensor("shifts", number, n_out)
                activation = self.activations[number]
                layers.append(LayerNorm(number, n_out, n_out, activation, gains, shifts))
            if hidden and self.residual and number > 0 and n_in == n_out:
                layers.append(Residual(number, n_out, n_out, source))
        return tuple(layers)

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        """Every parameter tensor, in the order of the flat vector."""
        return tuple(tensor for layer in self.layers for tensor in layer.tensors)

    @cached_property
    def n_params(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    def views(self, name: str, flat: Array) -> list[Array]:
        """The tensors of one name, as views of a vector that is laid out as the parameters."""
        return [tensor.view(flat) for tensor in self.tensors if tensor.name == name]

    def split(self, flat: Array) -> tuple[Sequence[Array], Sequence[Array]]:
        """Views of the weights and of the biases."""
        return self.views("weights", flat), self.views("biases", flat)

    def loss_parameters(self, dtype: DType) -> Array:
        """(n_out,): each output's quantile, or Huber's delta."""
        return np.full(self.sizes[-1], self.quantiles or self.huber_delta, dtype)
