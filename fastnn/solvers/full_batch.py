"""What the solvers that search with the whole objective share."""

import math
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from fastnn.solvers.protocol import Solver, State, Status, diverged
from fastnn.support.arrays import Array
from fastnn.support.options import check_number

FLAT_ITERATIONS = 5  # one small gradient may only be a plateau


@dataclass
class Point(State):
    """Parameters at which the objective has been evaluated."""

    gradient: Array  # (n_params,)
    n_flat: int = field(default=0, kw_only=True)  # iterations in a row within `gradient_tol`

    def is_finite(self) -> bool:
        return math.isfinite(self.loss) and bool(np.isfinite(self.gradient).all())


P = TypeVar("P", bound=Point)


@dataclass(kw_only=True)
class FullBatchSolver(Solver[P]):
    gradient_tol: float = 0.0

    default_tol = 1e-6

    def __post_init__(self) -> None:
        self.gradient_tol = check_number("gradient_tol", self.gradient_tol)

    def evaluate(self, params: Array) -> Point:
        """One evaluation, counted against the budget. The point keeps `params`."""
        self.budget.n_evals += 1
        loss, gradient = self.objective.value_and_gradient(self.objective.at(params))
        return Point(params, loss, gradient)

    def starting_point(self) -> Point:
        point = self.evaluate(self.objective.network.params.copy())
        if not point.is_finite():
            raise diverged("It overflows from the start: scale the inputs and targets to about 1.")
        return point

    def count_flatness(self, point: Point, n_flat_before: int) -> Status | None:
        """Set `point.n_flat`, and return FLAT once the gradient has stayed small."""
        flat = self.gradient_tol and np.abs(point.gradient).max() <= self.gradient_tol
        point.n_flat = n_flat_before + 1 if flat else 0
        return Status.FLAT if point.n_flat >= FLAT_ITERATIONS else None
