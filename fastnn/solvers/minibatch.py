"""The minibatch solvers, `sgd` and `adam`. Their epochs run in the backend."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from fastnn.backends.interface import Rule
from fastnn.backends.state import OptimizerState
from fastnn.schedules import Schedule
from fastnn.solvers.descent import next_rates, starting_optimizer
from fastnn.solvers.protocol import Solver, State, Status, Step, diverged
from fastnn.solvers.rules import AdamOptions, SgdOptions, UpdateOptions
from fastnn.support.arrays import Array
from fastnn.support.options import check_count, check_flag, check_number


@dataclass
class MinibatchState(State):
    """`params` is the network's own vector, and `loss` the last epoch's running mean."""

    rule: Rule
    optimizer: OptimizerState = field(kw_only=True)


@dataclass(kw_only=True)
class MinibatchSolver(UpdateOptions, Solver[MinibatchState]):
    learning_rate: float | Schedule
    batch_size: int = 200
    shuffle: bool | Callable[[], Array] = True  # or a function that gives each epoch's row order
    l2_per_batch: bool = False  # divide l2 by a batch's weight, not by the total
    mean_weight: float | None = None  # of a stream that these rows are only a part of
    resume: bool = False

    default_max_iter: ClassVar[int | None] = 200

    def init(self) -> MinibatchState:
        network, rule = self.objective.network, self._rule()
        optimizer = starting_optimizer(network, self.name, self.resume, self.seed)
        return MinibatchState(network.params, math.nan, rule, optimizer=optimizer)

    def step(self, state: MinibatchState) -> Step[MinibatchState]:
        step = self.run_epochs(
            state, next_rates(self.learning_rate, state.optimizer.n_epochs, self.budget)
        )
        if not math.isfinite(state.loss):
            raise diverged()
        return step

    def run_epochs(self, state: MinibatchState, rates: Array) -> Step[MinibatchState]:
        """An epoch for each rate, or as many as the time, divergence and `shuffle` allow."""
        order = None
        if callable(self.shuffle):
            order, rates = checked_order(self.shuffle(), self.objective.n_rows), rates[:1]
        network, seconds = self.objective.network, self.budget.seconds_left()
        losses = self.objective.descend(network, state.rule, state.optimizer, order, rates, seconds)
        state.loss = losses[-1]
        state.optimizer.n_epochs += len(losses)
        self.budget.n_evals += len(losses)
        cut_short = self.budget.seconds_left() <= 0
        return Step(state, losses, Status.MAX_SECONDS if cut_short else None)

    def _rule(self) -> Rule:
        objective = self.objective
        rule = self.update_rule(objective.network)
        rule.batch_size = min(check_count("batch_size", self.batch_size), objective.n_rows)
        rule.shuffle = callable(self.shuffle) or check_flag("shuffle", self.shuffle)
        rule.mean_weight = objective.total_weight / objective.n_rows
        if self.mean_weight is not None:
            rule.mean_weight = check_number("mean_weight", self.mean_weight, "(0, inf)")
        rule.penalty_per_batch = check_flag("l2_per_batch", self.l2_per_batch)
        divisor = rule.mean_weight if rule.penalty_per_batch else objective.total_weight
        rule.penalty = objective.l2 / divisor
        return rule


def checked_order(order: Array, n_rows: int) -> Array:
    order = np.asarray(order).astype(np.intp, casting="same_kind")
    if order.shape != (n_rows,) or order.min() < 0 or order.max() >= n_rows:
        raise ValueError(f"shuffle must return {n_rows} row numbers from 0 to {n_rows - 1}")
    return order


@dataclass(kw_only=True)
class Sgd(SgdOptions, MinibatchSolver):
    learning_rate: float | Schedule = SgdOptions.default_rate


@dataclass(kw_only=True)
class Adam(AdamOptions, MinibatchSolver):
    learning_rate: float | Schedule = AdamOptions.default_rate
