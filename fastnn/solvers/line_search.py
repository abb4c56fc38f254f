"""A line search for the weak Wolfe conditions, which also suit the kinks of ReLU networks.

Lewis and Overton, "Nonsmooth optimization via quasi-Newton methods", 2013.
"""

import math
from typing import Any

import numpy as np

from fastnn.model.algebra import inner
from fastnn.solvers.full_batch import FullBatchSolver, Point
from fastnn.support.arrays import Array

SUFFICIENT_DECREASE = 1e-4  # of the decrease that the first slope promises
FLATTENING = 0.9  # the slope must rise to this share of the first one
MAX_TRIALS = 30


def search_line(solver: FullBatchSolver[Any], start: Point, direction: Array) -> Point | None:
    """A lower point along the direction, or None if the search or the budget ends without one."""
    slope = inner(start.gradient, direction)
    if not -math.inf < slope < 0:
        return None
    length, too_short, too_long = 1.0, 0.0, math.inf
    found = None
    for _ in range(MAX_TRIALS):
        if solver.budget.exhausted():
            break
        with np.errstate(all="ignore"):
            params = start.params + length * direction
        trial = solver.evaluate(params)
        trial_slope = inner(trial.gradient, direction)
        lower = trial.loss < start.loss + SUFFICIENT_DECREASE * length * slope
        if lower and math.isfinite(trial_slope):
            found, too_short = trial, length
            if trial_slope >= FLATTENING * slope:
                break
            length = 4 * length if too_long == math.inf else (too_short + too_long) / 2
        elif found:
            break
        else:
            too_long = length
            length *= _shrinkage(length * slope, trial.loss - start.loss)
    return found


def _shrinkage(promised_change: float, change: float) -> float:
    """The minimum of the parabola through what is known, kept well inside the bracket."""
    excess = change - promised_change
    minimum = -0.5 * promised_change / excess if excess > 0 else 0
    return min(max(minimum, 0.1), 0.5)
