"""Chooses the units in which a problem's inputs and targets are of about size 1."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastnn.backends.interface import Dataset
from fastnn.model.network import Network
from fastnn.objectives.base import BaseObjective
from fastnn.objectives.columns import (
    Moments,
    Ranges,
    moments,
    robust_moments,
    row_weights,
    share_unequal,
    target_table,
    target_weights,
)
from fastnn.objectives.wild_inputs import ordinary_moments
from fastnn.spec.losses import LOSSES
from fastnn.support.arrays import TILE_ELEMENTS, Array, DType

SAMPLE_ROWS = 500, 2000  # for the means and deviations: the fewest, if rows are wide, and the most
MAX_RANGE = 10  # in new units, so that no value is huge, even one that the sample missed
MAX_DEPARTED = 0.25  # of the rows, for a column to count as resting at one value
LONG_TAIL = 5  # deviations from the mean. A column that stays within them has no wild values
MIN_STEPS = 16  # of the network's precision at a column's mean, in one deviation
ROUNDING_NOISE = 1e-12  # a column that varies by less than this share of its size is constant
# The loss's typical curvature in a hidden unit, against which the penalty is weighed.
HIDDEN_CURVATURE = 0.01
FAR = 100  # standard units, from where given weights should be
ROBUST_LOSSES = "absolute_error", "huber", "quantile"
MAX_WILDNESS = 1e20  # of a target under those, in new units: it must stay finite in float32
NEGLIGIBLE_OUTPUT = 1e-4  # of the largest output's share of the loss


class Scale(NamedTuple):
    """value = shift + spread * standardised value. Both are (n_columns,), in float64."""

    shift: Array
    spread: Array

    @classmethod
    def unchanged(cls, n_columns: int) -> "Scale":
        return cls(np.zeros(n_columns), np.ones(n_columns))

    def is_within(self, tolerance: float) -> bool:
        """Whether it changes no spread by more than this factor, and shifts as little."""
        sized = (1 / tolerance <= self.spread) & (self.spread <= tolerance)
        centred = np.abs(self.shift) <= (tolerance - 1) / 2 * self.spread
        return bool((sized & centred).all())


class Scaling(NamedTuple):
    inputs: Scale
    targets: Scale
    logits: Scale  # differs from the targets' only under the Poisson loss
    loss_factors: Array  # (n_out,): each output's loss, over its loss in the new units
    loss_scale: float  # the size of a typical loss
    constant_inputs: Array  # (n_in,), boolean
    constant_outputs: Array  # (n_out,), boolean: a logit of zero, in the new units, is exact


def choose_scaling(objective: BaseObjective, tolerance: float, drawn: bool) -> Scaling | None:
    """None, if the data is within `tolerance` of standard units already.

    `drawn` says that the network's weights are random, and will be read as in the new units.
    """
    n_in, n_out = objective.network.sizes[0], objective.network.sizes[-1]
    sample = objective.sample(min(max(TILE_ELEMENTS // n_in, SAMPLE_ROWS[0]), SAMPLE_ROWS[1]))
    of_inputs, of_targets = objective.ranges()
    unchanged = Scale.unchanged(n_out)
    scaling = Scaling(
        inputs=Scale.unchanged(n_in),
        targets=unchanged,
        logits=unchanged,
        loss_factors=np.ones(n_out),
        loss_scale=1.0,
        constant_inputs=_is_constant(of_inputs, sample.X.dtype),
        constant_outputs=np.zeros(n_out, bool),
    )
    regresses = objective.own_loss is None and not LOSSES[objective.network.loss].classifies
    changes_targets = False
    if regresses:
        targets = _target_scale(objective, sample, of_targets, drawn)
        constant = _is_constant(of_targets, sample.Y.dtype)
        if objective.network.loss == "poisson":
            constant &= of_targets.low > 0  # no logit gives a rate of zero
        changes_targets = not targets.is_within(tolerance) or (drawn and bool(constant.any()))
        if changes_targets:
            scaling = _with_targets(scaling, targets, objective, sample)
            scaling = scaling._replace(constant_outputs=constant)
    inputs = _input_scale(objective, sample, of_inputs, of_targets, scaling.loss_scale, drawn)
    if not inputs.is_within(tolerance):
        if not drawn and _saturates(objective.network, inputs):
            _warn_of_unsuited_weights("first layer's sums are huge")
        return scaling._replace(inputs=inputs)
    return scaling if changes_targets else None


def _input_scale(
    objective: BaseObjective,
    sample: Dataset,
    ranges: Ranges,
    of_targets: Ranges,
    loss_scale: float,
    drawn: bool,
) -> Scale:
    network = objective.network
    stats = moments(sample.X, row_weights(sample))
    shift, spread = _standard("X", stats, ranges, sample.X.dtype, network.dtype, drawn)
    (shift, spread), resting = _from_rest(Scale(shift, spread), sample, stats, ranges)
    reach = np.maximum(ranges.high - stats.mean, stats.mean - ranges.low)
    tailed = np.flatnonzero(~resting & (reach > LONG_TAIL * stats.deviation))
    wild, ordinary = ordinary_moments(network, sample, tailed, spread, ranges, of_targets)
    shift[wild], spread[wild] = ordinary
    # An input is stretched only until the penalty on its weights outweighs the data's curvature.
    penalty = objective.l2 / objective.total_weight
    if network.activations:
        penalty /= loss_scale * HIDDEN_CURVATURE
    spread = np.hypot(spread, np.sqrt(penalty))
    return Scale(shift, spread)


def _from_rest(
    scale: Scale, sample: Dataset, stats: Moments, ranges: Ranges
) -> tuple[Scale, Array]:
    """Measure a column that mostly rests at its least value, or at zero, from there.

    Its unit is then its typical departure. So zeros stay zeros, and rare categories are not
    stretched into large inputs, which would overfit. Also returns which columns rest, (n_in,).
    """
    (shift, spread), weights = scale, row_weights(sample)
    varies = ~_is_constant(ranges, sample.X.dtype)
    resting = np.zeros(len(shift), bool)
    for rest, candidates in (ranges.low, varies), (np.zeros_like(shift), True):
        departed = share_unequal(sample.X, weights, rest)
        rests = candidates & (departed < MAX_DEPARTED)
        with np.errstate(all="ignore"):
            typical = np.hypot(stats.mean - rest, stats.deviation) / np.sqrt(departed)
        in_sample = departed > 1e-9  # and not merely rounding
        typical = np.where(in_sample, typical, ranges.high - ranges.low)
        shift = np.where(rests, rest, shift)
        spread = np.where(rests, np.maximum(spread, typical), spread)
        resting |= rests
    return Scale(shift, spread), resting


def _target_scale(objective: BaseObjective, sample: Dataset, ranges: Ranges, drawn: bool) -> Scale:
    network, Y, weights = objective.network, target_table(sample), target_weights(sample)
    shift, spread = _standard("Y", moments(Y, weights), ranges, Y.dtype, network.dtype, drawn)
    if network.loss == "poisson":  # a rate can be scaled, but not shifted
        return Scale(np.zeros_like(shift), np.where(shift > 0, shift, spread))
    # A constant's size says nothing of its errors, and must not outweigh the targets that vary.
    constant = _is_constant(ranges, Y.dtype)
    if drawn and not constant.all():
        like_the_others = np.maximum(spread[~constant].max(), ranges.high - ranges.low)
        spread = np.where(constant, like_the_others, spread)
    measure: Callable[[Array, Array], Moments] = moments
    if network.loss in ROBUST_LOSSES:  # chosen to ignore wild targets, which must not set the scale
        levels = (0.25, 0.75, *network.architecture.quantiles)
        measure = partial(robust_moments, levels=(min(levels), max(levels)))
        bulk = measure(Y, weights)
        resolved = bulk.deviation > MIN_STEPS * np.finfo(network.dtype).eps * np.abs(bulk.mean)
        shift = np.where(resolved, bulk.mean, shift)
        spread = np.where(resolved, np.maximum(bulk.deviation, spread / MAX_WILDNESS), spread)
    if not drawn:  # given weights may start far from the targets, and their loss must stay in range
        with np.errstate(all="ignore"):
            errors = measure(network.predict(sample.X) - Y.astype(np.float64), weights)
            distance = np.hypot(errors.mean, errors.deviation)
        if (distance > FAR * spread)[~constant].any():
            _warn_of_unsuited_weights("outputs are far from the targets")
        spread = np.where(np.isfinite(distance), np.maximum(spread, distance), spread)
    return Scale(shift, spread)


def _is_constant(ranges: Ranges, given: DType) -> Array:
    """(n_columns,): whether a column varies by no more than rounding in its own dtype."""
    noise = 4 * float(np.finfo(np.float32).eps) if given == np.float32 else ROUNDING_NOISE
    constant: Array = ranges.high - ranges.low <= noise * np.abs(ranges.low)
    return constant


def _standard(
    name: str, stats: Moments, ranges: Ranges, given: DType, precision: DType, strict: bool
) -> Scale:
    """Each column's mean and deviation, made safe to divide by."""
    present = ranges.low <= ranges.high
    low, high = np.where(present, ranges.low, 0), np.where(present, ranges.high, 0)
    mean = np.where(np.isnan(stats.mean), (low + high) / 2, stats.mean).clip(low, high)
    spread = np.fmax(stats.deviation, (high - low) / MAX_RANGE)
    size = np.abs(mean)
    constant = _is_constant(ranges, given)
    finest = MIN_STEPS * float(np.finfo(precision).eps) * size
    if strict and (unresolved := ~constant & (spread < finest)).any():
        column = int(unresolved.argmax())
        raise ValueError(
            f"column {column} of {name} varies by about {spread[column]:.3g} around "
            f"{mean[column]:.6g}, which a {precision} network cannot resolve: subtract that "
            "offset, or make the network with dtype='float64'"
        )
    spread = np.where(constant, np.where(size > 0, size, 1), np.maximum(spread, finest))
    return Scale(mean, spread)


