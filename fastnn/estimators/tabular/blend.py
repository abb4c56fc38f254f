"""Weighs the stages, and calibrates their sum, on the rows that each fold held out."""

import numpy as np
from scipy.optimize import minimize

from fastnn.model.network import Network
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import Array

# Priors, in nats, which decide where the held-out rows are few.
EVEN_WEIGHTS, NO_SHIFT = 3.0, 2.0
UNIT_TEMPERATURE, UNIT_TOTAL = 2.0, 1000.0  # for probabilities, and for amounts
MAX_SHARE = 5.0
MAX_EVALUATIONS = 40


def _quantile_offsets(residuals: Array, weights: Array, levels: tuple[float, ...]) -> Array:
    """What gives each quantile its coverage."""
    return np.array(
        [
            np.quantile(column, level, weights=weights, method="inverted_cdf")
            for column, level in zip(residuals.T, levels, strict=True)
        ]
    )


def blend(
    like: Network, logits: Array, Y: Array, weights: Array, start_logits: Array
) -> tuple[Array, Array]:
    """From held-out logits (n_stages, n_rows, n_outputs), a weight for each stage and a shift.

    For a classifier the weights' total is a temperature (Guo et al., 2017). It stretches the logits
    about `start_logits`, those of the classes' shares, so that it leaves a rare class rare.
    """
    loss, levels = LOSSES[like.loss], like.architecture.quantiles
    n_stages, _, n_outputs = logits.shape
    if Y.ndim == 1:
        Y = Y[:, None] == np.arange(n_outputs)
    Y, logits = Y.astype(np.float64), logits - start_logits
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
    return shares, blended(best)[1] + (1 - shares.sum()) * start_logits
