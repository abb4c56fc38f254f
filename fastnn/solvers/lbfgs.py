"""Limited-memory BFGS in its compact form: two matrix-vector products an iteration.

SciPy's L-BFGS-B spends longer on an iteration than the kernels do on a small network's gradient,
works only in float64, and takes no preconditioner.
"""

import math

import numpy as np

from fastnn.objectives.memory import BaseObjective
from fastnn.solvers.line_search import Point, inner, search_line
from fastnn.solvers.protocol import Monitor, Status, Stop
from fastnn.solvers.start import Flatness, first_evaluation
from fastnn.solvers.whitening import Whitening
from fastnn.support.arrays import Array, require_memory
from fastnn.support.blas import one_blas_thread
from fastnn.support.options import check_count, check_flag


class InverseHessian:
    """Built on a preconditioner M from the latest steps s and changes of gradient y.

    Pairs sit in a ring. Slots not in use are zero in `r_inverse`, and so count for nothing.
    """

    def __init__(self, size: int, like: Array) -> None:
        require_memory((2 * size + 8) * like.nbytes, f"lbfgs with a history of {size}")
        self.pairs = np.zeros((size, 2, len(like)), like.dtype)  # s and M y
        self.r_inverse = np.zeros((size, size))  # of R, the triangle of s_i . y_j for i <= j
        self.y_m_y = np.zeros((size, size))
        self.s_y = np.zeros(size)
        self.scale, self.count = 1.0, 0

    def forget(self) -> None:
        self.r_inverse[:] = 0
        self.scale, self.count = 1.0, 0

    def _used(self) -> Array:
        return self.pairs[: self.count].reshape(-1, self.pairs.shape[2])

    def add(self, s: Array, y: Array, m_y: Array) -> None:
        s_y, y_m_y = inner(s, y), inner(y, m_y)
        if not (0 < s_y < math.inf and 0 < y_m_y < math.inf):
            return
        slot = self.count % len(self.pairs)
        self.count += 1
        self.pairs[slot, 0], self.pairs[slot, 1] = s, m_y
        by_s, by_m_y = (self._used() @ y).reshape(-1, 2).T
        n = len(by_s)
        self.r_inverse[slot] = self.r_inverse[:, slot] = 0
        self.r_inverse[:n, slot] = self.r_inverse[:n, :n] @ by_s / -s_y
        self.r_inverse[slot, slot] = 1 / s_y
        self.y_m_y[slot, :n] = self.y_m_y[:n, slot] = by_m_y
        self.s_y[slot], self.scale = s_y, s_y / y_m_y

    def descent_direction(self, gradient: Array, m_gradient: Array) -> Array:
        used = self._used()
        by_s, by_m_y = (used @ gradient).reshape(-1, 2).T
        n = len(by_s)
        r_inverse, shares = self.r_inverse[:n, :n], np.empty((n, 2), gradient.dtype)
        q = r_inverse @ by_s
        shares[:, 0] = (
            self.scale * (by_m_y - self.y_m_y[:n, :n] @ q) - self.s_y[:n] * q
        ) @ r_inverse
        shares[:, 1] = self.scale * q
        direction: Array = shares.ravel() @ used - self.scale * m_gradient
        return direction


def lbfgs(
    objective: BaseObjective,
    monitor: Monitor,
    *,
    history: int = 20,
    whiten: bool = True,
    gradient_tol: float = 0.0,
) -> None:
    flatness, whiten = Flatness(gradient_tol), check_flag("whiten", whiten)
    hessian = InverseHessian(check_count("history", history), objective.network.params)
    point = previous = Point(*first_evaluation(objective, monitor))
    with one_blas_thread, np.errstate(all="ignore"):
        precondition = Whitening(objective, whiten)
    m_gradient = np.zeros_like(point.gradient)
    while True:
        flatness.observe(point.gradient)
        with one_blas_thread, np.errstate(all="ignore"):
            m_previous, m_gradient = m_gradient, precondition(point.gradient)
            hessian.add(
                point.params - previous.params,
                point.gradient - previous.gradient,
                m_gradient - m_previous,
            )
            direction = hessian.descent_direction(point.gradient, m_gradient)
            if not hessian.count:  # nothing is known of the scale, so try a step of length 1
                direction /= np.abs(direction).max()
                direction /= math.sqrt(inner(direction, direction))
        found, previous = search_line(objective, monitor, point, direction, 1.0), point
        if found:
            point = found
            monitor.accept(point.params, point.loss)
            monitor.report([point.loss])
        elif hessian.count:
            hessian.forget()
        else:
            raise Stop(Status.STALLED)
