"""Backprop against central differences."""

from typing import Any

import numpy as np

from fastnn.model.network import Network
from fastnn.objectives.memory import Objective
from fastnn.support.arrays import Array, Rows, TableLike, dense
from fastnn.support.inputs import as_rows
from fastnn.support.options import check_count, check_number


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

    precise = net.copy(np.float64)
    X, (n_in, n_units) = as_rows(X, net.sizes[0], precise.dtype), net.sizes[:2]
    numeric = np.empty(len(chosen))
    if n_in <= 2 * n_units or len(chosen) < 4 * n_in:
        objective = Objective(precise, X, Y, l2, sample_weight)
        numeric[:] = [_slope(objective, index, step) for index in chosen.tolist()]
    else:
        for feature in np.unique(features := np.minimum(chosen // n_units, n_in - 1)):
            objective = Objective(*_through_one_input(precise, X, feature), Y, l2, sample_weight)
            # That input's weights are the last of its layer, and all else follows as before.
            indices = chosen[features == feature] + (n_units - feature) * n_units
            numeric[features == feature] = [_slope(objective, index, step) for index in indices]
    error = np.linalg.norm(numeric - analytic)
    return float(error and error / np.linalg.norm(numeric + analytic))


def _slope(objective: Objective, index: int, step: float) -> float:
    network = objective.network
    params, centre = network.params, network.params[index]
    params[index] = centre + step
    above = objective.value(network)
    params[index] = centre - step
    below = objective.value(network)
    params[index] = centre
    return (above - below) / (2 * step)


def _through_one_input(net: Network, X: Rows, feature: int) -> tuple[Network, Array]:
    """A narrow network and inputs with the same outputs: the other inputs' sums, then this one."""
    first, column, shape = net.weights[0], dense(X[:, [feature]]), net.architecture
    others = Network.from_layers([first], [np.zeros(first.shape[1])])
    others.weights[0][feature] = 0
    narrow = Network.from_layers(
        [np.vstack([np.eye(first.shape[1]), first[feature]]), *net.weights[1:]],
        net.biases,
        shape.activations,
        shape.loss,
        huber_delta=shape.huber_delta,
        quantile=shape.quantiles,
    )
    return narrow, np.hstack([others.predict(X), column])
