"""Plain gradient descent on the full batch."""

import math
from dataclasses import dataclass, field

import numpy as np

from fastnn.backends.interface import Rule
from fastnn.backends.state import OptimizerState
from fastnn.schedules import Schedule
from fastnn.solvers.descent import next_rates, starting_optimizer
from fastnn.solvers.protocol import Solver, State, Step, diverged
from fastnn.support.arrays import Array
from fastnn.support.options import check_number

STEP_SECONDS = 0.25  # Ctrl-C loses no more work than this


@dataclass
class GdState(State):
    """The pass that gives a point's loss also moves on from it, so one update is always in hand."""

    ahead_rate: float  # the objective's trial network holds the update from `params` at this rate
    optimizer: OptimizerState = field(kw_only=True)


@dataclass(kw_only=True)
class GradientDescent(Solver[GdState]):
    learning_rate: float | Schedule = 0.1
    clip_norm: float | None = None
    resume: bool = False

    default_max_iter = 1000

    def __post_init__(self) -> None:
        n_rows, weight = self.objective.n_rows, self.objective.total_weight
        self.rule = Rule("plain", n_rows, weight / n_rows, self.objective.l2 / weight)
        if self.clip_norm is not None:
            self.rule.clip_norm = check_number("clip_norm", self.clip_norm, "(0, inf)")

    def init(self) -> GdState:
        network = self.objective.network
        optimizer = starting_optimizer(network, "gd", self.resume, None)
        rate = 0.0  # a schedule is not asked before its time
        if not callable(self.learning_rate):
            rate = check_number("learning_rate", self.learning_rate, "(0, inf)")
        [loss] = self._advance(np.array([rate]))
        self.budget.n_evals += 1
        return GdState(network.params.copy(), loss, rate, optimizer=optimizer)

    def step(self, state: GdState) -> Step[GdState]:
        optimizer = state.optimizer
        rates = next_rates(self.learning_rate, optimizer.n_epochs, self.budget)
        if rates[0] != state.ahead_rate:  # a schedule has moved, so the update in hand is no use
            self.objective.at(state.params)
            self._advance(rates[:1])
        seconds = min(self.budget.seconds_left(), STEP_SECONDS)
        losses = self._advance(rates[1:], seconds) if len(rates) > 1 else []
        reached = self.objective.trial.params.copy()
        losses += self._advance(rates[-1:])
        self.budget.n_evals += len(losses)
        optimizer.n_steps = optimizer.n_epochs = optimizer.n_epochs + len(losses)
        return Step(GdState(reached, losses[-1], rates[-1], optimizer=optimizer), losses)

    def _advance(self, rates: Array, seconds: float = math.inf) -> list[float]:
        """Update the trial network at each rate. Returns its loss from before each update."""
        trial = self.objective.trial
        losses = self.objective.descend(
            trial, self.rule, OptimizerState("gd"), None, rates, seconds
        )
        if not math.isfinite(losses[-1]):
            raise diverged()
        return losses
