"""The numpy backend: the fallback, and the readable specification of the kernels."""

import math
import time
from collections.abc import Iterator, Sequence

import numpy as np

from fastnn.backends.interface import Dataset, Rule
from fastnn.backends.randomness import kept_units, random_key, shuffled_rows
from fastnn.backends.state import OptimizerState
from fastnn.spec.activations import ACTIVATIONS
from fastnn.spec.architecture import Architecture
from fastnn.spec.losses import LOSSES, SOFTMAX
from fastnn.support.arrays import Array, Rows, is_clean, row_tiles

# Overflow is reported once, by the caller, as bad input or as divergence.
quietly = np.errstate(all="ignore")


class Passes:
    """See `fastnn.backends.interface.Passes`. Threads are left to numpy's BLAS."""

    def __init__(self, architecture: Architecture, params: Array) -> None:
        self.architecture, self.params = architecture, params
        self.weights, self.biases = architecture.split(params)
        self.activations = [ACTIVATIONS[name] for name in (*architecture.activations, "identity")]
        self.loss = LOSSES[architecture.loss]
        self.loss_parameters = architecture.loss_parameters(params.dtype)

    def predict(self, X: Rows, logits: bool, n_threads: int) -> Array | None:
        if isinstance(X, np.ndarray) and not is_clean(X, len(self.weights[0])):
            return None
        results = self._levels(X, [-1], logits)
        return None if results is None else results[0]

    def layer_outputs(self, X: Rows, n_threads: int) -> list[Array] | None:
        return self._levels(X, range(1, len(self.weights) + 1), False)

    @quietly
    def input_jacobian(self, X: Rows, n_threads: int) -> Array | None:
        result = np.empty((X.shape[0], len(self.biases[-1]), X.shape[1]), self.params.dtype)
        for tile in self._tiles(X, X.shape[0]):
            values, slopes = self._forward(X[tile])
            if not _finite(values[0]):
                return None
            for output, seed in enumerate(self._unit_deltas(values[-1])):
                result[tile, output] = self._deltas(seed, slopes)[0] @ self.weights[0].T
        return result

    @quietly
    def parameter_jacobian(self, X: Array, n_threads: int) -> Array:
        values, slopes = self._forward(X)
        outputs = []
        for seed in self._unit_deltas(values[-1]):
            parts = []
            for inputs, deltas in zip(values, self._deltas(seed, slopes), strict=False):
                parts += [(inputs.T[:, None] * deltas.T).reshape(-1, len(X)), deltas.T]
            outputs.append(np.concatenate(parts))
        return np.stack(outputs, axis=1)

    def surely_finite(self, values: Array, n_threads: int) -> bool:
        tiles = row_tiles(len(values), values.size // len(values))
        return values.dtype == self.params.dtype and all(_finite(values[rows]) for rows in tiles)

    @quietly
    def sum_losses(self, data: Dataset, gradient: Array | None, n_threads: int) -> float:
        tiles = self._tiles(data.X, data.X.shape[0])
        return sum(self._add_rows(data, tile, gradient) for tile in tiles)

    @quietly
    def penalize(self, gradient: Array | None, scale: float, penalty: float) -> float:
        if gradient is not None:
            gradient *= scale
            for part, weights in zip(
                self.architecture.split(gradient)[0], self.weights, strict=True
            ):
                part += penalty * weights
        return sum(float(np.einsum("ij,ij", w, w, dtype=np.float64)) for w in self.weights)

    @quietly
    def descend(
        self,
        data: Dataset,
        rule: Rule,
        state: OptimizerState,
        order: Array | None,
        rates: Array,
        seconds: float,
        n_threads: int,
    ) -> list[float]:
        n_rows, deadline = data.X.shape[0], time.monotonic() + seconds
        losses: list[float] = []
        shuffle = order is None and rule.shuffle and rule.batch_size < n_rows
        for rate in rates.tolist():
            if shuffle:
                order = shuffled_rows(n_rows, state.seed, state.n_steps)
            total = 0.0
            for first in range(0, n_rows, rule.batch_size):
                done = min(first + rule.batch_size, n_rows)
                batch = range(first, done) if order is None else order[first:done]
                total += self._step(data, batch, rule, state, rate) * len(batch)
                if not math.isfinite(total) or time.monotonic() > deadline:
                    return [*losses, total / done]
            losses.append(total / n_rows)
        return losses

    def _tiles(self, X: Rows, n_rows: int) -> Iterator[slice]:
        sizes = self.architecture.sizes
        return row_tiles(n_rows, sum(sizes if isinstance(X, np.ndarray) else sizes[1:]), 64)

    def _forward(
        self, X: Rows, dropout: Sequence[tuple[float, int]] = (), first_row: int = 0
    ) -> tuple[list[Rows], list[Array]]:
        """The values of every level from the inputs to the logits, and each layer's slopes."""
        values, slopes = [X.astype(self.params.dtype, copy=False)], []
        for layer, activation in enumerate(self.activations):
            value, slope = activation.apply(values[-1] @ self.weights[layer] + self.biases[layer])
            if layer < len(dropout) and dropout[layer][0]:
                rate, key = dropout[layer]
                factor = kept_units(value.shape, rate, key, first_row) * value.dtype.type(
                    1 / (1 - rate)
                )
                value, slope = value * factor, slope * factor
            values.append(value)
            slopes.append(slope)
        return values, slopes

    def _deltas(self, last: Array, slopes: list[Array]) -> list[Array]:
        """Derivatives by every layer's pre-activations, given those by the logits."""
        deltas = [last]
        for layer in range(len(self.weights) - 1, 0, -1):
            deltas.insert(0, deltas[0] @ self.weights[layer].T * slopes[layer - 1])
        return deltas

    def _unit_deltas(self, logits: Array) -> Iterator[Array]:
        for output in range(logits.shape[1]):
            deltas = np.zeros_like(logits)
            deltas[:, output] = 1
            yield deltas

    @quietly
    def _levels(self, X: Rows, levels: Sequence[int], logits: bool) -> list[Array] | None:
        sizes = self.architecture.sizes
        results = [np.empty((X.shape[0], sizes[level]), self.params.dtype) for level in levels]
        for tile in self._tiles(X, X.shape[0]):
            values, _ = self._forward(X[tile])
            if not _finite(values[0]):
                return None
            if not logits:
                values[-1] = self.loss.link.apply(values[-1])
            for result, level in zip(results, levels, strict=True):
                result[tile] = values[level]
        return results

    def _targets(self, data: Dataset, rows: slice | Array) -> Array:
        n_out, Y = len(self.biases[-1]), data.Y[rows]
        Y = Y[:, None] == np.arange(n_out) if data.labelled else Y.reshape(-1, n_out)
        targets: Array = Y.astype(self.params.dtype, copy=False)
        if data.label_smoothing:
            n_classes = n_out if self.loss.link is SOFTMAX else 2
            targets = targets * (1 - data.label_smoothing) + data.label_smoothing / n_classes
        return targets

    def _add_rows(
        self,
        data: Dataset,
        rows: slice | Array,
        gradient: Array | None,
        dropout: Sequence[tuple[float, int]] = (),
        first_row: int = 0,
    ) -> float:
        values, slopes = self._forward(data.X[rows], dropout, first_row)
        losses, last = self.loss.apply(values[-1], self._targets(data, rows), self.loss_parameters)
        if data.weights is not None:
            weights = data.weights[rows, None].astype(self.params.dtype)
            losses, last = (np.where(weights > 0, x * weights, 0) for x in (losses, last))
        if gradient is not None:
            parts = self.architecture.split(gradient)
            for of_weights, of_biases, inputs, deltas in zip(
                *parts, values, self._deltas(last, slopes), strict=False
            ):
                of_weights += inputs.T @ deltas
                of_biases += deltas.sum(axis=0)
        return float(losses.sum(dtype=np.float64))

    def _step(
        self, data: Dataset, batch: range | Array, rule: Rule, state: OptimizerState, rate: float
    ) -> float:
        """One update. Returns the batch's objective from before it, or NaN on divergence."""
        gradient, loss = np.zeros_like(self.params), 0.0
        dropout = [
            (share, random_key(state.seed, state.n_steps, layer))
            for layer, share in enumerate(rule.dropout)
        ]
        for tile in self._tiles(data.X, len(batch)):
            rows = batch[tile]
            selection = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
            loss += self._add_rows(data, selection, gradient, dropout, tile.start)
        scale = 1 / (len(batch) * rule.mean_weight)
        penalty = rule.penalty / len(batch) if rule.penalty_per_batch else rule.penalty
        loss = scale * loss + 0.5 * penalty * self.penalize(gradient, scale, penalty)
        norm = float(np.linalg.norm(gradient)) if rule.clip_norm else 0
        if not math.isfinite(loss + norm):
            return math.nan
        if norm > rule.clip_norm:
            gradient *= rule.clip_norm / norm

        state.n_steps += 1
        updated = self.params.copy()
        if rule.weight_decay:
            for weights in self.architecture.split(updated)[0]:
                weights *= 1 - rate * rule.weight_decay
        updated += _change(gradient, rule, state, rate)
        if not (_finite(updated) and (state.variance is None or _finite(state.variance))):
            return math.nan
        self.params[:] = updated
        return loss


def _finite(values: Rows) -> bool:
    return bool(np.isfinite(values if isinstance(values, np.ndarray) else values.data).all())


def _change(gradient: Array, rule: Rule, state: OptimizerState, rate: float) -> Array:
    velocity, variance = state.velocity, state.variance
    if velocity is None:
        return -rate * gradient
    velocity *= rule.momentum
    if variance is None:
        velocity -= rate * gradient
        return rule.momentum * velocity - rate * gradient if rule.method == "nesterov" else velocity
    velocity += (1 - rule.momentum) * gradient
    variance *= rule.beta2
    variance += (1 - rule.beta2) * gradient * gradient
    rate *= math.sqrt(1 - rule.beta2**state.n_steps) / (1 - rule.momentum**state.n_steps)
    change: Array = -rate * velocity / (np.sqrt(variance) + rule.epsilon)
    return change
