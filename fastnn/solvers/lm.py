"""Levenberg-Marquardt, with Nielsen's rule for the damping.

Madsen, Nielsen and Tingleff, "Methods for Non-Linear Least Squares Problems", 2004.
"""

from dataclasses import dataclass

import numpy as np

from fastnn.model.algebra import inner, solve_positive
from fastnn.solvers.full_batch import FullBatchSolver, Point
from fastnn.solvers.protocol import Status, Step
from fastnn.support.arrays import Array

MAX_PARAMETERS = 3000
FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1e-2, 1e-14, 1e14  # of the largest curvature


@dataclass
class LmState(Point):
    damping: float | None  # None until the first curvature is known


@dataclass(kw_only=True)
class LevenbergMarquardt(FullBatchSolver[LmState]):
    default_max_iter = 200
    unit_tolerance = 8

    def init(self) -> LmState:
        network = self.objective.network
        if self.objective.own_loss is not None:
            raise ValueError("lm needs the squared_error loss, not a function: use solver='lbfgs'")
        if network.loss != "squared_error":
            raise ValueError(
                f"lm needs the squared_error loss, not {network.loss}: use solver='lbfgs'"
            )
        if len(network.params) > MAX_PARAMETERS:
            raise ValueError(
                f"lm takes up to {MAX_PARAMETERS:,} parameters, since a step costs their cube, and "
                f"this network has {len(network.params):,}: use solver='lbfgs' or 'adam'"
            )
        start = self.starting_point()
        return LmState(start.params, start.loss, start.gradient, None)

    def step(self, state: LmState) -> Step[LmState]:
        """Raise the damping until a step lowers the loss."""
        network = self.objective.at(state.params)
        curvature = self.objective.gauss_newton(network, self.budget.seconds_left())
        if curvature is None:
            return Step(state, status=Status.MAX_SECONDS)
        diagonal = curvature.diagonal().copy()
        largest = float(diagonal.max())
        damping = max(state.damping or FIRST_DAMPING * largest, LEAST_DAMPING * largest)
        gradient = state.gradient[self.objective.trainable()].astype(np.float64)
        growth = 2
        while damping < MOST_DAMPING * largest and not self.budget.exhausted():
            np.fill_diagonal(curvature, diagonal + damping)
            if found := self._try(state, gradient, curvature, damping):
                return Step(found, [found.loss], self.count_flatness(found, state.n_flat))
            damping *= growth
            growth *= 2
        return Step(state, status=self.budget.exhausted() or Status.STALLED)

    def _try(self, start: Point, gradient: Array, damped: Array, damping: float) -> LmState | None:
        """The minimum of the damped quadratic model, if the loss is lower there."""
        with np.errstate(all="ignore"):
            try:
                change = solve_positive(damped, -gradient)
            except np.linalg.LinAlgError:
                return None
            promised_gain = 0.5 * inner(change, damping * change - gradient)
            params = start.params.copy()
            params[self.objective.trainable()] += change
        trial = self.evaluate(params)
        if not (trial.loss < start.loss and promised_gain > 0 and trial.is_finite()):
            return None
        gain_ratio = min((start.loss - trial.loss) / promised_gain, 1)
        damping *= max(1 / 3, 1 - (2 * gain_ratio - 1) ** 3)
        return LmState(trial.params, trial.loss, trial.gradient, damping)