def _with_targets(
    scaling: Scaling, targets: Scale, objective: BaseObjective, sample: Dataset
) -> Scaling:
    architecture, spread = objective.network.architecture, targets.spread
    logits = targets
    if architecture.loss == "poisson":
        logits = Scale(np.log(spread), np.ones_like(spread))
    with np.errstate(over="ignore"):
        factors = spread**2 if architecture.loss in ("squared_error", "huber") else spread
    if not np.finfo(np.float64).tiny <= factors.max() < np.inf:
        raise ValueError(
            f"the errors on Y are of about {spread.max():.3g}, so their loss is beyond the range "
            "of float64: scale Y"
        )
    typical = factors  # each output's loss, when it is off by its spread
    if architecture.loss == "huber":
        typical = spread * np.minimum(spread, architecture.huber_delta)
    if sample.weights is not None and sample.weights.ndim == 2:
        totals = sample.weights.sum(axis=0, dtype=np.float64)
        typical = typical * (totals / totals.mean() if totals.any() else 1)
    _warn_of_negligible_outputs(typical)
    return scaling._replace(
        targets=targets, logits=logits, loss_factors=factors, loss_scale=float(typical.mean())
    )


def _saturates(network: Network, inputs: Scale) -> bool:
    """Whether most of the first layer's units get sums far beyond the bend of any activation."""
    weights = network.weights[0]
    means = np.einsum("i,ij->j", inputs.shift, weights) + network.biases[0]
    with np.errstate(over="ignore"):
        variances = np.einsum("i,ij,ij->j", inputs.spread**2, weights, weights)
        return bool(network.activations and np.median(means**2 + variances) > FAR**2)


def _warn_of_unsuited_weights(symptom: str) -> None:
    warnings.warn(
        f"the network's weights do not suit the units of this data: its {symptom}. Weights that "
        "were given or trained are kept as they are, so the fit may be poor. Scale the data as "
        "they expect, or train a new Network, whose start is fitted to the data.",
        stacklevel=2,
    )


def _warn_of_negligible_outputs(typical_losses: Array) -> None:
    shares = typical_losses / typical_losses.max()
    negligible = np.flatnonzero((shares > 0) & (shares < NEGLIGIBLE_OUTPUT))
    if len(negligible):
        warnings.warn(
            f"outputs {negligible.tolist()} are so small beside output {shares.argmax()} that the "
            "loss hardly depends on them, and they may be fitted poorly. To make all count alike "
            "under the squared error, pass sample_weight=1 / Y.var(axis=0, keepdims=True).",
            stacklevel=2,
        )
