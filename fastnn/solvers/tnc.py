"""SciPy's truncated Newton method."""

import math

import numpy as np

from fastnn.objectives.memory import BaseObjective
from fastnn.solvers.protocol import Monitor, Status, Stop
from fastnn.solvers.start import Flatness, first_evaluation
from fastnn.support.arrays import Array


class _Search:
    """Remembers the best point, since TNC can end on a worse one and its callback gets no loss."""

    def __init__(self, objective: BaseObjective, monitor: Monitor, flatness: Flatness) -> None:
        self.objective, self.monitor, self.flatness = objective, monitor, flatness
        _, self.loss, self.gradient = first_evaluation(objective, monitor)
        self.params, self.reported_loss = objective.x0, self.loss
        self.at_start = True

    def evaluate(self, params: Array) -> tuple[float, Array]:
        if self.at_start:
            self.at_start = False
            return self.loss, self.gradient.astype(np.float64)
        try:
            self.monitor.spend()
        except Stop:
            self.end_short_iteration()
            raise
        loss, gradient = self.objective(params)
        if not math.isfinite(loss + np.einsum("i,i", gradient, gradient)):
            # TNC would spend its whole budget on NaN. A steep wall makes it step back.
            return 1e6 * (1 + self.loss), -self.gradient.astype(np.float64)
        if loss < self.loss:
            self.params, self.loss, self.gradient = params.copy(), loss, gradient.copy()
            self.monitor.accept(params, loss)
        return loss, gradient

    def end_iteration(self, _params: Array | None = None) -> None:
        self.reported_loss = self.loss
        self.monitor.report([self.loss])
        self.flatness.observe(self.gradient)

    def end_short_iteration(self) -> None:
        if self.loss < self.reported_loss:
            self.end_iteration()


def tnc(objective: BaseObjective, monitor: Monitor, *, gradient_tol: float = 0.0) -> None:
    from scipy.optimize import minimize

    search = _Search(objective, monitor, Flatness(gradient_tol))
    # The monitor decides when to stop. `accuracy` is the step of the differences that stand in for
    # the Hessian; its default is below what float32 resolves.
    options = {"maxfun": 2**31 - 1, "ftol": 0, "xtol": 0, "gtol": 0}
    options["accuracy"] = np.finfo(objective.network.dtype).eps.item() ** 0.5
    before = math.inf
    while search.loss < before:  # a failed line search often recovers from a fresh start
        before, search.at_start = search.loss, True
        minimize(
            search.evaluate,
            search.params,
            method="TNC",
            jac=True,
            callback=search.end_iteration,
            options=options,
        )
        search.end_short_iteration()
    raise Stop(Status.STALLED)
