"""Watches a running solver, and stops it."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fastnn.model.network import Network
from fastnn.solvers.protocol import Status, Stop
from fastnn.support.arrays import Array
from fastnn.training.plateau import Plateau
from fastnn.training.result import Progress, Result
from fastnn.training.validation import Validator

CONVERGED_AFTER = 10  # iterations in a row that gain less than `tol`
MAX_UNWATCHED = 4096


class Limits(NamedTuple):
    max_iter: float
    max_evals: float
    deadline: float
    tol: float


class Driver:
    """The `fastnn.solvers.protocol.Monitor` of every solver."""

    def __init__(
        self,
        network: Network,
        limits: Limits,
        seed: object,
        validator: Validator | None,
        callback: Callable[[Progress], object] | None,
        started: float,
    ) -> None:
        self.seed, self.n_iter = seed, 0
        self._network, self._limits, self._started = network, limits, started
        self._validator, self._callback = validator, callback
        self._n_evals, self._loss, self._plateau = 0, math.nan, Plateau()
        self._curve: list[float] = []
        self._bar: Any = None

    def run(self, solve: Callable[[], None], label: str | None) -> Result:
        """Run a solver to its end, under a progress bar if it has a label."""
        if label:
            from tqdm.auto import tqdm

            total = self._limits.max_iter
            self._bar = tqdm(desc=label, total=total if total < math.inf else None)
        status, validator = Status.STALLED, self._validator
        try:
            solve()
        except Stop as stop:
            status = stop.status
        finally:
            if self._bar is not None:
                self._bar.close()
        best_iter = validator.best_iter if validator else None
        if validator:
            validator.restore_best(self._network)
        return Result(
            self._curve[best_iter - 1] if best_iter else self._loss,
            self.n_iter,
            self._n_evals,
            status,
            time.monotonic() - self._started,
            best_iter,
            self._curve,
            validator.losses if validator else [],
            validator.metrics if validator else [],
        )

    def seconds_left(self) -> float:
        return self._limits.deadline - time.monotonic()

    def unwatched_iterations(self) -> int:
        limits = self._limits
        if limits.tol or any(w is not None for w in (self._validator, self._callback, self._bar)):
            return 1
        left = min(limits.max_iter - self.n_iter, limits.max_evals - self._n_evals)
        return int(min(left, MAX_UNWATCHED))

    def spend(self, n_evals: int = 1) -> None:
        if self._n_evals >= self._limits.max_evals:
            raise Stop(Status.MAX_EVALS)
        if self._n_evals and self.seconds_left() <= 0:  # the first always runs, to give a loss
            raise Stop(Status.MAX_SECONDS)
        self._n_evals += n_evals

    def accept(self, params: Array, loss: float) -> None:
        self._network.params[:], self._loss = params, loss

    def report(self, losses: Sequence[float], n_evals: int = 0) -> None:
        self._curve += losses
        self._loss = losses[-1]
        self._n_evals += n_evals
        self.n_iter += len(losses)
        out_of_patience = self._validator and self._validator.observe(self._network)
        if self._bar is not None:
            self._show(self._progress())
        if self._callback is not None and self._callback(self._progress()):
            raise Stop(Status.CALLBACK)
        if out_of_patience:
            raise Stop(Status.EARLY_STOPPING)
        if self._limits.tol:
            self._plateau.observe(self._loss, self._limits.tol * abs(self._loss))
            if self._plateau.length >= CONVERGED_AFTER:
                raise Stop(Status.CONVERGED)
        if self.n_iter >= self._limits.max_iter:
            late = n_evals and self.seconds_left() <= 0  # the last epoch may have been cut short
            raise Stop(Status.MAX_SECONDS if late else Status.MAX_ITER)

    def _progress(self) -> Progress:
        validator = self._validator
        return Progress(
            self.n_iter,
            self._n_evals,
            self._loss,
            validator.losses[-1] if validator else None,
            validator.metrics[-1] if validator and validator.metrics else None,
            time.monotonic() - self._started,
            self._network,
        )

    def _show(self, progress: Progress) -> None:
        values = {
            "loss": progress.loss,
            "validation": progress.validation_loss,
            "metric": progress.metric,
        }
        self._bar.set_postfix({k: v for k, v in values.items() if v is not None}, refresh=False)
        self._bar.update()
