"""What a solver is: options, an explicit state, `init` and `step`."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from enum import StrEnum
from functools import cache
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from fastnn.backends.state import OptimizerState
from fastnn.objectives.base import BaseObjective
from fastnn.support.arrays import Array

MAX_ITERATIONS_AT_ONCE = 4096


class Status(StrEnum):
    """Why training stopped."""

    CONVERGED = "converged: the loss improved by less than tol"
    FLAT = "converged: the gradient is within gradient_tol"
    STALLED = "stalled: no step lowers the loss at this precision"
    FINISHED = "finished its schedule"
    MAX_ITER = "reached the iteration limit, max_iter"
    MAX_EVALS = "reached the evaluation limit, max_evals"
    MAX_SECONDS = "reached the time limit, max_seconds"
    EARLY_STOPPING = "early stopping: the validation score stopped improving"
    CALLBACK = "stopped by the callback"


class DivergenceError(ValueError):
    """The loss or a weight stopped being finite, or grew beyond all use."""


def diverged(
    advice: str = "Lower the learning rate, or scale the inputs and targets to about 1.",
) -> DivergenceError:
    return DivergenceError(f"Training diverged: the loss or a weight blew up. {advice}")


@dataclass(slots=True)
class Budget:
    """The limits of one run, and how much of each is used. Solvers count their evaluations."""

    max_iter: float
    max_evals: float
    deadline: float  # by `time.monotonic`
    watched: bool  # something looks at the network after each iteration
    n_iter: int = 0
    n_evals: int = 0

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def exhausted(self) -> Status | None:
        """Why no more may be evaluated. The first evaluation always may, to give a loss."""
        if self.n_evals >= self.max_evals:
            return Status.MAX_EVALS
        if self.n_evals and self.seconds_left() <= 0:
            return Status.MAX_SECONDS
        return None

    def iterations_at_once(self) -> int:
        """How many iterations, of one evaluation each, the next step may hold."""
        if self.watched:
            return 1
        left = min(self.max_iter - self.n_iter, self.max_evals - self.n_evals)
        return int(min(left, MAX_ITERATIONS_AT_ONCE))


@dataclass
class State:
    """Where a solver stands. Each solver adds what else it carries from step to step."""

    params: Array  # (n_params,)
    loss: float
    optimizer: OptimizerState | None = field(default=None, kw_only=True)  # if it can be resumed


S = TypeVar("S", bound=State)


class Step(NamedTuple, Generic[S]):
    state: S
    losses: Sequence[float] = ()  # one for each iteration that the step completed
    status: Status | None = None  # set if the solver can go no further


Record = Callable[[Step[Any]], Status | None]  # takes note of a step, and says whether to stop


@dataclass
class Solver(ABC, Generic[S]):
    """A subclass's own fields are its options, which `train` takes as keywords."""

    objective: BaseObjective
    budget: Budget
    seed: Any
    _: KW_ONLY

    default_max_iter: ClassVar[int | None] = None  # applies when no budget is given
    default_tol: ClassVar[float] = 0.0
    # Data further than this factor from standard units is restated in them. None: it never is.
    unit_tolerance: ClassVar[float | None] = None

    @classmethod
    def configured(
        cls, objective: BaseObjective, budget: Budget, seed: Any, options: dict[str, Any]
    ) -> Self:
        return cls(objective, budget, seed, **options)

    @classmethod
    @cache
    def options(cls) -> frozenset[str]:
        return frozenset(option.name for option in fields(cls) if option.kw_only and option.init)

    @abstractmethod
    def init(self) -> S:
        """The state at the network's present weights."""

    @abstractmethod
    def step(self, state: S) -> Step[S]:
        """Advance, usually by one iteration. It may reuse the memory of `state`."""

    def solve(self, record: Record) -> Status:
        step = Step(self.init())
        while (status := record(step)) is None:
            step = self.step(step.state)
        return status
