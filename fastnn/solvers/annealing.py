"""A learning rate that warms up, then falls in a straight line to zero at the end of the budget.

Defazio, Cutkosky, Mehta and Mishchenko, "Optimal Linear Decay Learning Rate Schedules and Further
Refinements", 2023.
"""

import math

from fastnn.solvers.protocol import Budget, Status

WARM_UP = 0.15  # of the run


class Annealing:
    """The run ends with the iterations, the evaluations or the time, or else after `own_epochs`."""

    def __init__(self, budget: Budget, own_epochs: int, steps_per_epoch: int) -> None:
        self._budget, self._steps_per_epoch = budget, steps_per_epoch
        self.n_epochs = min(budget.max_iter, budget.max_evals)  # infinite if only time is limited
        self.is_timed = budget.deadline < math.inf
        self._is_own = self.n_epochs == math.inf and not self.is_timed
        if self._is_own:
            self.n_epochs = budget.max_iter = own_epochs
        self._seconds = max(budget.seconds_left(), 1e-9)

    def share(self, epochs: float, seconds_per_epoch: float = 0.0) -> float:
        """The share of the peak rate, this many epochs after the last one that was completed."""
        progress = (self._budget.n_iter + epochs) / self.n_epochs
        n_epochs = self.n_epochs
        if self.is_timed:
            seconds_left = self._budget.seconds_left() - epochs * seconds_per_epoch
            progress = max(progress, 1 - seconds_left / self._seconds)
            n_epochs = min(n_epochs, self._seconds / max(seconds_per_epoch, 1e-9))
        half_step = 0.5 / max(n_epochs * self._steps_per_epoch, 1)  # so that no rate is zero
        progress = min(max(progress, half_step), 1 - half_step)
        return min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))

    def status_after(self, n_epochs: int) -> Status | None:
        """What ends the run after this many more epochs, if its own length does."""
        finished = self._is_own and self._budget.n_iter + n_epochs >= self.n_epochs
        return Status.FINISHED if finished else None
