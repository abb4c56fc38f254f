"""See `fastnn.backends.interface.Passes`. Threads are left to numpy's BLAS."""

import math

import numpy as np

from fastnn.backends.interface import Dataset, Rule, Units
from fastnn.backends.numpy.descent import Stepper
from fastnn.backends.numpy.objective import Evaluator, NotFinite, is_finite, quietly
from fastnn.backends.state import OptimizerState
from fastnn.spec.architecture import Architecture
from fastnn.support.arrays import Array, Rows, is_clean, row_tiles


class Passes:
    def __init__(self, architecture: Architecture, params: Array, bfloat16: bool) -> None:
        self.evaluator = Evaluator(architecture, params, bfloat16)
        self.sizes, self.dtype = architecture.sizes, params.dtype
        # For each number of layer, the place of the last layer that has it.
        self.ends = {layer.number: index for index, layer in enumerate(architecture.layers)}

    def pack(self) -> None:
        self.evaluator.packed = True

    def predict(self, X: Rows, logits: bool, n_threads: int) -> Array | None:
        if isinstance(X, np.ndarray) and not is_clean(X, self.sizes[0]):
            return None
        results = self._outputs(X, [len(self.ends) - 1], logits)
        return None if results is None else results[0]

    def layer_outputs(self, X: Rows, n_threads: int) -> list[Array] | None:
        return self._outputs(X, list(self.ends), logits=False)

    @quietly
    def _outputs(self, X: Rows, numbers: list[int], logits: bool) -> list[Array] | None:
        evaluator, n_rows = self.evaluator, X.shape[0]
        results = [np.empty((n_rows, self.sizes[number + 1]), self.dtype) for number in numbers]
        for tile in evaluator.tiles(X, n_rows):
            try:
                outputs = evaluator.trace(evaluator.inputs(X[tile]), n_rows).outputs
            except NotFinite:
                return None
            if not logits:
                outputs[-1] = evaluator.loss.link.apply(outputs[-1])
            for result, number in zip(results, numbers, strict=True):
                result[tile] = outputs[self.ends[number]]
        return results

    @quietly
    def input_jacobian(self, X: Rows, n_threads: int) -> Array | None:
        evaluator, n_in, n_out = self.evaluator, self.sizes[0], self.sizes[-1]
        result = np.empty((X.shape[0], n_out, n_in), self.dtype)
        for tile in evaluator.tiles(X, X.shape[0]):
            try:
                trace = evaluator.trace(evaluator.inputs(X[tile]))
            except NotFinite:
                return None
            if n_in < n_out:
                for feature in range(n_in):
                    result[tile, :, feature] = trace.tangent(feature)
                continue
            for output in range(n_out):
                *_, (_, first_deltas) = trace.unit_deltas(output)
                result[tile, output] = trace.to_inputs(first_deltas)
        return result

    @quietly
    def parameter_jacobian(self, X: Array, units: Units | None, n_threads: int) -> Array:
        trace = self.evaluator.trace(self.evaluator.inputs(X, units))
        by_output = np.stack([trace.row_gradients(output) for output in range(self.sizes[-1])])
        return by_output.transpose(2, 0, 1)

    def surely_finite(self, values: Array, n_threads: int) -> bool:
        tiles = row_tiles(len(values), values.size // len(values))
        return values.dtype == self.dtype and all(is_finite(values[rows]) for rows in tiles)

    @quietly
    def evaluate(
        self, data: Dataset, total_weight: float, l2: float, gradient: Array | None, n_threads: int
    ) -> float:
        evaluator, n_rows = self.evaluator, data.X.shape[0]
        weight_unit = 1 if data.weights is None else total_weight / n_rows
        scale, loss = weight_unit / total_weight, 0.0
        if gradient is not None:
            gradient[:] = 0
        for tile in evaluator.tiles(data.X, n_rows):
            try:
                trace = evaluator.trace(evaluator.rows_of(data, tile), n_rows)
            except NotFinite:
                return math.nan
            tile_loss, deltas = evaluator.score(trace.logits, data, tile, weight_unit)
            loss += scale * tile_loss
            if gradient is not None:
                trace.add_gradient(scale * deltas, gradient, data.frozen)
        penalties = None if data.units is None else data.units.penalties
        return loss + evaluator.add_penalty(gradient, l2 / total_weight, penalties, data.frozen)

    @quietly
    def vjp(
        self, X: Rows, d_logits: Array, gradient: Array, to_inputs: bool, n_threads: int
    ) -> Array | None:
        evaluator, n_rows = self.evaluator, X.shape[0]
        d_inputs = np.empty((n_rows if to_inputs else 0, self.sizes[0]), self.dtype)
        gradient[:] = 0
        for tile in evaluator.tiles(X, n_rows):
            try:
                trace = evaluator.trace(evaluator.inputs(X[tile]), n_rows)
                deltas = evaluator.inputs(d_logits[tile])
            except NotFinite:
                return None
            first_deltas = trace.add_gradient(deltas, gradient, frozenset())
            if to_inputs:
                d_inputs[tile] = trace.to_inputs(first_deltas)
        return d_inputs

    def stepper(
        self,
        rule: Rule,
        state: OptimizerState,
        frozen: frozenset[int],
        penalties: Array | None = None,
    ) -> Stepper:
        return Stepper(self.evaluator, rule, state, frozen, penalties)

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
        penalties = None if data.units is None else data.units.penalties
        stepper = self.stepper(rule, state, data.frozen, penalties)
        return stepper.run_epochs(data, order, rates, seconds)
