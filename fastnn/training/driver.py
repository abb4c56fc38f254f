"""Runs a solver: shows each step to the network and its watchers, and decides when to stop."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fastnn.model.network import Network
from fastnn.objectives.twin import Twin
from fastnn.solvers.protocol import Solver, State, Status, Step, diverged
from fastnn.training.blowup import has_blown_up
from fastnn.training.checkpoint import Checkpoint
from fastnn.training.plateau import Plateau
from fastnn.training.result import Progress, Result
from fastnn.training.validation import Validator

CONVERGED_AFTER = 10  # iterations in a row that gain less than `tol`


class Driver:
    def __init__(
        self,
        network: Network,
        twin: Twin | None,
        solver: Solver[Any],
        tol: float,
        validator: Validator | None,
        callback: Callable[[Progress], object] | None,
        started: float,
    ) -> None:
        self._network, self._solver, self._budget = network, solver, solver.budget
        self._twin = twin  # what the solver trains, if not the user's network
        self._loss_scale = twin.loss_scale if twin else 1.0
        self._tol, self._started = tol, started
        self._validator, self._callback = validator, callback
        self._loss, self._plateau = math.nan, Plateau()
        self._curve: list[float] = []
        self._bar: Any = None

    def run(self, label: str | None) -> Result:
        """Run the solver to its end, under a progress bar if it has a label.

        After an error, the network has its best validated weights, or else those it came with.
        After Ctrl-C, it has those that were reached.
        """
        network, validator = self._network, self._validator
        # No solver changes the optimiser state that it was given, so that needs no copy.
        start = Checkpoint(network.params.copy(), network.optimizer_state)
        first_params = self._twin.network.params.copy() if self._twin else start.params
        if label:
            from tqdm.auto import tqdm

            self._bar = tqdm(desc=label)
        try:
            status = self._solver.solve(self._record)
            self._write()
            if validator and validator.best:
                validator.best.restore(network)
                if self._twin:
                    self._twin.follow_edits()
            if has_blown_up(self._solver.objective, first_params):
                validator = None  # even its best weights are ruined
                raise diverged()
        except Exception:
            (validator.best if validator and validator.best else start).restore(network)
            raise
        except KeyboardInterrupt:
            self._write()
            raise
        finally:
            if self._bar is not None:
                self._bar.close()
        return self._result(status)

    def _record(self, step: Step[Any]) -> Status | None:
        self._publish(step.state)
        self._curve += [self._loss_scale * loss for loss in step.losses]
        self._budget.n_iter += len(step.losses)
        status = self._watch() if step.losses else None
        out_of_iterations = (
            Status.MAX_ITER if self._budget.n_iter >= self._budget.max_iter else None
        )
        return status or step.status or out_of_iterations or self._budget.exhausted()

    def _publish(self, state: State) -> None:
        """Put the solver's state into the network that it trains."""
        self._loss = self._loss_scale * state.loss
        self._solver.objective.network.params[:] = state.params
        if state.optimizer and self._validator and self._validator.split_seed is not None:
            state.optimizer.split_seed = self._validator.split_seed
        self._network.optimizer_state = state.optimizer

    def _write(self) -> None:
        if self._twin:
            self._twin.write()

    def _watch(self) -> Status | None:
        """After an iteration: validate, show, call back, and look for convergence."""
        if self._validator or self._callback is not None:
            self._write()
        out_of_patience = self._validator and self._validator.observe(self._network)
        if self._bar is not None:
            self._show(self._progress())
        if self._callback is not None:
            answer = self._callback(self._progress())
            if self._twin:
                self._twin.follow_edits()
            # A callback that ends in `log.write(...)` returns a number, and means nothing by it.
            if isinstance(answer, (bool, np.bool_)) and answer:
                return Status.CALLBACK
        if out_of_patience:
            return Status.EARLY_STOPPING
        if self._tol:
            self._plateau.observe(self._loss, self._tol * abs(self._loss))
            if self._plateau.length >= CONVERGED_AFTER:
                return Status.CONVERGED
        return None

    def _progress(self) -> Progress:
        validator = self._validator
        return Progress(
            n_iter=self._budget.n_iter,
            n_evals=self._budget.n_evals,
            loss=self._loss,
            validation_loss=validator.losses[-1] if validator else None,
            metric=validator.metrics[-1] if validator and validator.metrics else None,
            seconds=time.monotonic() - self._started,
            network=self._network,
        )

    def _show(self, progress: Progress) -> None:
        values = {
            "loss": progress.loss,
            "validation": progress.validation_loss,
            "metric": progress.metric,
        }
        if self._budget.max_iter < math.inf:  # some solvers set their own, as they start
            self._bar.total = self._budget.max_iter
        self._bar.set_postfix({k: v for k, v in values.items() if v is not None}, refresh=False)
        self._bar.update()

    def _result(self, status: Status) -> Result:
        validator = self._validator
        best_iter = validator.best_iter if validator else None
        return Result(
            loss=self._curve[best_iter - 1] if best_iter else self._loss,
            n_iter=self._budget.n_iter,
            n_evals=self._budget.n_evals,
            status=status,
            seconds=time.monotonic() - self._started,
            best_iter=best_iter,
            loss_curve=self._curve,
            validation_curve=validator.losses if validator else [],
            metric_curve=validator.metrics if validator else [],
        )
