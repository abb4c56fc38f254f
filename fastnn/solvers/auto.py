"""The default solver: Adam in standard units, with a budget and settings that suit the problem.

docs/solvers.md says which data its constants were chosen on. `benches/auto.py` measures them on
other tables, which must stay out of any tuning.
"""

import math
import time
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fastnn.backends.state import OptimizerState
from fastnn.objectives.base import BaseObjective
from fastnn.objectives.rows import descend
from fastnn.solvers.annealing import Annealing
from fastnn.solvers.descent import next_rates
from fastnn.solvers.minibatch import Adam, MinibatchState
from fastnn.solvers.protocol import Budget, Status, Step, diverged
from fastnn.support.arrays import Array
from fastnn.support.options import check_number

# A typical problem, and what suits it.
ROWS, PARAMETERS = 4500, 20_000
EPOCHS, STEPS, WEIGHT_DECAY = 20, 900, 0.1
MIN_EPOCHS = 3
MIN_BATCH, MAX_BATCH = 16, 256
MIN_RATE, MAX_RATE = 0.002, 0.03
MAX_WEIGHT_DECAY = 0.5

N_STAGES = 10  # the weight decay is set anew for each
PROBE_ROWS = 512  # give the first loss, and the first guess at an epoch's time
BLOW_UP = 100  # times the first loss
RETRY_FACTOR, MAX_RETRIES = 0.2, 10


def own_epochs(objective: BaseObjective) -> int:
    """More rows need fewer passes, and so does a large network, which learns more from each."""
    by_rows = (ROWS / objective.n_rows) ** 0.4
    by_size = min(PARAMETERS / len(objective.network.params), 1) ** 0.33
    return max(round(float(EPOCHS * by_rows * by_size)), MIN_EPOCHS)


def recipe(objective: BaseObjective) -> dict[str, Any]:
    network, n_rows = objective.network, objective.n_rows
    rate = 2 / math.sqrt(len(network.params))
    batch_size = n_rows * own_epochs(objective) // STEPS
    weight_decay = min(WEIGHT_DECAY * (ROWS / n_rows) ** 0.7, MAX_WEIGHT_DECAY)
    if objective.l2 or not network.activations:
        weight_decay = 0  # the user has chosen the penalty, or a linear model needs none
    return {
        "learning_rate": min(max(rate, MIN_RATE), MAX_RATE),
        "batch_size": min(max(batch_size, MIN_BATCH), MAX_BATCH),
        "weight_decay": weight_decay,
        "beta1": 0.85,
        "beta2": 0.99,
        "epsilon": max(1e-8 * objective.least_output_weight(), 1e-18),
    }


@dataclass
class AutoState(MinibatchState):
    annealing: Annealing
    start: tuple[Array, OptimizerState]  # to go back to after a blow-up
    first_loss: float
    seconds_per_epoch: float
    n_retries: int = 0


