"""Takes some rows forward through all the layers, and derivatives back or forward after them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastnn.backends.numpy.layers import KINDS
from fastnn.backends.randomness import kept_units
from fastnn.spec.activations import ACTIVATIONS
from fastnn.spec.architecture import Architecture
from fastnn.spec.layers import Residual
from fastnn.support.arrays import Array, Rows


class Dropout(NamedTuple):
    rates: Sequence[float]  # for each hidden layer
    keys: Sequence[int]  # of their masks
    first_row: int  # of these rows in the batch


class Trace:
    """A forward pass, with what the other directions need of it."""

    def __init__(
        self,
        architecture: Architecture,
        params: Array,
        inputs: Rows,
        rounds: Sequence[bool],
        dropout: Dropout | None = None,
    ) -> None:
        """`rounds` says for each layer whether its products take bfloat16 operands."""
        self.specs, self.n_params = architecture.layers, len(params)
        self.layers = [
            KINDS[spec.kind](spec, params, its_rounding)
            for spec, its_rounding in zip(self.specs, rounds, strict=True)
        ]
        self.outputs: list[Array] = []  # (rows, n_out) for each layer, as are the slopes
        self.slopes: list[Array] = []
        values = inputs
        for spec, layer in zip(self.specs, self.layers, strict=True):
            values, slopes = ACTIVATIONS[spec.activation].apply(layer.forward(values))
            if dropout and spec.activates and (rate := dropout.rates[spec.number]):
                kept = kept_units(values.shape, rate, dropout.keys[spec.number], dropout.first_row)
                factors = kept * values.dtype.type(1 / (1 - rate))
                values, slopes = values * factors, slopes * factors
            if isinstance(spec, Residual):
                values = values + self.outputs[spec.source]
            self.outputs.append(values)
            self.slopes.append(slopes)

    @property
    def logits(self) -> Array:
        return self.outputs[-1]

    def deltas(self, d_logits: Array) -> Iterator[tuple[int, Array]]:
        """Each layer's index and its deltas, from the last layer to the first."""
        skipping: dict[int, Array] = {}  # derivatives on their way to a residual's source
        d_outputs = d_logits
        for index in reversed(range(len(self.layers))):
            if index in skipping:
                d_outputs = d_outputs + skipping[index]
            deltas, spec = d_outputs * self.slopes[index], self.specs[index]
            yield index, deltas
            if isinstance(spec, Residual):
                skipping[spec.source] = deltas
            if index:
                d_outputs = self.layers[index].backward(deltas)

    def add_gradient(self, d_logits: Array, gradient: Array, frozen: frozenset[int]) -> Array:
        """Returns the first layer's deltas."""
        for index, deltas in self.deltas(d_logits):
            if self.specs[index].number not in frozen:
                self.layers[index].add_gradient(deltas, gradient)
        return deltas

    def to_inputs(self, first_deltas: Array) -> Array:
        d_inputs: Array = self.layers[0].backward(first_deltas)
        return d_inputs

    def unit_deltas(self, output: int) -> Iterator[tuple[int, Array]]:
        """As `deltas`, for one of the logits."""
        d_logits = np.zeros_like(self.logits)
        d_logits[:, output] = 1
        return self.deltas(d_logits)

    def row_gradients(self, output: int) -> Array:
        """(rows, n_params): one logit's derivatives by the parameters."""
        result = np.empty((len(self.logits), self.n_params), self.logits.dtype)
        for index, deltas in self.unit_deltas(output):
            for tensor, rows in self.layers[index].row_gradients(deltas):
                result[:, tensor.span] = rows
        return result

    def tangent(self, feature: int) -> Array:
        """(rows, n_out): the logits' derivatives by one input."""
        weights = np.broadcast_to(self.layers[0].weights[feature], self.outputs[0].shape)
        tangents: list[Array] = [weights * self.slopes[0]]
        for index, spec in enumerate(self.specs[1:], 1):
            tangent = self.layers[index].tangent(tangents[-1]) * self.slopes[index]
            tangents.append(
                tangent + tangents[spec.source] if isinstance(spec, Residual) else tangent
            )
        return tangents[-1]
