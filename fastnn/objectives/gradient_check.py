"""Backpropagation against central differences."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastnn.model.network import Network
from fastnn.objectives.memory import Objective
from fastnn.objectives.own_loss import LossFunction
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
    loss: LossFunction | None = None,
    step: float = 1e-4,
    n_samples: int | None = None,
    seed: Any = 0,
) -> float:
    """|numeric - analytic| / |numeric + analytic|, over all parameters or `n_samples` random ones.

    The numeric gradient is taken in float64, whatever the network's precision. `loss` is a
    function as `train` takes it, whose derivative is then checked too.
    """
    step, count = check_number("step", step, "(0, inf)"), len(net.params)
    chosen = np.arange(count)
    if n_samples is not None and check_count("n_samples", n_samples) < count:
        chosen = np.random.default_rng(seed).choice(count, n_samples, replace=False)

    def objective_of(network: Network, inputs: TableLike) -> Objective:
        return Objective(network, inputs, Y, l2, sample_weight, loss=loss)

    if loss is None:
        analytic = net.loss_and_grad(X, Y, l2, sample_weight)[1][chosen]
    else:
        analytic = objective_of(net, X).value_and_gradient(net)[1][chosen]
    precise = net.copy(np.float64)
    X = as_rows(X, net.sizes[0], precise.dtype)
    n_in, n_units = net.sizes[:2]
    if n_in > 2 * n_units and len(chosen) >= 4 * n_in:  # the first product is most of the work
        numeric = _slopes_input_by_input(objective_of, precise, X, chosen, step)
    else:
        numeric = _slopes(objective_of(precise, X), chosen, step)
    error = np.linalg.norm(numeric - analytic)
    with np.errstate(divide="ignore"):  # a derivative of the wrong sign may cancel exactly
        return float(error and error / np.linalg.norm(numeric + analytic))


def _slopes(objective: Objective, indices: Array, step: float) -> Array:
    network = objective.network
    params, slopes = network.params, []
    for index in indices.tolist():
        centre = params[index]
        params[index] = centre + step
        above = objective.value(network)
        params[index] = centre - step
        below = objective.value(network)
        params[index] = centre
        slopes.append((above - below) / (2 * step))
    return np.array(slopes)


def _slopes_input_by_input(
    objective_of: Callable[[Network, TableLike], Objective],
    net: Network,
    X: Rows,
    indices: Array,
    step: float,
) -> Array:
    """The same slopes, from narrow networks that each keep one input apart."""
    n_in, n_units = net.sizes[:2]
    features = np.minimum(indices // n_units, n_in - 1)  # later tensors go with the last input
    slopes = np.empty(len(indices))
    for feature in np.unique(features).tolist():
        its_own = features == feature
        # In the narrow network that input's weights are row `n_units`, and all else follows them.
        moved = indices[its_own] + (n_units - feature) * n_units
        slopes[its_own] = _slopes(objective_of(*_through_one_input(net, X, feature)), moved, step)
    return slopes


def _through_one_input(net: Network, X: Rows, feature: int) -> tuple[Network, Array]:
    """A narrow network and inputs with the same outputs: the other inputs' sums, then this one."""
    first, n_units = net.weights[0], net.sizes[1]
    others = Network.from_layers([first], [np.zeros(n_units)])
    others.weights[0][feature] = 0
    narrow = object.__new__(Network)
    narrow._allocate(replace(net.architecture, sizes=(n_units + 1, *net.sizes[1:])), net.dtype)
    narrow.params = np.concatenate(
        [np.eye(n_units).ravel(), first[feature], net.params[first.size :]]
    )
    return narrow, np.hstack([others.predict(X), dense(X[:, [feature]])])
