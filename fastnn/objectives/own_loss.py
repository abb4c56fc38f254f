"""A loss that the user writes in Python, run between the backend's forward and backward passes."""

import math
import time
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastnn.backends.interface import Dataset, Rule
from fastnn.backends.state import OptimizerState
from fastnn.model.network import Network
from fastnn.model.passes import passes_of
from fastnn.objectives.batches import batches, epoch_order, inputs_in_units, take
from fastnn.support.arrays import Array, aligned_zeros, row_tiles
from fastnn.support.inputs import as_numbers

# (logits, Y) -> each row's loss, (n_rows,), and its derivative by the logits, (n_rows, n_out)
LossFunction: TypeAlias = Callable[[Array, Array], tuple[Any, Any]]

MIN_TILE_ROWS = 1024  # each call into Python should be worth its cost


def checked_function(loss: object) -> LossFunction | None:
    if loss is None or callable(loss):
        return loss
    raise ValueError(
        f"loss must be a function of (logits, Y), got {loss!r}. A named loss is given to Network."
    )


def sum_losses(
    network: Network, data: Dataset, loss: LossFunction, unit: float, gradient: Array | None
) -> float:
    """The sum of the rows' losses, with weights over `unit`. Its gradient overwrites `gradient`."""
    passes, n_threads = passes_of(network)
    total, part = 0.0, aligned_zeros(0 if gradient is None else len(gradient), network.dtype)
    if gradient is not None:
        gradient[:] = 0
    n_in = network.sizes[0] if isinstance(data.X, np.ndarray) else 0
    for rows in row_tiles(len(data.Y), n_in + network.sizes[-1], MIN_TILE_ROWS):
        tile = take(data, rows)
        X = inputs_in_units(tile, network.dtype)
        value, d_logits = _apply(loss, network.predict(X, logits=True), tile, unit)
        total += value
        if not math.isfinite(total):
            return math.inf
        if gradient is not None:
            if passes.vjp(X, d_logits, part, False, n_threads) is None:
                return math.inf
            gradient += part
    return total


def descend(
    network: Network,
    data: Dataset,
    loss: LossFunction,
    rule: Rule,
    state: OptimizerState,
    order: Array | None,
    rates: Array,
    seconds: float,
) -> list[float]:
    """As `Passes.descend`, with the backend's stepper around each call of the loss."""
    deadline, n_rows = time.monotonic() + seconds, len(data.Y)
    passes, n_threads = passes_of(network)
    penalties = data.units.penalties if data.units else None
    stepper = passes.stepper(rule, state, data.frozen, penalties)
    shares_done = np.arange(0, n_rows, rule.batch_size) / n_rows
    losses: list[float] = []
    for points in rates.reshape(len(rates), -1):
        step_rates = np.interp(shares_done, np.linspace(0, 1, len(points)), points).tolist()
        rows = epoch_order(n_rows, rule, state) if order is None else order
        total, n_done = 0.0, 0
        for batch, rate in zip(batches(data, rule.batch_size, rows), step_rates, strict=True):
            size = len(batch.Y)
            logits = stepper.forward(inputs_in_units(batch, network.dtype), n_threads)
            value, d_logits = _apply(loss, logits, batch, size * rule.mean_weight)
            if math.isfinite(value):
                penalty = stepper.backward(d_logits, rate, n_threads)
                value += math.nan if penalty is None else penalty
            total += size * value
            n_done += size
            if not math.isfinite(total) or time.monotonic() > deadline:
                return [*losses, total / n_done]
        losses.append(total / n_rows)
    return losses


def _apply(
    loss: LossFunction, logits: Array | None, data: Dataset, unit: float
) -> tuple[float, Array]:
    """The rows' total loss and its derivatives, with weights over `unit`. Overflow is infinite."""
    if logits is None or not np.isfinite(logits).all():
        return math.inf, np.empty(0)
    Y = data.Y.view()
    Y.flags.writeable = False  # it may be the user's own array
    with np.errstate(over="ignore"):  # a line search tries wild points, and steps back from them
        values, slopes = _checked_shapes(loss(logits, Y), logits.shape)
    with np.errstate(all="ignore"):
        if data.weights is None:
            total = float(values.sum(dtype=np.float64)) / unit
            d_logits = np.multiply(slopes, 1 / unit, dtype=logits.dtype)
        else:
            counted, shares = data.weights > 0, np.divide(data.weights, unit, dtype=np.float64)
            values, slopes = np.where(counted, values, 0), np.where(counted[:, None], slopes, 0)
            total = float((values * shares).sum())
            d_logits = (slopes * shares[:, None]).astype(logits.dtype)
    if math.isfinite(total) and np.isfinite(d_logits).all():
        return total, d_logits
    if not (np.isinf(values).any() or np.isinf(slopes).any()):  # NaN beside infinity is overflow
        _refuse_nan(values, slopes, logits, Y)
    return math.inf, d_logits


def _checked_shapes(answer: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The losses as (n_rows,), and the derivatives as (n_rows, n_out)."""
    if not isinstance(answer, (tuple, list)) or len(answer) != 2:
        raise ValueError(
            "the loss function must return a pair: each row's loss, and its derivative by the "
            f"logits. It returned {type(answer).__name__}"
        )
    values = as_numbers("the loss function's losses", answer[0])
    slopes = as_numbers("the loss function's derivative", answer[1])
    if values.shape not in (shape[:1], (shape[0], 1)):
        raise ValueError(
            f"the loss function returned losses of shape {values.shape}, but must return one for "
            f"each row: shape {shape[:1]}"
        )
    if slopes.shape != shape and not (shape[1] == 1 and slopes.shape == shape[:1]):
        raise ValueError(
            f"the loss function returned a derivative of shape {slopes.shape}, but the logits "
            f"have shape {shape}"
        )
    return values.reshape(-1), slopes.reshape(shape)


def _refuse_nan(values: Array, slopes: Array, logits: Array, Y: Array) -> None:
    for name, flawed in ("loss", np.isnan(values)), ("derivative", np.isnan(slopes).any(axis=1)):
        if flawed.any():
            row = flawed.argmax()
            raise ValueError(
                f"the loss function returned NaN as the {name} of a row with logits {logits[row]} "
                f"and Y {Y[row]}"
            )
