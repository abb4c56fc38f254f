"""Weighs the stages, and calibrates their sum, on the rows that each fold held out."""

import numpy as np
from scipy.optimize import minimize

from fastnn.model.network import Network
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import Array

# Priors, in nats, which decide where the held-out rows are few.
EVEN_WEIGHTS, NO_SHIFT = 3.0, 10.0
UNIT_TOTAL = {True: 2.0, False: 1000.0}  # by whether the total is a temperature


def _offsets(outputs: Array, Y: Array, weights: Array, levels: tuple[float, ...]) -> Array:
    """What gives each quantile its coverage."""
    return np.array(
        [
            np.quantile(Y[:, 0] - column, level, weights=weights, method="inverted_cdf")
            for column, level in zip(outputs.T, levels, strict=True)
        ]
    )


def blend(like: Network, logits: Array, Y: Array, weights: Array) -> tuple[Array, Array]:
    """From held-out logits (stages, rows, outputs), a weight for each stage and a shift."""
    loss, levels = LOSSES[like.loss], like.architecture.quantiles
    (n_stages, n_rows, n_outputs), weights = logits.shape, weights / weights.mean()
    Y = (Y[:, None] == np.arange(n_outputs)).astype(float) if loss.classifies else Y[:, None]
    parameters = like.architecture.loss_parameters(logits.dtype)

    def blended(x: Array) -> tuple[Array, Array]:
        outputs = np.einsum("s,sro->ro", x[:n_stages], logits)
        if levels:
            return outputs, _offsets(outputs, Y, weights, levels)
        return outputs, x[n_stages:] if loss.classifies else np.zeros(1)

    def objective(x: Array) -> tuple[float, Array]:
        losses, slopes = loss.apply(np.add(*blended(x)), Y, parameters)
        value, slopes = np.einsum("r,ro->", weights, losses) + 1e-12, weights[:, None] * slopes
        if not loss.classifies:  # the likelihood, at the best scale of the noise
            power = n_rows if levels else n_rows / 2
            value, slopes = power * np.log(value), power / value * slopes
        uneven, excess, shift = (
            x[:n_stages] - x[:n_stages].mean(),
            x[:n_stages].sum() - 1,
            x[n_stages:],
        )
        total = UNIT_TOTAL[loss.classifies]
        value += EVEN_WEIGHTS * uneven @ uneven + total * excess**2 + NO_SHIFT * shift @ shift
        by_stage = np.einsum("sro,ro->s", logits, slopes) + 2 * (
            EVEN_WEIGHTS * uneven + total * excess
        )
        return value, np.append(by_stage, slopes.sum(axis=0)[: len(shift)] + 2 * NO_SHIFT * shift)

    n_shifts = n_outputs if loss.classifies else 0
    start = np.append(np.full(n_stages, 1 / n_stages), np.zeros(n_shifts))
    bounds = [(0, 5)] * n_stages + [(None, None)] * n_shifts
    best = minimize(objective, start, jac=True, bounds=bounds, options={"ftol": 1e-6}).x
    return best[:n_stages], blended(best)[1]
