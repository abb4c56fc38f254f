"""Learning-rate schedules: functions from the epoch, counted from 0, to its rate.

Pass one, or any such function, as `learning_rate`. A resumed run goes on counting.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from fastnn.support.options import check_count

Schedule: TypeAlias = Callable[[int], float]


def cosine(rate: float, n_epochs: int, final: float = 0.0) -> Schedule:
    """Half a cosine wave from `rate` down to `final`."""
    fall = linear(0, n_epochs, math.pi)
    return lambda epoch: final + (rate - final) * (1 + math.cos(fall(epoch))) / 2


def linear(rate: float, n_epochs: int, final: float = 0.0) -> Schedule:
    """A straight line from `rate` to `final`."""
    check_count("n_epochs", n_epochs)
    return lambda epoch: rate + (final - rate) * min(epoch / n_epochs, 1)


def exponential(rate: float, factor: float, every: int = 1) -> Schedule:
    """Multiplies the rate by `factor` after each `every` epochs."""
    check_count("every", every)
    return lambda epoch: rate * factor ** (epoch // every)


def warmup(schedule: Schedule, n_epochs: int) -> Schedule:
    """Another schedule, scaled up from near zero over its first epochs."""
    return lambda epoch: schedule(epoch) * min((epoch + 1) / (n_epochs + 1), 1)
