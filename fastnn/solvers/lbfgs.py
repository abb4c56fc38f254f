"""Limited-memory BFGS in its compact form, with a preconditioner.

Byrd, Nocedal and Schnabel, "Representations of quasi-Newton matrices and their use in limited
memory methods", 1994.

SciPy's L-BFGS-B spends longer on an iteration than the kernels do on a small network's gradient,
works only in float64, and takes no preconditioner.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastnn.model.algebra import inner
from fastnn.solvers.full_batch import FullBatchSolver, Point
from fastnn.solvers.line_search import search_line
from fastnn.solvers.protocol import Status, Step
from fastnn.solvers.whitening import Whitening
from fastnn.support.arrays import Array, require_memory
from fastnn.support.options import check_count, check_flag


class InverseHessian:
    """Built on a preconditioner M from the latest steps s and changes of gradient y.

    The pairs sit in a ring. Slots that are not in use are zero in `r_inverse`, and so count for
    nothing. Sums over the parameters go through `einsum`, which wakes no BLAS threads.
    """

    def __init__(self, size: int, params: Array) -> None:
        require_memory((2 * size + 8) * params.nbytes, f"lbfgs with a history of {size}")
        self.pairs = np.zeros((size, 2, len(params)), params.dtype)  # s and M y
        self.r_inverse = np.zeros((size, size))  # of R, the triangle of s_i . y_j for i <= j
        self.y_m_y = np.zeros((size, size))  # y_i . M y_j
        self.s_y = np.zeros(size)  # s_i . y_i
        self.scale = 1.0  # of M, from the latest pair
        self.count = 0  # pairs added since the last `forget`

    def forget(self) -> None:
        self.r_inverse[:] = 0
        self.scale, self.count = 1.0, 0

    def add(self, s: Array, y: Array, m_y: Array) -> None:
        """Learn from a step, unless the curvature along it is not positive."""
        s_y, y_m_y = inner(s, y), inner(y, m_y)
        if not (0 < s_y < math.inf and 0 < y_m_y < math.inf):
            return
        slot = self.count % len(self.pairs)
        self.count += 1
        self.pairs[slot, 0] = s
        self.pairs[slot, 1] = m_y
        by_s, by_m_y = self._products(y)
        n = len(by_s)
        self.r_inverse[slot] = self.r_inverse[:, slot] = 0
        self.r_inverse[:n, slot] = self.r_inverse[:n, :n] @ by_s / -s_y
        self.r_inverse[slot, slot] = 1 / s_y
        self.y_m_y[slot, :n] = self.y_m_y[:n, slot] = by_m_y
        self.s_y[slot] = s_y
        self.scale = s_y / y_m_y

    def descent_direction(self, gradient: Array, m_gradient: Array) -> Array:
        """Minus this matrix times the gradient."""
        by_s, by_m_y = self._products(gradient)
        n = len(by_s)
        r_inverse = self.r_inverse[:n, :n]
        q = r_inverse @ by_s
        remainder = self.scale * (by_m_y - self.y_m_y[:n, :n] @ q) - self.s_y[:n] * q
        shares = np.empty((n, 2), gradient.dtype)  # of each s and M y in the direction
        shares[:, 0] = remainder @ r_inverse
        shares[:, 1] = self.scale * q
        direction: Array = np.einsum("ij,ijk->k", shares, self.pairs[:n])
        direction -= self.scale * m_gradient
        return direction

    def _products(self, vector: Array) -> Array:
        """(2, n_pairs): the vector's dot product with each s, and with each M y."""
        products: Array = np.einsum("ijk,k->ij", self.pairs[: self.count], vector)
        return products.T


@dataclass
class LbfgsState(Point):
    m_gradient: Array  # (n_params,): the preconditioned gradient
    hessian: InverseHessian
    precondition: Whitening


@dataclass(kw_only=True)
class Lbfgs(FullBatchSolver[LbfgsState]):
    history: int = 20
    whiten: bool = True

    default_max_iter = 1000
    unit_tolerance = 8  # nearer data is left to the whitening

    def init(self) -> LbfgsState:
        history, whiten = check_count("history", self.history), check_flag("whiten", self.whiten)
        hessian = InverseHessian(history, self.objective.network.params)
        start = self.starting_point()
        with np.errstate(all="ignore"):
            precondition = Whitening(self.objective, whiten)
            m_gradient = precondition(start.gradient)
        return LbfgsState(
            start.params, start.loss, start.gradient, m_gradient, hessian, precondition
        )

    def step(self, state: LbfgsState) -> Step[LbfgsState]:
        hessian = state.hessian
        with np.errstate(all="ignore"):
            direction = hessian.descent_direction(state.gradient, state.m_gradient)
            if not hessian.count:  # nothing is known of the scale, so try a step of length 1
                direction /= np.abs(direction).max()  # first, lest its squares overflow
                direction /= math.sqrt(inner(direction, direction))
        found = search_line(self, state, direction)
        if found is None:
            if not hessian.count:
                return Step(state, status=self.budget.exhausted() or Status.STALLED)
            hessian.forget()  # the next step tries the gradient itself
            return Step(state)
        with np.errstate(all="ignore"):
            m_gradient = state.precondition(found.gradient)
            hessian.add(
                found.params - state.params,
                found.gradient - state.gradient,
                m_gradient - state.m_gradient,
            )
        reached = LbfgsState(
            found.params, found.loss, found.gradient, m_gradient, hessian, state.precondition
        )
        return Step(reached, [reached.loss], self.count_flatness(reached, state.n_flat))
