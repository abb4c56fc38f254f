"""Finds the divergence that a run ended too soon to turn into infinity."""

from fastnn.objectives.base import BaseObjective
from fastnn.support.arrays import Array

SUSPECT_GROWTH = 10  # of the largest parameter. Below it, no evaluation is spent on the question
FIRST_LOOK = 4096  # parameters
RUINOUS_GROWTH = 1e8  # of the loss


def has_blown_up(objective: BaseObjective, start: Array) -> bool:
    """Whether the network's weights are vastly worse than the parameters that it started from."""
    network = objective.network
    largest = _largest(network.params)
    for some_of_start in (start[-FIRST_LOOK:], start):  # a few usually settle it
        if largest <= SUSPECT_GROWTH * _largest(some_of_start):
            return False
    first_loss, last_loss = objective.value(objective.at(start)), objective.value(network)
    return not last_loss <= RUINOUS_GROWTH * max(abs(first_loss), 1)


def _largest(params: Array) -> float:
    return max(float(params.max()), -float(params.min()))
