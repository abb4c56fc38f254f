"""Steps and epochs of gradient descent. See `fastnn.backends.interface.Stepper`."""

import math
import time

import numpy as np

from fastnn.backends.interface import Dataset, Rule
from fastnn.backends.numpy.network import Dropout, Trace
from fastnn.backends.numpy.objective import Evaluator, NotFinite, is_finite, quietly
from fastnn.backends.randomness import random_key, shuffled_rows
from fastnn.backends.state import OptimizerState
from fastnn.support.arrays import Array, Rows, is_clean


class Stepper:
    def __init__(
        self,
        evaluator: Evaluator,
        rule: Rule,
        state: OptimizerState,
        frozen: frozenset[int],
        penalties: Array | None,
    ) -> None:
        self.evaluator, self.rule, self.state = evaluator, rule, state
        self.frozen, self.penalties = frozenset(frozen), penalties
        self.params, self.sizes = evaluator.params, evaluator.architecture.sizes
        self.pending: Trace | None = None

    def step(self, X: object, Y: object, rate: float, n_threads: int) -> float | None:
        """Only the kernels gain from checking for themselves, so this leaves it to the caller."""
        return None

    @quietly
    def step_checked(self, data: Dataset, rate: float, n_threads: int) -> float:
        self.pending, n_rows = None, data.X.shape[0]
        return self._step_on(data, range(n_rows), n_rows, rate)

    @quietly
    def forward(self, X: Rows, n_threads: int) -> Array | None:
        if isinstance(X, np.ndarray) and not is_clean(X, self.sizes[0]):
            return None
        self.pending = None
        try:
            inputs = self.evaluator.inputs(X).copy()  # the caller may change X before `backward`
        except NotFinite:
            return None
        self.pending = self.evaluator.trace(inputs, X.shape[0], self._dropout(0))
        return self.pending.logits.copy()

    @quietly
    def backward(self, d_logits: object, rate: float, n_threads: int) -> float | None:
        trace = self.pending
        if trace is None or not is_clean(d_logits, self.sizes[-1]):
            return None
        deltas = np.asarray(d_logits, self.params.dtype)
        if deltas.shape != trace.logits.shape or not is_finite(deltas):
            return None
        self.pending, gradient = None, np.zeros_like(self.params)
        trace.add_gradient(deltas, gradient, self.frozen)
        return self._update(0.0, gradient, len(deltas), rate)

    @quietly
    def run_epochs(
        self, data: Dataset, order: Array | None, rates: Array, seconds: float
    ) -> list[float]:
        n_rows, deadline = data.X.shape[0], time.monotonic() + seconds
        batch_size = min(self.rule.batch_size, n_rows)
        shuffles = order is None and self.rule.shuffle and batch_size < n_rows
        losses: list[float] = []
        for epoch_rates in rates.reshape(len(rates), -1):
            if shuffles:
                order = shuffled_rows(n_rows, self.state.seed, self.state.n_steps)
            total, places = 0.0, np.linspace(0, n_rows, len(epoch_rates))
            for first in range(0, n_rows, batch_size):
                done = min(first + batch_size, n_rows)
                batch = range(first, done) if order is None else order[first:done]
                rate = float(np.interp(first, places, epoch_rates))
                total += len(batch) * self._step_on(data, batch, batch_size, rate)
                if not math.isfinite(total) or time.monotonic() > deadline:
                    return [*losses, total / done]
            losses.append(total / n_rows)
        return losses

    def _dropout(self, first_row: int) -> Dropout | None:
        rates, state = self.rule.dropout, self.state
        if not any(rates):
            return None
        keys = [random_key(state.seed, state.n_steps, number) for number in range(len(rates))]
        return Dropout(rates, keys, first_row)

    def _step_on(self, data: Dataset, batch: range | Array, batch_size: int, rate: float) -> float:
        evaluator, mean_weight = self.evaluator, self.rule.mean_weight
        gradient, loss = np.zeros_like(self.params), 0.0
        for tile in evaluator.tiles(data.X, len(batch)):
            part = batch[tile]
            rows = slice(part.start, part.stop) if isinstance(part, range) else part
            try:
                inputs = evaluator.rows_of(data, rows)
            except NotFinite:
                return math.nan
            trace = evaluator.trace(inputs, batch_size, self._dropout(tile.start))
            tile_loss, deltas = evaluator.score(trace.logits, data, rows, mean_weight)
            trace.add_gradient(deltas, gradient, self.frozen)
            loss += tile_loss
        scale = (1 / mean_weight if data.weights is None else 1) / len(batch)
        gradient *= scale
        return self._update(scale * loss, gradient, len(batch), rate)

    def _update(self, loss: float, gradient: Array, n_rows: int, rate: float) -> float:
        """`loss` and `gradient` are the batch's, without the penalty."""
        rule, state = self.rule, self.state
        penalty = rule.penalty / n_rows if rule.penalty_per_batch else rule.penalty
        objective = loss + self.evaluator.add_penalty(
            gradient, penalty, self.penalties, self.frozen
        )
        norm = float(np.linalg.norm(gradient)) if rule.clip_norm else 0
        if not math.isfinite(objective + norm):
            return math.nan
        if norm > rule.clip_norm:
            gradient *= rule.clip_norm / norm

        state.n_steps += 1
        updated = self.params.copy()
        for tensor in self.evaluator.architecture.tensors:
            if tensor.number in self.frozen:
                continue
            if tensor.penalized and rule.weight_decay:
                updated[tensor.span] *= 1 - rate * rule.weight_decay
            updated[tensor.span] += self._change(gradient[tensor.span], tensor.span, rate)
        if not is_finite(updated) or (state.variance is not None and not is_finite(state.variance)):
            return math.nan
        self.params[:] = updated
        return objective

    def _change(self, gradient: Array, span: slice, rate: float) -> Array:
        """Advance the moments of one tensor, and return its step."""
        rule, state = self.rule, self.state
        if state.velocity is None:
            return -rate * gradient
        velocity = state.velocity[span]
        velocity *= rule.momentum
        if state.variance is None:
            velocity -= rate * gradient
            if rule.method == "nesterov":
                return rule.momentum * velocity - rate * gradient
            return velocity
        variance = state.variance[span]
        velocity += (1 - rule.momentum) * gradient
        variance *= rule.beta2
        variance += (1 - rule.beta2) * gradient * gradient
        rate *= math.sqrt(1 - rule.beta2**state.n_steps) / (1 - rule.momentum**state.n_steps)
        change: Array = -rate * velocity / (np.sqrt(variance) + rule.epsilon)
        return change
