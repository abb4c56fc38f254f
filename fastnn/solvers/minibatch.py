"""The minibatch solvers, `sgd` and `adam`. Their epochs run in the backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastnn.backends.interface import Rule
from fastnn.objectives.memory import BaseObjective
from fastnn.schedules import Schedule
from fastnn.solvers.descent import raise_if_diverged, rates_for, starting_state
from fastnn.solvers.protocol import Monitor
from fastnn.support.arrays import Array
from fastnn.support.options import check_count, check_flag, check_number, one_for_each


@dataclass(slots=True)
class Batching:
    """The options that both solvers take."""

    batch_size: int = 200
    shuffle: bool | Callable[[], Array] = True  # or a function that gives each epoch's row order
    dropout: float | Sequence[float] = 0.0
    weight_decay: float = 0.0
    clip_norm: float | None = None
    l2_per_batch: bool = False  # divide l2 by a batch's weight, not by the total
    mean_weight: float | None = None  # of a stream that these rows are only a part of
    resume: bool = False

    def rule(self, method: Any, objective: BaseObjective) -> Rule:
        mean_weight = objective.total_weight / objective.n_rows
        if self.mean_weight is not None:
            mean_weight = check_number("mean_weight", self.mean_weight, "(0, inf)")
        per_batch = check_flag("l2_per_batch", self.l2_per_batch)
        rule = Rule(
            method,
            min(check_count("batch_size", self.batch_size), objective.n_rows),
            mean_weight,
            objective.l2 / (mean_weight if per_batch else objective.total_weight),
            per_batch,
            callable(self.shuffle) or check_flag("shuffle", self.shuffle),
            check_number("weight_decay", self.weight_decay),
        )
        if self.clip_norm is not None:
            rule.clip_norm = check_number("clip_norm", self.clip_norm, "(0, inf)")
        n_hidden = len(objective.network.activations)
        rates = one_for_each("dropout", self.dropout, n_hidden, "hidden layers")
        rule.dropout = tuple(check_number("dropout", rate, "[0, 1)") for rate in rates)
        return rule

    def order(self, n_rows: int) -> Array | None:
        if not callable(self.shuffle):
            return None
        order = np.asarray(self.shuffle()).astype(np.intp, casting="same_kind")
        # Unsigned, a negative index is too large.
        if order.shape != (n_rows,) or np.maximum.reduce(order.view(np.uintp)) >= n_rows:
            raise ValueError(f"shuffle must return {n_rows} row numbers from 0 to {n_rows - 1}")
        return order


def _run_epochs(
    solver: str,
    objective: BaseObjective,
    monitor: Monitor,
    rule: Rule,
    learning_rate: float | Schedule,
    batching: Batching,
) -> None:
    network, n_moments = objective.network, 2 if rule.method == "adam" else 1
    state = starting_state(network, solver, batching.resume, n_moments, monitor.seed)
    while True:
        monitor.spend(0)
        count = 1 if callable(batching.shuffle) else monitor.unwatched_iterations()
        rates = rates_for(learning_rate, state.n_epochs, count)
        order = batching.order(objective.n_rows)
        network.optimizer_state = state
        losses = objective.descend(network, rule, state, order, rates, monitor.seconds_left())
        raise_if_diverged(network, losses[-1])
        state.n_epochs += len(losses)
        monitor.report(losses, len(losses))


def sgd(
    objective: BaseObjective,
    monitor: Monitor,
    *,
    learning_rate: float | Schedule = 0.01,
    momentum: float = 0.9,
    nesterov: bool = False,
    **shared: Any,
) -> None:
    batching = Batching(**shared)
    rule = batching.rule("nesterov" if check_flag("nesterov", nesterov) else "momentum", objective)
    rule.momentum = check_number("momentum", momentum, "[0, 1]")
    _run_epochs("sgd", objective, monitor, rule, learning_rate, batching)


def adam(
    objective: BaseObjective,
    monitor: Monitor,
    *,
    learning_rate: float | Schedule = 0.001,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    **shared: Any,
) -> None:
    batching = Batching(**shared)
    rule = batching.rule("adam", objective)
    rule.momentum = check_number("beta1", beta1, "[0, 1)")
    rule.beta2 = check_number("beta2", beta2, "[0, 1)")
    # Below this, float32 would flush it to zero, and a zero gradient would give 0 / 0.
    rule.epsilon = max(check_number("epsilon", epsilon, "(0, inf)"), 1e-37)
    _run_epochs("adam", objective, monitor, rule, learning_rate, batching)
