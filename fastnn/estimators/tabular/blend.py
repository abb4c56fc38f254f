"""Weighs the stages, and calibrates their sum, on the rows that each fold held out."""

import math

import numpy as np
from scipy.optimize import minimize

from fastnn.estimators.tabular.task import Task
from fastnn.model.network import Network
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import Array, row_tiles

# Priors, in nats, which decide where the held-out rows are few.
EVEN_WEIGHTS, NO_SHIFT = 3.0, 2.0
UNIT_TEMPERATURE, UNIT_TOTAL = 2.0, 1000.0  # for probabilities, and for amounts
MAX_SHARE = 5.0
UNCHECKED_TOTAL = 0.4  # without held-out rows: networks learn so small a table by heart
LEAST_SHARE = 0.06  # of the total; a stage with less is not worth its time in prediction
MAX_CELLS, CELLS_A_SECOND = 1 << 19, 3e5  # held-out rows times outputs
INPUT_CELLS = 0.02  # the cost of one input, in outputs
MAX_EVALUATIONS = 40


def _quantile_offsets(residuals: Array, weights: Array, levels: tuple[float, ...]) -> Array:
    """What gives each quantile its coverage."""
    return np.array(
        [
            np.quantile(column, level, weights=weights, method="inverted_cdf")
            for column, level in zip(residuals.T, levels, strict=True)
        ]
    )


def _trust_in_offsets(residuals: Array, weights: Array, levels: tuple[float, ...]) -> Array:
    """(n_outputs,): the share of each quantile's error of coverage that is not chance.

    Correcting the rest would only add the held-out rows' noise (James and Stein, 1961). But
    networks tend to make intervals too narrow, so an offset that widens one is trusted in full.
    """
    wanted = np.array(levels)
    errors = np.average(residuals <= 0, axis=0, weights=weights) - wanted
    variances = wanted * (1 - wanted) / weights.sum()
    widens = errors * (wanted - 0.5) < 0
    return np.where(widens, 1, 1 - variances / np.maximum(errors**2, variances))


def _as_matrix(Y: Array, n_outputs: int) -> Array:
    matrix = Y[:, None] == np.arange(n_outputs) if Y.ndim == 1 else Y
    return np.asarray(matrix, np.float64)


def mean_loss(like: Network, logits: Array, Y: Array, weights: Array) -> float:
    """Of logits (n_rows, n_outputs), by this network's loss."""
    parameters = like.architecture.loss_parameters(logits.dtype)
    losses, _ = LOSSES[like.loss].apply(logits, _as_matrix(Y, logits.shape[1]), parameters)
    return float(np.average(losses.sum(axis=1), weights=weights))


def blend(
    like: Network, logits: Array, Y: Array, weights: Array, start_logits: Array
) -> tuple[Array, Array]:
    """From held-out logits (n_stages, n_rows, n_outputs), a weight for each stage and a shift.

    For a classifier the weights' total is a temperature (Guo et al., 2017). It stretches the logits
    about `start_logits`, those of the classes' shares, so that it leaves a rare class rare.
    """
    loss, levels = LOSSES[like.loss], like.architecture.quantiles
    n_stages, _, n_outputs = logits.shape
    Y, logits = _as_matrix(Y, n_outputs), logits - start_logits
    parameters = like.architecture.loss_parameters(logits.dtype)
    n_shifts = 0 if loss.link.name == "identity" else n_outputs
    unit_total = UNIT_TEMPERATURE if loss.classifies else UNIT_TOTAL

    def blended(x: Array) -> tuple[Array, Array]:
        """The outputs before their shift, and the shift."""
        outputs = np.einsum("s,sro->ro", x[:n_stages], logits) + start_logits
        if levels:
            return outputs, _quantile_offsets(Y - outputs, weights, levels)
        return outputs, x[n_stages:] if n_shifts else np.zeros(n_outputs)

    def objective(x: Array) -> tuple[float, Array]:
        shares, shift = x[:n_stages], x[n_stages:]
        losses, slopes = loss.apply(np.add(*blended(x)), Y, parameters)
        value = np.einsum("r,ro->", weights, losses) + 1e-12
        slopes = weights[:, None] * slopes
        if not loss.classifies:  # the likelihood, at the best scale of the noise
            power = weights.sum() if levels else weights.sum() / 2
            value, slopes = power * np.log(value), power / value * slopes

        uneven, excess = shares - shares.mean(), shares.sum() - 1
        value += EVEN_WEIGHTS * np.sum(uneven**2) + unit_total * excess**2
        value += NO_SHIFT * np.sum(shift**2)
        by_share = np.einsum("sro,ro->s", logits, slopes)
        by_share += 2 * (EVEN_WEIGHTS * uneven + unit_total * excess)
        by_shift = slopes.sum(axis=0)[:n_shifts] + 2 * NO_SHIFT * shift
        return value, np.append(by_share, by_shift)

    start = np.append(np.full(n_stages, 1 / n_stages), np.zeros(n_shifts))
    bounds = [(0, MAX_SHARE)] * n_stages + [(-MAX_SHARE, MAX_SHARE)] * n_shifts
    options = {"ftol": 1e-6, "maxfun": MAX_EVALUATIONS}
    best = minimize(objective, start, jac=True, bounds=bounds, options=options).x
    shares = best[:n_stages]
    outputs, shift = blended(best)
    if levels:
        shift = shift * _trust_in_offsets(Y - outputs, weights, levels)
    return shares, shift + (1 - shares.sum()) * start_logits


