"""Work on the rows that one process holds: all of them, or one shard of a cluster's."""

import time

import numpy as np

from fastnn.backends.interface import Dataset, Rule, Units
from fastnn.backends.state import OptimizerState
from fastnn.model import passes as backend
from fastnn.model.algebra import add_gram, inner
from fastnn.model.network import Network
from fastnn.objectives import columns, own_loss
from fastnn.objectives.own_loss import LossFunction
from fastnn.support.arrays import Array, dense, row_tiles

MIN_JACOBIAN_ROWS = 256  # in a tile, counting each output as a row: fewer make a slow product


def evaluate(
    network: Network,
    data: Dataset,
    loss: LossFunction | None,
    total_weight: float,
    l2: float,
    gradient: Array | None,
) -> float:
    """As `fastnn.model.passes.evaluate`, under the user's own loss if there is one."""
    if loss is None:
        return backend.evaluate(network, data, total_weight, l2, gradient)
    value = own_loss.sum_losses(network, data, loss, total_weight, gradient)
    return value + add_penalty(network, data.units, data.frozen, l2 / total_weight, gradient)


def penalties(network: Network, units: Units | None) -> Array:
    """(n_params,): the multiple of `l2` that each parameter is penalised by."""
    multiples = np.zeros(len(network.params))
    for tensor in network.architecture.tensors:
        if tensor.penalized:
            multiples[tensor.span] = 1
    return multiples if units is None or units.penalties is None else multiples * units.penalties


def add_penalty(
    network: Network,
    units: Units | None,
    frozen: frozenset[int],
    penalty: float,
    gradient: Array | None,
) -> float:
    """Return the penalty's value, add its gradient, and clear the gradient of frozen layers."""
    value = 0.0
    if penalty:
        with np.errstate(all="ignore"):
            slopes = penalty * penalties(network, units) * network.params
            value = 0.5 * inner(slopes, network.params)
            if gradient is not None:
                gradient += slopes
    for tensor in network.architecture.tensors:
        if tensor.number in frozen and gradient is not None:
            gradient[tensor.span] = 0
    return value


def descend(
    network: Network,
    data: Dataset,
    loss: LossFunction | None,
    rule: Rule,
    state: OptimizerState,
    order: Array | None,
    rates: Array,
    seconds: float,
) -> list[float]:
    """As `Passes.descend`, under the user's own loss if there is one."""
    if loss is not None:
        return own_loss.descend(network, data, loss, rule, state, order, rates, seconds)
    passes, n_threads = backend.passes_of(network)
    return passes.descend(data, rule, state, order, rates, seconds, n_threads)


def ranges(data: Dataset) -> tuple[columns.Ranges, columns.Ranges]:
    """Of the inputs and of the targets."""
    of_rows = None if data.weights is None else columns.row_weights(data)
    return columns.ranges(data.X, of_rows), columns.ranges(columns.target_table(data), data.weights)


def sum_jacobian_products(
    data: Dataset, network: Network, total_weight: float, seconds: float
) -> Array | None:
    """sum_i w_i J_i.T @ J_i / total_weight, for the logits' Jacobians by the parameters.

    Returns None if the time runs out.
    """
    deadline = time.monotonic() + seconds
    passes, n_threads = backend.passes_of(network)
    n_params, n_out = len(network.params), network.sizes[-1]
    of_outputs = np.full((n_out, 1), 1 / total_weight)
    if data.units is not None and data.units.output_weights is not None:
        of_outputs *= data.units.output_weights[:, None]
    total = np.zeros((n_params, n_params))
    for rows in row_tiles(len(data.Y), n_params * n_out, max(MIN_JACOBIAN_ROWS // n_out, 1)):
        if time.monotonic() > deadline:
            return None
        X = dense(data.X[rows])
        jacobian = passes.parameter_jacobian(X, data.units, n_threads)  # (params, outputs, rows)
        weights = of_outputs
        if data.weights is not None:
            weights = weights * data.weights[rows].reshape(len(X), -1).T
        with np.errstate(all="ignore"):
            jacobian *= np.sqrt(weights)
            add_gram(total, jacobian.reshape(n_params, -1))
    return total