@dataclass(kw_only=True)
class Auto(Adam):
    """A number given as `learning_rate` is the schedule's peak. A function is the schedule."""

    given: frozenset[str] = field(init=False)  # the options that the user set

    name = "auto"
    default_max_iter = None
    unit_tolerance = 1.25

    @classmethod
    def configured(
        cls, objective: BaseObjective, budget: Budget, seed: Any, options: dict[str, Any]
    ) -> Self:
        solver = cls(objective, budget, seed, **recipe(objective) | options)
        solver.given = frozenset(options)
        return solver

    def init(self) -> AutoState:
        objective, plain = self.objective, super().init()
        first_loss = objective.batch_value(objective.network, objective.sample(PROBE_ROWS), None)
        if not math.isfinite(first_loss):
            raise diverged("It overflows from the start: scale the inputs and targets to about 1.")
        seconds_per_epoch = self._time_an_epoch(plain) if self.budget.deadline < math.inf else 0.0
        steps_per_epoch = math.ceil(objective.n_rows / plain.rule.batch_size)
        annealing = Annealing(self.budget, own_epochs(objective), steps_per_epoch)
        start = plain.params.copy(), plain.optimizer.copy()
        return AutoState(
            plain.params,
            math.nan,
            plain.rule,
            annealing,
            start,
            first_loss,
            seconds_per_epoch,
            optimizer=plain.optimizer,
        )

    def step(self, state: MinibatchState) -> Step[MinibatchState]:
        assert isinstance(state, AutoState)
        n_epochs = state.annealing.n_epochs
        stage_length = 1 if state.annealing.is_timed else math.ceil(n_epochs / N_STAGES)
        done_in_stage = self.budget.n_iter % stage_length
        if done_in_stage == 0 and "weight_decay" not in self.given:
            state.rule.weight_decay = self.weight_decay * math.sqrt(self._noise(state))
        count = min(stage_length - done_in_stage, self.budget.iterations_at_once())
        started = time.monotonic()
        step = self.run_epochs(state, self._rates(state, count))
        state.seconds_per_epoch = (time.monotonic() - started) / len(step.losses)
        if "learning_rate" in self.given:
            if not math.isfinite(state.loss):
                raise diverged()
        elif self._has_blown_up(state):
            self.budget.n_evals -= len(step.losses)
            return self._start_again(state)
        return step._replace(status=step.status or state.annealing.status_after(len(step.losses)))

    def _rates(self, state: AutoState, n_epochs: int) -> Array:
        """(n_epochs, n_points) for the backend to interpolate, or one of the user's schedule."""
        if callable(self.learning_rate):
            return next_rates(self.learning_rate, state.optimizer.n_epochs, self.budget)
        peak = check_number("learning_rate", self.learning_rate, "(0, inf)")
        peak *= RETRY_FACTOR**state.n_retries
        # The schedule is straight but for its peak, so only a short run needs points in between.
        n_points = 2 if state.annealing.n_epochs >= 10 and not state.annealing.is_timed else 17
        rates = np.empty((n_epochs, n_points))
        for epoch, point in np.ndindex(n_epochs, n_points):
            moment = epoch + point / (n_points - 1)
            rates[epoch, point] = peak * state.annealing.share(moment, state.seconds_per_epoch)
        return rates

    def _noise(self, state: AutoState) -> float:
        """From 0 to 1: how much of the targets is unexplained. An exact fit needs no decay."""
        network = self.objective.network
        if self.objective.own_loss is not None:
            return 0.25  # its size says nothing
        loss = state.first_loss if math.isnan(state.loss) else state.loss
        n_terms = 1 if network.loss == "cross_entropy" else network.sizes[-1]
        return min(max(2 * loss / n_terms, 0), 1)

    def _has_blown_up(self, state: AutoState) -> bool:
        def is_far_above_first() -> bool:
            return not state.loss <= BLOW_UP * max(abs(state.first_loss), 1)

        if is_far_above_first() and not state.n_retries:  # the probe may have missed wild rows
            state.first_loss = self.objective.value(self.objective.at(state.start[0]))
        return is_far_above_first() or state.loss == math.inf

    def _start_again(self, state: AutoState) -> Step[MinibatchState]:
        """Go back to the first weights, for the rest of the schedule at a lower rate."""
        state.params[:] = state.start[0]
        state.optimizer = state.start[1].copy()
        state.loss = state.first_loss
        state.n_retries += 1
        if state.n_retries <= MAX_RETRIES:
            return Step(state)
        warnings.warn(
            "Every step overflows, so the network is left untrained. Scale the data to about 1.",
            stacklevel=6,
        )
        return Step(state, status=Status.STALLED)

    def _time_an_epoch(self, state: MinibatchState) -> float:
        """From a few batches on a copy. The first epoch may be most of the time, or more."""
        objective = self.objective
        probe, trial = objective.sample(PROBE_ROWS), objective.trial
        rule = replace(state.rule, batch_size=min(state.rule.batch_size, len(probe.Y)))
        optimizer, times = state.optimizer.copy(), []
        for _ in range(2):  # the first also wakes the threads
            started = time.monotonic()
            descend(trial, probe, objective.own_loss, rule, optimizer, None, np.zeros(1), 0.01)
            times.append(time.monotonic() - started)
        steps_taken = max(optimizer.n_steps - state.optimizer.n_steps, 1) / 2
        return min(times) / steps_taken * objective.n_rows / rule.batch_size
