"""The first and the last step of every solver that searches along the gradient."""

import math

import numpy as np

from fastnn.objectives.memory import BaseObjective
from fastnn.solvers.protocol import Monitor, Status, Stop, diverged
from fastnn.support.arrays import Array
from fastnn.support.options import check_number

FLAT_ITERATIONS = 5


def first_evaluation(objective: BaseObjective, monitor: Monitor) -> tuple[Array, float, Array]:
    """The starting point, its loss and its gradient."""
    params = objective.network.params.copy()
    monitor.spend()
    loss, gradient = objective.value_and_gradient(objective.network)
    if not (math.isfinite(loss) and np.isfinite(gradient).all()):
        raise diverged("It overflows from the start: scale the inputs and targets to about 1.")
    monitor.accept(params, loss)
    return params, loss, gradient


class Flatness:
    """Stops a solver whose gradient stays small. One small gradient may only be a plateau."""

    def __init__(self, gradient_tol: float) -> None:
        self._tolerance, self._count = check_number("gradient_tol", gradient_tol), 0

    def observe(self, gradient: Array) -> None:
        flat = self._tolerance and np.abs(gradient).max() <= self._tolerance
        self._count = self._count + 1 if flat else 0
        if self._count >= FLAT_ITERATIONS:
            raise Stop(Status.FLAT)
