"""Reads a dataset's rows, and sums their losses and the penalty."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastnn.backends.interface import Dataset, Units
from fastnn.backends.numpy.network import Dropout, Trace
from fastnn.spec.architecture import Architecture
from fastnn.spec.losses import LOSSES, SOFTMAX
from fastnn.spec.precision import rounds_operands
from fastnn.support.arrays import Array, Rows, row_tiles

# Overflow is reported once, by the caller, as bad input or as divergence.
quietly = np.errstate(all="ignore")


class NotFinite(Exception):
    """Raised where inputs are read, and turned into the interface's None or NaN."""


def is_finite(values: Rows) -> bool:
    return bool(np.isfinite(values if isinstance(values, np.ndarray) else values.data).all())


class Evaluator:
    def __init__(self, architecture: Architecture, params: Array, bfloat16: bool) -> None:
        self.architecture, self.params, self.bfloat16 = architecture, params, bfloat16
        self.loss = LOSSES[architecture.loss]
        self.packed = False

    def tiles(self, X: Rows, n_rows: int) -> Iterator[slice]:
        sizes = self.architecture.sizes
        return row_tiles(n_rows, sum(sizes if isinstance(X, np.ndarray) else sizes[1:]), 64)

    def inputs(self, X: Rows, units: Units | None = None) -> Rows:
        if units is not None:
            X = _rescaled(X, units.input_shift, units.input_scale)
        X = X.astype(self.params.dtype, copy=False)
        if not is_finite(X):
            raise NotFinite
        return X

    def rows_of(self, data: Dataset, rows: slice | Array) -> Rows:
        X = data.X[rows]
        return self.inputs(X if data.encoding is None else data.encoding.inputs(X), data.units)

    def trace(self, inputs: Rows, batch_rows: int = 0, dropout: Dropout | None = None) -> Trace:
        """`batch_rows` are all the rows that these are a part of. With 0, no product is rounded."""
        options = {"packed": self.packed, "sparse": not isinstance(inputs, np.ndarray)}
        rounds = [
            self.bfloat16 and batch_rows > 0 and rounds_operands(layer, batch_rows, **options)
            for layer in self.architecture.layers
        ]
        return Trace(self.architecture, self.params, inputs, rounds, dropout)

    def _targets(self, data: Dataset, rows: slice | Array) -> Array:
        n_out, Y = self.architecture.sizes[-1], data.Y[rows]
        Y = Y[:, None] == np.arange(n_out) if data.labelled else Y.reshape(-1, n_out)
        if data.units is not None and data.units.target_scale is not None:
            Y = (Y - data.units.target_shift) * data.units.target_scale
        targets: Array = Y.astype(self.params.dtype, copy=False)
        if data.label_smoothing:
            n_classes = n_out if self.loss.link is SOFTMAX else 2
            targets = targets * (1 - data.label_smoothing) + data.label_smoothing / n_classes
        return targets

    def score(
        self, logits: Array, data: Dataset, rows: slice | Array, weight_unit: float
    ) -> tuple[float, Array]:
        """The sum of the rows' losses, and its derivatives by the logits.

        Weights count as multiples of `weight_unit`, so that their own size cannot overflow.
        """
        dtype, units = self.params.dtype, data.units
        parameters = self.architecture.loss_parameters(dtype)
        if units is not None and units.loss_parameters is not None:
            parameters = units.loss_parameters.astype(dtype)
        losses, deltas = self.loss.apply(logits, self._targets(data, rows), parameters)
        factors = []
        if data.weights is not None:
            weights = data.weights[rows].reshape(len(logits), -1)
            factors.append(np.divide(weights, weight_unit, dtype=np.float64).astype(dtype))
        if units is not None and units.output_weights is not None:
            factors.append(units.output_weights.astype(dtype))
        for factor in factors:
            losses = np.where(factor > 0, losses * factor, 0)
            deltas = np.where(factor > 0, deltas * factor, 0)
        return float(losses.sum(dtype=np.float64)), deltas

    def add_penalty(
        self,
        gradient: Array | None,
        penalty: float,
        penalties: Array | None,
        frozen: frozenset[int],
    ) -> float:
        """Add its gradient to `gradient`, and return its value."""
        squares = 0.0
        for tensor in self.architecture.tensors:
            if not (tensor.penalized and penalty):
                continue
            weights = self.params[tensor.span]
            pull = weights if penalties is None else weights * penalties[tensor.span]
            squares += float(np.einsum("i,i", weights, pull, dtype=np.float64))
            if gradient is not None and tensor.number not in frozen:
                gradient[tensor.span] += penalty * pull
        return 0.5 * penalty * squares


def _rescaled(X: Rows, shift: Array, scale: Array) -> Any:
    if isinstance(X, np.ndarray):
        return (X - shift) * scale
    sparse = type(X)  # SciPy is loaded only where the caller has loaded it
    offsets = sparse(np.ones((X.shape[0], 1))) @ sparse(shift[None])
    return sparse((X - offsets).multiply(scale))
