"""A line search for the weak Wolfe conditions, which also suit the kinks of ReLU networks."""

import math
from typing import NamedTuple

import numpy as np

from fastnn.objectives.memory import BaseObjective
from fastnn.solvers.protocol import Monitor
from fastnn.support.arrays import Array

SUFFICIENT_DECREASE = 1e-4
FLATTENING = 0.9
MAX_TRIALS = 30


class Point(NamedTuple):
    params: Array
    loss: float
    gradient: Array


def inner(a: Array, b: Array) -> float:
    """A dot product that wakes no BLAS threads."""
    return float(np.einsum("i,i", a, b))


def search_line(
    objective: BaseObjective, monitor: Monitor, start: Point, direction: Array, step: float
) -> Point | None:
    """A lower point along the direction, or None if there is none to be found."""
    slope = inner(start.gradient, direction)
    if not -math.inf < slope < 0:
        return None
    low, high, found = 0.0, math.inf, None
    for _ in range(MAX_TRIALS):
        with np.errstate(all="ignore"):
            params = start.params + step * direction
        monitor.spend()
        loss, gradient = objective.value_and_gradient(objective.at(params))
        new_slope = inner(gradient, direction)
        lower = loss < start.loss + SUFFICIENT_DECREASE * step * slope
        if lower and math.isfinite(new_slope):
            low, found = step, Point(params, loss, gradient)
            if new_slope >= FLATTENING * slope:
                break
            step = 4 * step if high == math.inf else (low + high) / 2
        elif found:
            break
        else:
            # The minimum of the parabola through what is known, kept well inside the bracket.
            excess = loss - start.loss - step * slope
            shrink = -0.5 * step * slope / excess if excess > 0 else 0
            high, step = step, step * min(max(shrink, 0.1), 0.5)
    return found
