"""Plain gradient descent on the full batch."""

import math

from fastnn.backends.interface import Rule
from fastnn.backends.state import OptimizerState
from fastnn.objectives.memory import BaseObjective
from fastnn.schedules import Schedule
from fastnn.solvers.descent import raise_if_diverged, rates_for, starting_state
from fastnn.solvers.protocol import Monitor
from fastnn.support.options import check_number

REPORT_SECONDS = 0.25  # Ctrl-C loses no more work than this


def gd(
    objective: BaseObjective,
    monitor: Monitor,
    *,
    learning_rate: float | Schedule = 0.1,
    clip_norm: float | None = None,
    resume: bool = False,
) -> None:
    """A step's pass gives the loss from before it, so a trial network runs one step ahead."""
    network, ahead, weight = objective.network, objective.trial, objective.total_weight
    rule = Rule("plain", objective.n_rows, weight / objective.n_rows, objective.l2 / weight)
    if clip_norm is not None:
        rule.clip_norm = check_number("clip_norm", clip_norm, "(0, inf)")
    state = starting_state(network, "gd", resume, 0, None)

    def step(first: int, count: int, seconds: float = math.inf) -> list[float]:
        rates = rates_for(learning_rate, first, count)
        losses = objective.descend(ahead, rule, OptimizerState("gd"), None, rates, seconds)
        if not math.isfinite(losses[-1]):
            monitor.accept(ahead.params, losses[-1])
        raise_if_diverged(network, losses[-1])
        return losses

    monitor.spend()
    monitor.accept(network.params, step(state.n_epochs, 1)[0])
    network.optimizer_state = state
    while True:
        monitor.spend(0)
        count, seconds = monitor.unwatched_iterations(), min(monitor.seconds_left(), REPORT_SECONDS)
        losses = step(state.n_epochs + 1, count - 1, seconds) if count > 1 else []
        reached = ahead.params.copy()
        losses += step(state.n_epochs + 1 + len(losses), 1)
        state.n_steps = state.n_epochs = state.n_epochs + len(losses)
        monitor.accept(reached, losses[-1])
        monitor.report(losses, len(losses))
