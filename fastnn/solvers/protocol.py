"""What a solver and the driver say to each other."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Protocol

from fastnn.support.arrays import Array


class Status(StrEnum):
    """Why training stopped."""

    CONVERGED = "converged: the loss improved by less than tol"
    FLAT = "converged: the gradient is within gradient_tol"
    STALLED = "stalled: no step lowers the loss at this precision"
    MAX_ITER = "reached the iteration limit, max_iter"
    MAX_EVALS = "reached the evaluation limit, max_evals"
    MAX_SECONDS = "reached the time limit, max_seconds"
    EARLY_STOPPING = "early stopping: the validation score stopped improving"
    CALLBACK = "stopped by the callback"


class Stop(Exception):
    """Unwinds a solver, from however deep, when training is over."""

    def __init__(self, status: Status) -> None:
        self.status = status


class DivergenceError(ValueError):
    """The loss or a weight stopped being finite. The network keeps its last finite weights."""


def diverged(advice: str) -> DivergenceError:
    return DivergenceError(
        f"Training diverged: the loss or a weight became non-finite. {advice} The network keeps "
        "its last finite weights."
    )


class Monitor(Protocol):
    """A solver runs until one of these methods raises `Stop`, or raises it itself."""

    n_iter: int
    seed: object

    def seconds_left(self) -> float: ...

    def unwatched_iterations(self) -> int:
        """How many iterations, of one evaluation each, may run before the next report."""

    def spend(self, n_evals: int = 1) -> None:
        """Call before an evaluation."""

    def accept(self, params: Array, loss: float) -> None:
        """Make these the network's weights."""

    def report(self, losses: Sequence[float], n_evals: int = 0) -> None:
        """Call after iterations, with their losses and any evaluations not yet spent."""
