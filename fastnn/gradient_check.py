"""Backprop against central differences."""

from typing import Any

import numpy as np

from fastnn.arrays import TableLike
from fastnn.network import Network
from fastnn.objective import Objective
from fastnn.options import check_count, check_number


def check_gradient(
    net: Network,
    X: TableLike,
    Y: TableLike,
    l2: float = 0.0,
    sample_weight: TableLike = None,
    *,
    step: float = 1e-4,
    n_samples: int | None = None,
    seed: Any = 0,
) -> float:
    """|numeric - analytic| / |numeric + analytic|, over all parameters or `n_samples` random ones.

    The numeric gradient is taken in float64, whatever the network's precision.
    """
    step, count = check_number("step", step, "(0, inf)"), len(net.params)
    chosen = np.arange(count)
    if n_samples is not None and check_count("n_samples", n_samples) < count:
        chosen = np.random.default_rng(seed).choice(count, n_samples, replace=False)
    analytic = net.loss_and_grad(X, Y, l2, sample_weight)[1][chosen]

    probe = net.copy(np.float64)
    objective, params = Objective(probe, X, Y, l2, sample_weight), probe.params

    def slope(index: int) -> float:
        centre = params[index]
        params[index] = centre + step
        above = objective.value(probe)
        params[index] = centre - step
        below = objective.value(probe)
        params[index] = centre
        return (above - below) / (2 * step)

    numeric = np.array([slope(index) for index in chosen])
    error = np.linalg.norm(numeric - analytic)
    return float(error and error / np.linalg.norm(numeric + analytic))