def _logits(task: Task, networks: list[Network], rows: Array) -> Array:
    """(n_networks, n_rows, n_outputs)"""
    logits = np.empty((len(networks), len(rows), task.targets.n_outputs))
    for tile in row_tiles(len(rows), task.encoding.n_inputs, 1024):
        inputs = task.encoding.inputs(task.features[rows[tile]])
        logits[:, tile] = [network.predict(inputs, logits=True) for network in networks]
    return logits


def _held_out_rows(task: Task, n_folds: int, seconds: float) -> list[Array]:
    """For each fold, as many of them as there is time for."""
    held = [task.split(fold)[1] for fold in range(n_folds)]
    row_cells = task.targets.n_outputs + INPUT_CELLS * task.encoding.n_inputs
    affordable = min(MAX_CELLS, max(seconds, 0.1) * CELLS_A_SECOND) / row_cells
    stride = max(math.ceil(sum(map(len, held)) / affordable), 1)
    return [rows[::stride] for rows in held]


def calibrated(
    task: Task, ensemble: list[list[Network]], blends: bool, seconds: float
) -> tuple[list[list[Network]], float]:
    """The networks that the blend uses, with its weights and shift in their last layers.

    Also their loss on the held-out rows, or NaN without any.
    """
    stages = np.arange(len(ensemble[0]))
    shares, shift = np.full(len(stages), 1 / len(stages)), np.zeros(task.targets.n_outputs)
    held = _held_out_rows(task, len(ensemble), seconds)
    rows = np.concatenate(held)
    loss = math.nan
    if len(rows) and blends:
        by_fold = [_logits(task, *pair) for pair in zip(ensemble, held, strict=True)]
        logits, Y = np.concatenate(by_fold, axis=1), task.targets.Y[rows]
        weights = task.weights[rows] * len(np.unique(rows)) / len(rows)  # folds may share rows
        shares, shift = blend(ensemble[0][0], logits, Y, weights, task.start_logits)
        stages = np.flatnonzero(shares >= LEAST_SHARE * shares.sum())
        if len(stages) < len(shares):
            shares, shift = blend(ensemble[0][0], logits[stages], Y, weights, task.start_logits)
        blended = np.einsum("s,sro->ro", shares, logits[stages]) + shift
        loss = mean_loss(ensemble[0][0], blended, Y, weights)
    elif blends and LOSSES[task.targets.loss].classifies:
        shares, shift = UNCHECKED_TOTAL * shares, (1 - UNCHECKED_TOTAL) * task.start_logits

    ensemble = [[networks[stage] for stage in stages] for networks in ensemble]
    for networks in ensemble:
        for network, share in zip(networks, shares, strict=True):
            network.weights[-1][:] *= share
            network.biases[-1][:] = share * network.biases[-1] + shift / len(stages)
    return ensemble, loss
