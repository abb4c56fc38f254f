"""Each kind of layer, forward and backward. Activations and dropout are added by network.py.

Arrays of values, deltas and tangents are all (rows, width). Deltas are derivatives by a layer's
outputs before their activation.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastnn.spec import layers as spec
from fastnn.spec.precision import to_bfloat16
from fastnn.support.arrays import Array, Rows


class Dense:
    """Serves sparse inputs too, since SciPy's products have the same spelling."""

    def __init__(self, layer: spec.Dense, params: Array, rounds: bool) -> None:
        self.layer, self.rounds = layer, rounds
        self.weights, self.biases = layer.weights.view(params), layer.biases.view(params)

    def _product(self, a: Rows, b: Array) -> Array:
        product: Array = to_bfloat16(a) @ to_bfloat16(b) if self.rounds else a @ b
        return product

    def forward(self, inputs: Rows) -> Array:
        self.inputs = inputs
        return self._product(inputs, self.weights) + self.biases

    def backward(self, deltas: Array) -> Array:
        return self._product(deltas, self.weights.T)

    def add_gradient(self, deltas: Array, gradient: Array) -> None:
        self.layer.weights.view(gradient)[:] += self._product(self.inputs.T, deltas)
        self.layer.biases.view(gradient)[:] += deltas.sum(axis=0)

    def tangent(self, tangents: Array) -> Array:
        return self._product(tangents, self.weights)

    def row_gradients(self, deltas: Array) -> Iterator[tuple[spec.Tensor, Array]]:
        """For each tensor, (rows, its size)."""
        outer = self.inputs[:, :, None] * deltas[:, None, :]
        yield self.layer.weights, outer.reshape(len(deltas), -1)
        yield self.layer.biases, deltas


class LayerNorm:
    def __init__(self, layer: spec.LayerNorm, params: Array, _rounds: bool) -> None:
        self.layer = layer
        self.gains, self.shifts = layer.gains.view(params), layer.shifts.view(params)

    def forward(self, inputs: Array) -> Array:
        centred = inputs - inputs.mean(axis=1, keepdims=True)
        variance = np.square(centred).mean(axis=1, keepdims=True)
        self.scales = 1 / np.sqrt(variance + spec.NORM_EPSILON)  # (rows, 1)
        self.standardised: Array = centred * self.scales
        outputs: Array = self.gains * self.standardised + self.shifts
        return outputs

    def _through_standardising(self, vectors: Array) -> Array:
        """Its Jacobian is symmetric, so this serves both directions."""
        mean = vectors.mean(axis=1, keepdims=True)
        alignment = (vectors * self.standardised).mean(axis=1, keepdims=True)
        result: Array = self.scales * (vectors - mean - alignment * self.standardised)
        return result

    def backward(self, deltas: Array) -> Array:
        return self._through_standardising(self.gains * deltas)

    def add_gradient(self, deltas: Array, gradient: Array) -> None:
        for tensor, rows in self.row_gradients(deltas):
            tensor.view(gradient)[:] += rows.sum(axis=0)

    def tangent(self, tangents: Array) -> Array:
        result: Array = self.gains * self._through_standardising(tangents)
        return result

    def row_gradients(self, deltas: Array) -> Iterator[tuple[spec.Tensor, Array]]:
        yield self.layer.gains, deltas * self.standardised
        yield self.layer.shifts, deltas


class Residual:
    """The identity. network.py adds what skips ahead from its source, in both directions."""

    def __init__(self, _layer: spec.Residual, _params: Array, _rounds: bool) -> None:
        pass

    def forward(self, values: Array) -> Array:
        return values

    backward = tangent = forward

    def add_gradient(self, _deltas: Array, _gradient: Array) -> None:
        pass

    def row_gradients(self, _deltas: Array) -> Iterator[tuple[spec.Tensor, Array]]:
        yield from ()


KINDS: dict[str, Any] = {"dense": Dense, "layer_norm": LayerNorm, "residual": Residual}
