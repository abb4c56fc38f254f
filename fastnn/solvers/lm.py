"""Levenberg-Marquardt, with Nielsen's rule for the damping."""

import numpy as np

from fastnn.objectives.memory import BaseObjective
from fastnn.solvers.protocol import Monitor, Status, Stop
from fastnn.solvers.start import Flatness, first_evaluation
from fastnn.support.blas import one_blas_thread

MAX_PARAMETERS = 3000
FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1e-2, 1e-14, 1e14  # of the largest curvature


def lm(objective: BaseObjective, monitor: Monitor, *, gradient_tol: float = 0.0) -> None:
    network, flatness = objective.network, Flatness(gradient_tol)
    if network.loss != "squared_error":
        raise ValueError(f"lm needs the squared_error loss, not {network.loss}: use solver='lbfgs'")
    if len(network.params) > MAX_PARAMETERS:
        raise ValueError(
            f"lm takes up to {MAX_PARAMETERS:,} parameters, since a step costs their cube, and "
            f"this network has {len(network.params):,}: use solver='lbfgs' or 'adam'"
        )
    params, loss, gradient = first_evaluation(objective, monitor)
    damping = None
    while True:
        flatness.observe(gradient)
        with one_blas_thread, np.errstate(all="ignore"):
            curvature = objective.gauss_newton(objective.at(params))
        diagonal = curvature.diagonal().copy()
        largest, growth = float(diagonal.max()), 2
        damping = max(damping or FIRST_DAMPING * largest, LEAST_DAMPING * largest)
        while True:
            if not damping < MOST_DAMPING * largest:
                raise Stop(Status.STALLED)
            monitor.spend()
            with one_blas_thread, np.errstate(all="ignore"):
                np.fill_diagonal(curvature, diagonal + damping)
                step = np.linalg.solve(curvature, -gradient)
                promised = float(0.5 * step @ (damping * step - gradient))
            trial = objective.at(params + step)
            new_loss, new_gradient = objective.value_and_gradient(trial)
            if new_loss < loss and promised > 0 and np.isfinite(new_gradient).all():
                break
            damping, growth = damping * growth, 2 * growth
        damping *= max(1 / 3, 1 - (2 * min((loss - new_loss) / promised, 1) - 1) ** 3)
        params, loss, gradient = trial.params.copy(), new_loss, new_gradient
        monitor.accept(params, loss)
        monitor.report([loss])
