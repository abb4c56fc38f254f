"""The first and the last step of every solver that searches along the gradient."""

import math

import numpy as np

from fastnn.arrays import Array
from fastnn.objective import BaseObjective
from fastnn.solvers.protocol import Monitor, Status, Stop, diverged


def first_evaluation(objective: BaseObjective, monitor: Monitor) -> tuple[Array, float, Array]:
    """The starting point, its loss and its gradient."""
    params = objective.network.params.copy()
    monitor.spend()
    loss, gradient = objective.value_and_gradient(objective.network)
    if not (math.isfinite(loss) and np.isfinite(gradient).all()):
        raise diverged("It overflows from the start: scale the inputs and targets to about 1.")
    monitor.accept(params, loss)
    return params, loss, gradient


def stop_if_flat(gradient: Array, gradient_tol: float) -> None:
    if gradient_tol and np.abs(gradient).max() <= gradient_tol:
        raise Stop(Status.FLAT)
