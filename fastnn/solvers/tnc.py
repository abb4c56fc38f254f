"""SciPy's truncated Newton method.

Nash, "Newton-type minimization via the Lanczos method", 1984.

SciPy owns this loop and cannot be paused. So a step here is a whole run of SciPy's, which records
its iterations as it goes.
"""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from fastnn.solvers.full_batch import FullBatchSolver, Point
from fastnn.solvers.protocol import Record, Status, Step
from fastnn.support.arrays import Array


@dataclass(kw_only=True)
class TruncatedNewton(FullBatchSolver[Point]):
    record: Record = field(init=False)

    default_max_iter = 100

    def solve(self, record: Record) -> Status:
        self.record = record
        return super().solve(record)

    def init(self) -> Point:
        start = self.starting_point()
        start.params = start.params.astype(np.float64)  # SciPy's precision
        return start

    def step(self, state: Point) -> Step[Point]:
        from scipy.optimize import minimize

        # `accuracy` is the step of the differences that stand in for the Hessian. Its default is
        # below what float32 resolves. The other options leave the stopping to us.
        accuracy = np.finfo(self.objective.network.dtype).eps.item() ** 0.5
        options = {"accuracy": accuracy, "maxfun": 2**31 - 1, "ftol": 0, "xtol": 0, "gtol": 0}
        run = _Run(self, state)
        with suppress(_Leave):
            minimize(
                run.evaluate,
                state.params,
                method="TNC",
                jac=True,
                callback=run.end_iteration,
                options=options,
            )
        unrecorded = [run.best.loss] if run.best.loss < run.recorded.loss else []
        # After a failed line search, the next step's fresh start often gains again.
        stalled = None if run.best.loss < state.loss else Status.STALLED
        return Step(run.best, unrecorded, run.status or stalled)


class _Leave(Exception):
    """The only way out of SciPy's loop."""


class _Run:
    """Remembers the best point, since TNC can end on a worse one and its callback gets no loss."""

    def __init__(self, solver: TruncatedNewton, start: Point) -> None:
        self.solver = solver
        self.best = self.recorded = start
        self.status: Status | None = None
        self.started = False

    def evaluate(self, params: Array) -> tuple[float, Array]:
        if not self.started:  # SciPy asks for the start, which is known
            self.started = True
            return self.best.loss, self.best.gradient.astype(np.float64)
        self._leave_if(self.solver.budget.exhausted())
        point = self.solver.evaluate(params.copy())
        if not point.is_finite():
            # TNC would spend its whole budget on NaN. A steep wall makes it step back.
            return 1e6 * (1 + abs(self.best.loss)), -self.best.gradient.astype(np.float64)
        if point.loss < self.best.loss:
            self.best = point
        return point.loss, point.gradient.astype(np.float64)

    def end_iteration(self, _params: Array) -> None:
        flat = self.solver.count_flatness(self.best, self.recorded.n_flat)
        self.recorded = self.best
        self._leave_if(self.solver.record(Step(self.best, [self.best.loss], flat)))

    def _leave_if(self, status: Status | None) -> None:
        if status is not None:
            self.status = status
            raise _Leave
