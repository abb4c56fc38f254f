"""A network's shape, and the layout of its flat parameter vector."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from fastnn.spec.activations import ACTIVATIONS
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import Array, DType
from fastnn.support.options import check_choice, check_count, check_number, one_for_each

MAX_WIDTH = 2**31 - 1  # sparse inputs are indexed with 32 bits
MAX_CLASSES = 2**24  # float32 holds every class index below it


@dataclass(frozen=True)
class Architecture:
    sizes: tuple[int, ...]
    activations: tuple[str, ...]  # of the hidden layers
    loss: str
    huber_delta: float
    quantiles: tuple[float, ...]  # one for each output under the quantile loss

    @classmethod
    def checked(
        cls, sizes: Any, activation: Any, loss: Any, huber_delta: Any, quantile: Any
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
        return cls(sizes, activations, loss, huber_delta, quantiles)

    @property
    def n_params(self) -> int:
        return sum((n_in + 1) * n_out for n_in, n_out in pairwise(self.sizes))

    def loss_parameters(self, dtype: DType) -> Array:
        return np.full(self.sizes[-1], self.quantiles or self.huber_delta, dtype)

    def split(self, flat: Array) -> tuple[Sequence[Array], Sequence[Array]]:
        """Views of the weights and of the biases. Each layer's biases follow its weights."""
        weights, biases, first = [], [], 0
        for n_in, n_out in pairwise(self.sizes):
            layer = flat[first : first + (n_in + 1) * n_out].reshape(n_in + 1, n_out)
            weights.append(layer[:-1])
            biases.append(layer[-1])
            first += layer.size
        return weights, biases
